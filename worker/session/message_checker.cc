#include "worker/session/message_checker.h"

#include <initializer_list>
#include <limits>

#include "base/arithmetic.h"
#include "base/status.h"
#include "planner/core/options.h"
#include "plimsoll/v1/worker.pb.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

struct Bounded {
  template <typename Value>
  Bounded(const char* name, Value number, double least, double most)
      : what(name), value(static_cast<double>(number)), lowest(least), highest(most) {}

  const char* what;
  double value, lowest, highest;
};

// NaN is outside every range.
absl::Status CheckAll(std::initializer_list<Bounded> numbers) {
  for (const auto& [what, value, lowest, highest] : numbers) {
    if (value >= lowest && value <= highest) continue;
    return Internal("it was sent {} of {}, outside {} to {}", what, value, lowest, highest);
  }
  return absl::OkStatus();
}

absl::Status CheckEdge(const v1::LinkSpec& edge, int rank) {
  if (edge.size() == 0) return absl::OkStatus();
  return CheckAll({{"an edge's size", edge.size(), 2, 2},
                   {"an edge's rank", edge.rank(), 1.0 * rank, 1.0 * rank}});
}

absl::Status CheckSamplingParams(const v1::SamplingParams& spec) {
  for (const auto& [token, bias] : spec.logit_bias()) {
    RETURN_IF_ERROR(CheckAll({{"a logit bias", bias, -kLargestFloat, kLargestFloat}}));
  }
  return CheckAll(
      {{"a temperature", spec.temperature(), 0, kLargestFloat},
       {"a top_k", spec.top_k(), 0, std::numeric_limits<int>::max()},
       {"a top_p", spec.top_p(), 0, 1},
       {"a min_p", spec.min_p(), 0, 1},
       {"a repetition penalty", spec.repetition_penalty(), 0, kLargestFloat},
       {"a presence penalty", spec.presence_penalty(), -kLargestFloat, kLargestFloat},
       {"a frequency penalty", spec.frequency_penalty(), -kLargestFloat, kLargestFloat}});
}

}  // namespace

absl::Status MessageChecker::Check(const v1::CoordinatorMessage& message) {
  for (const v1::Step::Run& run : message.step().runs()) {
    if (run.has_sampling()) RETURN_IF_ERROR(CheckSamplingParams(run.sampling()));
  }
  if (message.has_connect()) {
    const v1::Connect& connect = message.connect();
    group_size_ = connect.group().size() == 0 ? 1 : connect.group().size();
    group_rank_ = connect.group().rank();
    RETURN_IF_ERROR(CheckEdge(connect.previous(), /*rank=*/1));
    RETURN_IF_ERROR(CheckEdge(connect.next(), /*rank=*/0));
    return CheckAll({{"a group's size", group_size_, 1, kMaxDevices},
                     {"a rank", group_rank_, 0, group_size_ - 1.0},
                     {"a message size", connect.message_bytes(), 0, 4.0 * kGiB}});
  }
  if (message.has_load()) {
    const v1::Load& load = message.load();
    return CheckAll(
        {{"a shard's width", load.shard().width(), 1.0 * group_size_, 1.0 * group_size_},
         {"a shard's rank", load.shard().rank(), 1.0 * group_rank_, 1.0 * group_rank_},
         {"a step timeout", load.step_timeout_seconds(), 0, absl::ToDoubleSeconds(kLongestStep)}});
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
