// In a stage of several GPUs a long step is computed in two halves, so that one half's all-reduce
// runs beside the other's arithmetic. To the kernels each half is a batch of its own.
#ifndef PLIMSOLL_WORKER_COMPUTE_STEP_HALVES_H_
#define PLIMSOLL_WORKER_COMPUTE_STEP_HALVES_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "shard/overlap.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// Where the second half starts. All zero for a step that is computed whole.
struct StepCut {
  int token = 0;
  int runs_before = 0;
  int runs_after = 0;  // A run that is cut counts on both sides.
};

// Cuts near the middle, and never inside a short run. `halves` gets the runs of the first half and
// then those of the second, whose tokens are counted from the cut. The cut depends on the runs
// alone, so all ranks agree on it.
StepCut CutRuns(std::span<const Run> runs, const OverlapSizes& sizes, std::vector<Run>& halves);

// Keeps ShardLayout::half_runs and half_states filled. The context must outlive it.
class StepHalves {
 public:
  explicit StepHalves(const ShardContext& context)
      : context_(context),
        sizes_(OverlapSizesOf(context.model, context.limits.step_tokens)),
        states_(context.limits.slots) {}

  // Follows the table of recurrent states. The arguments have been checked.
  void NoteStates(int slot, int first_column, std::span<const int32_t> entries);
  StepCut Upload(std::span<const Run> runs);

 private:
  const ShardContext& context_;
  const OverlapSizes sizes_;
  std::vector<std::array<int32_t, 2>>
      states_;  // By slot: the entry that is read, and that written.
  std::vector<Run> halves_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_STEP_HALVES_H_
