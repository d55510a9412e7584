#ifndef PLIMSOLL_WORKER_COMPUTE_SHARD_RUNNER_H_
#define PLIMSOLL_WORKER_COMPUTE_SHARD_RUNNER_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/forward_pass.h"
#include "worker/compute/handover.h"
#include "worker/compute/mask_inbox.h"
#include "worker/compute/shard_context.h"
#include "worker/compute/step_inputs.h"
#include "worker/links/links.h"
#include "worker/offload/offload_runner.h"

namespace plimsoll {
namespace v1 {
class Step;
class StepDone;
}  // namespace v1

// Checks the shard, and takes its memory in each space. The model and the back end must outlive it.
absl::StatusOr<ShardContext> AllocateShard(const ModelSpec& model, const Shard& shard,
                                           const Limits& limits, Backend& backend);

// Keeps the shard's weights, and gives it zeroed state for these limits. If that fails it may be
// left with none.
absl::Status RenewState(ShardContext& context, const Limits& limits);

// Runs a shard's steps over one epoch's links.
class ShardRunner {
 public:
  // Takes all the device memory that libraries will ever need, and needs no weight. The ranks of a
  // stage must call this together. `stage_vocab` is each one's Shard::vocab. Past its weights the
  // arena must be zero. The context and the links must outlive the runner.
  static absl::StatusOr<std::unique_ptr<ShardRunner>> Create(const ShardContext& context,
                                                             const std::vector<Range>& stage_vocab,
                                                             Links& links);
  ~ShardRunner();

  // Fills `done` on the rank that samples.
  absl::Status RunStep(const v1::Step& step, MaskInbox& masks,
                       const NextStepTokens& next_step_tokens, v1::StepDone& done);

  const ShardContext& context() const { return context_; }

 private:
  ShardRunner(const ShardContext& context, const std::vector<Range>& stage_vocab, Links& links);

  // Also forgets the graphs.
  void LendWorkspace();
  absl::Status WarmUp();
  // The first `wanted`, by cuda::GraphTokens. Returns for how many it succeeded.
  absl::StatusOr<int> RecordGraphs(int wanted);
  absl::StatusOr<int> LeastInStage(int graphs);
  absl::Status Compute(const StepShape& shape);

  const ShardContext& context_;
  Links& links_;
  StepInputs inputs_;
  const std::unique_ptr<OffloadRunner> offload_;  // Null unless the shard has weights in RAM.
  ForwardPass forward_;
  Handover handover_;
  std::vector<SampleResult> results_;  // [sampled_rows]
  int graphs_ = 0;                     // That every rank of the stage has.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_SHARD_RUNNER_H_
