// The model, written once over the kernel interface.
#ifndef PLIMSOLL_WORKER_COMPUTE_FORWARD_PASS_H_
#define PLIMSOLL_WORKER_COMPUTE_FORWARD_PASS_H_

#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/communicator.h"
#include "worker/compute/lane.h"
#include "worker/compute/penalty_history.h"
#include "worker/compute/shard_context.h"
#include "worker/compute/step_halves.h"

namespace plimsoll {

class OffloadRunner;

struct StepShape {
  int tokens = 0;
  int runs = 0;
  int samples = 0;
  StepCut cut;
};

// Queues a shard's operations on the inputs that are in its arena. The calls depend on nothing but
// the StepShape, so they can be recorded and replayed.
class ForwardPass {
 public:
  // `group` joins the ranks of the stage, and is null in a stage of one. `stage_vocab` is each
  // rank's share of the vocabulary. `offload` runs the blocks that have weights in host RAM, if
  // any do. The context and both of those must outlive it.
  ForwardPass(const ShardContext& context, Communicator* group, std::vector<Range> stage_vocab,
              OffloadRunner* offload = nullptr);

  // From the tokens in the first stage, and from rank 0's residual stream in the others. Ends with
  // the residual stream on every rank and, in the last stage, the logits on rank 0.
  absl::Status Compute(const StepShape& shape) const;
  // The same, from a residual stream that every rank has already.
  absl::Status ComputeFromResidual(const StepShape& shape) const;
  // In the last stage: from the logits to the sample results, on every rank that sees samples.
  absl::Status Sample(const StepShape& shape, std::span<const HistoryEdit> edits = {}) const;
  // What goes from one stage to the next: the residual stream, and any layer inputs.
  std::vector<std::span<float>> Streams(int tokens) const;

 private:
  std::vector<StepLane> LanesOf(const StepShape& shape) const;
  absl::Status Start(int tokens, std::span<StepLane> lanes) const;
  absl::Status MakeLayerInputs(int tokens) const;
  // Up to the logits, in the last stage.
  absl::Status RunLayers(const StepShape& shape, std::span<StepLane> lanes) const;
  // The lanes take turns, from one all-reduce to the next.
  absl::Status RunLayer(int layer, std::span<StepLane> lanes) const;
  absl::Status RunAlone(int layer, int block, StepLane& lane) const;
  absl::Status RunParallel(int layer, Range blocks, std::span<StepLane> lanes) const;
  // These two are for a model with several streams. The second block changes them on rank 0 alone.
  absl::Status RunMixed(int layer, Range blocks, StepLane& lane) const;
  absl::Status RunOnLeader(int layer, int block, std::span<StepLane> lanes) const;
  // Writes or adds this rank's part of the operator's result to `out`.
  void RunPart(int layer, int block, StepLane& lane, float* out, bool accumulate) const;
  // Normalises `x` if there is a gain, and adds it to `out`.
  void AddNormed(StepLane& lane, const float* x, const std::optional<Tensor>& gain,
                 float* out) const;
  absl::Status Logits(int rows) const;
  absl::Status GatherLogits(int rows) const;
  // Calls transfer(values, count) for each piece of `stream`, in order. Between GPUs the values are
  // BF16, and what the call leaves of them replaces the piece.
  template <typename Send>
  absl::Status InPieces(std::span<float> stream, Send transfer) const;
  absl::Status Broadcast(void* data, int64_t bytes) const;
  RmsNorm NormOf(const std::optional<Tensor>& gain) const;

  const ShardContext& context_;
  const ShardLayout& layout_;
  const Arena& arena_;
  Backend& backend_;
  Communicator* const group_;
  OffloadRunner* const offload_;
  const std::vector<Range> stage_vocab_;
  float* const residual_;  // [tokens, hidden]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_FORWARD_PASS_H_
