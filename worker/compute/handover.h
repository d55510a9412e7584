// Passes a step's streams from one stage to the next, through rank 0 of each.
#ifndef PLIMSOLL_WORKER_COMPUTE_HANDOVER_H_
#define PLIMSOLL_WORKER_COMPUTE_HANDOVER_H_

#include <functional>
#include <span>

#include "absl/status/status.h"
#include "worker/compute/shard_context.h"
#include "worker/links/links.h"

namespace plimsoll {

// The tokens of the step after this one, or 0 if that has not come yet.
using NextStepTokens = std::function<int()>;

// An edge with a CPU at either end carries the floats themselves. Between GPUs it carries BF16 from
// one buffer to another, so a prompt's next chunk can cross while both stages compute.
class Handover {
 public:
  // As ForwardPass::Streams gives them.
  using Streams = std::span<const std::span<float>>;

  // Both must outlive it.
  Handover(const ShardContext& context, Links& links);

  // Each does nothing on a rank that has no such edge.
  absl::Status Receive(Streams streams, int tokens, const NextStepTokens& next_step_tokens);
  absl::Status Send(Streams streams, int tokens);

 private:
  absl::Status MoveNarrow(Transfer::Direction direction, int tokens) const;

  const ShardContext& context_;
  Links& links_;
  const int least_chunk_tokens_;
  int expected_tokens_ = 0;  // Of the next step, if it is being received already.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_HANDOVER_H_
