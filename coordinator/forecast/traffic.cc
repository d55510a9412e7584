#include "coordinator/forecast/traffic.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "base/arithmetic.h"
#include "base/status.h"

namespace plimsoll {
namespace {

// The search's first step from the asked rate. Each further one is the square of the last.
constexpr double kFirstRateStep = 1.25;
// It gives up at a rate at which the cluster would be busy for this part of the time.
constexpr double kLeastUse = 0.05;

// By nearest rank.
Percentiles PercentilesOf(std::vector<double> values) {
  std::ranges::sort(values);
  const auto at = [&](int percent) {
    return values[CeilDiv(std::ssize(values) * percent, 100) - 1];
  };
  return {at(50), at(90), at(99)};
}

}  // namespace

std::vector<double> ArrivalSeconds(int requests, double rate) {
  // The standard fixes the generator's numbers, but not what a distribution makes of them.
  std::mt19937 random(1);
  std::vector<double> arrivals(requests);
  double end = 0;
  for (double& arrival : arrivals) {
    arrival = end;
    end -= std::log((static_cast<double>(random()) + 0.5) / 0x1p32);
  }
  for (double& arrival : arrivals) arrival *= requests / rate / end;
  return arrivals;
}

RateSearch::RateSearch(const Traffic& traffic, int requests, Serve serve, double share)
    : traffic_(traffic), requests_(requests), serve_(std::move(serve)), share_(share) {}

RateTrial RateSearch::Judge(double rate, const std::vector<RequestTimes>& times) const {
  std::vector<double> first_token;
  std::vector<double> between_tokens;
  std::vector<double> whole_request;
  for (const RequestTimes& request : times) {
    first_token.push_back(request.first_token - request.arrival);
    between_tokens.push_back((request.last_token - request.first_token) /
                             std::max(1, traffic_.max_tokens - 1));
    whole_request.push_back(request.last_token - request.arrival);
  }
  RateTrial trial{rate, PercentilesOf(std::move(first_token)),
                  PercentilesOf(std::move(between_tokens)),
                  PercentilesOf(std::move(whole_request))};
  if (capacity_ && rate > *capacity_) {
    trial.broken = TrafficLimit::kCapacity;
  } else if (traffic_.ttft_seconds && trial.first_token.p90 > *traffic_.ttft_seconds) {
    trial.broken = TrafficLimit::kTtft;
  } else if (traffic_.itl_seconds && trial.between_tokens.p90 > *traffic_.itl_seconds) {
    trial.broken = TrafficLimit::kItl;
  }
  return trial;
}

absl::StatusOr<RateTrial> RateSearch::Alone() {
  if (!alone_) {
    ASSIGN_OR_RETURN(const std::vector<RequestTimes> times, serve_({0}));
    alone_ = Judge(0, times);
  }
  return *alone_;
}

absl::StatusOr<double> RateSearch::Capacity() {
  if (!capacity_) {
    ASSIGN_OR_RETURN(const std::vector<RequestTimes> times, serve_(std::vector<double>(requests_)));
    capacity_ =
        requests_ / share_ / std::ranges::max(times, {}, &RequestTimes::last_token).last_token;
  }
  return *capacity_;
}

absl::StatusOr<RateTrial> RateSearch::At(double rate) {
  if (const auto known = trials_.find(rate); known != trials_.end()) return known->second;
  RETURN_IF_ERROR(Capacity().status());
  ASSIGN_OR_RETURN(const std::vector<RequestTimes> times,
                   serve_(ArrivalSeconds(requests_, rate * share_)));
  return trials_[rate] = Judge(rate, times);
}

// Steps away from the asked rate until one rate meets the limits and another does not, and then
// halves the gap between them.
absl::Status RateSearch::FindHighest(double precision, TrafficResult& result) {
  ASSIGN_OR_RETURN(const RateTrial alone, Alone());
  if (!alone.meets() && !result.asked.meets()) {
    result.limited_by = alone.broken;
    return absl::OkStatus();
  }
  const double least_rate = kLeastUse / alone.whole_request.p50;
  double& met = result.highest_rate;
  double missed = 0;
  double rate = std::min(traffic_.rate, result.capacity);
  for (double step = kFirstRateStep;; step = std::min(step * step, 4.0)) {
    ASSIGN_OR_RETURN(const RateTrial trial, At(rate));
    (trial.meets() ? met : missed) = rate;
    if (!trial.meets()) result.limited_by = trial.broken;
    if (missed == 0) {
      if (met == result.capacity) return absl::OkStatus();
      rate = std::min(met * step, result.capacity);
    } else if (met == 0) {
      if (missed <= least_rate) return absl::OkStatus();
      rate = std::max(missed / step, least_rate);
    } else {
      if (missed <= (1 + precision) * met) return absl::OkStatus();
      rate = std::sqrt(met * missed);
    }
  }
}

absl::StatusOr<TrafficResult> RateSearch::Finish(double precision) {
  TrafficResult result{.requests = requests_};
  ASSIGN_OR_RETURN(result.capacity, Capacity());
  ASSIGN_OR_RETURN(result.asked, At(traffic_.rate));
  if (traffic_.ttft_seconds || traffic_.itl_seconds) {
    RETURN_IF_ERROR(FindHighest(precision, result));
  } else {
    result.highest_rate = result.capacity;
  }
  for (const auto& [rate, trial] : trials_) result.trials.push_back(trial);
  return result;
}

}  // namespace plimsoll
