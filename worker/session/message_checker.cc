#include "worker/session/message_checker.h"

#include <limits>

#include "base/arithmetic.h"
#include "base/bounds.h"
#include "base/status.h"
#include "planner/core/options.h"
#include "plimsoll/v1/worker.pb.h"
#include "proto/liveness.h"

namespace plimsoll {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

absl::Status CheckEdge(const v1::LinkSpec& edge, int rank) {
  if (edge.size() == 0) return absl::OkStatus();
  return CheckBounds(
      {{"an edge's size", edge.size(), 2, 2}, {"an edge's rank", edge.rank(), rank, rank}});
}

absl::Status CheckSamplingParams(const v1::SamplingParams& spec) {
  for (const auto& [token, bias] : spec.logit_bias()) {
    RETURN_IF_ERROR(CheckBounds({{"a logit bias", bias, -kLargestFloat, kLargestFloat}}));
  }
  return CheckBounds(
      {{"a temperature", spec.temperature(), 0, kLargestFloat},
       {"a top_k", spec.top_k(), 0, kUnbounded},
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
    return CheckBounds({{"a group's size", group_size_, 1, kMaxDevices},
                        {"a rank", group_rank_, 0, group_size_ - 1},
                        {"a message size", connect.message_bytes(), 0, 4 * kGiB}});
  }
  if (message.has_load()) {
    const v1::Load& load = message.load();
    return CheckBounds(
        {{"a shard's width", load.shard().width(), group_size_, group_size_},
         {"a shard's rank", load.shard().rank(), group_rank_, group_rank_},
         {"a step timeout", load.step_timeout_seconds(), 0, absl::ToDoubleSeconds(kLongestStep)}});
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
