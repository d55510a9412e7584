// Requests that come at random, and the search for the highest rate at which they are served in
// time. `plan` runs the trials on a simulation and `bench` on real workers, so both mean the same.
#ifndef PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_H_
#define PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace plimsoll {

// A trial should have this many times the requests that are served at once. With fewer, the batch
// is never full for long, so the capacity comes out too low and the latencies too short.
inline constexpr int kLeastTrialFillings = 2;

struct Traffic {
  double rate = 0;  // Requests a second.
  int prompt_tokens = 512;
  int max_tokens = 128;
  // Limits on the 90th percentiles of RateTrial::first_token and RateTrial::between_tokens.
  std::optional<double> ttft_seconds;
  std::optional<double> itl_seconds;
  std::optional<int> requests;  // In each trial. Absent: the command's own default.
};

// In seconds from the start of a trial.
struct RequestTimes {
  double arrival = 0;
  double first_token = 0;
  double last_token = 0;
};

struct Percentiles {
  double p50 = 0;
  double p90 = 0;
  double p99 = 0;
};

// What a rate runs into first.
enum class TrafficLimit { kNone, kCapacity, kTtft, kItl };

// See TrafficReport in plan.proto.
struct RateTrial {
  double rate = 0;
  Percentiles first_token;
  Percentiles between_tokens;
  Percentiles whole_request;
  TrafficLimit broken = TrafficLimit::kNone;

  bool meets() const { return broken == TrafficLimit::kNone; }
};

struct TrafficResult {
  int requests = 0;
  RateTrial asked;
  double capacity = 0;
  double highest_rate = 0;
  TrafficLimit limited_by = TrafficLimit::kCapacity;
  std::vector<RateTrial> trials;  // Lowest rate first.
};

// A Poisson process, scaled so that its mean rate is exactly `rate`. Every rate has the same
// bursts.
std::vector<double> ArrivalSeconds(int requests, double rate);

// Runs each trial once, when it is first needed.
class RateSearch {
 public:
  // Serves one request at each of the times, which ascend, on a cluster that is idle at first.
  using Serve =
      std::function<absl::StatusOr<std::vector<RequestTimes>>(const std::vector<double>& arrivals)>;

  // `serve` stands for `share` of the cluster, and so gets that share of any rate.
  RateSearch(const Traffic& traffic, int requests, Serve serve, double share = 1);

  // One request on the idle cluster. Its rate is 0.
  absl::StatusOr<RateTrial> Alone();
  // Requests a second, when all come at once. No higher rate can be kept up.
  absl::StatusOr<double> Capacity();
  absl::StatusOr<RateTrial> At(double rate);
  // The highest rate is found to within `precision` of it, starting from the one that was asked.
  absl::StatusOr<TrafficResult> Finish(double precision);

 private:
  RateTrial Judge(double rate, const std::vector<RequestTimes>& times) const;
  absl::Status FindHighest(double precision, TrafficResult& result);

  Traffic traffic_;
  int requests_;
  Serve serve_;
  double share_;
  std::optional<RateTrial> alone_;
  std::optional<double> capacity_;
  std::map<double, RateTrial> trials_;  // By rate.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FORECAST_TRAFFIC_H_
