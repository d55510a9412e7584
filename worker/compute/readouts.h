#ifndef PLIMSOLL_WORKER_COMPUTE_READOUTS_H_
#define PLIMSOLL_WORKER_COMPUTE_READOUTS_H_

#include "absl/status/status.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {
namespace v1 {
class Step;
class StepDone;
}  // namespace v1

// Adds to `done` the hidden states and logits that the step's runs ask for: what embeddings and a
// reranker's scores are made of. For the rank that samples, once the step has been computed.
absl::Status TakeReadouts(const ShardContext& context, const v1::Step& step, v1::StepDone& done);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_READOUTS_H_
