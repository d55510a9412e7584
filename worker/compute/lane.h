// A step's tokens, or half of them, on their way through the layers.
#ifndef PLIMSOLL_WORKER_COMPUTE_LANE_H_
#define PLIMSOLL_WORKER_COMPUTE_LANE_H_

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// A half's all-reduce runs aside, and whatever needs its result is held back until Settle.
// Meanwhile the other half's operations are queued. A whole step holds nothing back.
class StepLane {
 public:
  // `half` is 0 or 1, or absent for a whole step. `group` is null in a stage of one.
  StepLane(const ShardContext& context, Communicator* group, const Batch& batch,
           int first_token = 0, std::optional<int> half = {})
      : context_(context), group_(group), batch_(batch), first_token_(first_token), half_(half) {}

  // With the table of that kind of state.
  Batch BatchFor(StateKind kind) const;
  int tokens() const { return batch_.num_tokens; }
  int first_token() const { return first_token_; }
  Range span() const { return {first_token_, first_token_ + tokens()}; }
  // Its rows of a buffer of [tokens, hidden].
  template <typename T = float>
  T* RowsOf(const Region& region) const {
    return context_.arena.At<T>(region) + int64_t{first_token_} * context_.model.hidden;
  }

  // Whether the ranks sum in 16 bits, as GPUs do.
  bool narrows() const { return context_.layout.narrow_sums.bytes > 0; }
  // Replaces `x`, which is [tokens, hidden], with its sum over the ranks. If the lane narrows, the
  // sum can be added to other rows instead.
  absl::Status Sum(float* x, float* add_to = nullptr);
  // Calls `work` once all before it has been queued.
  template <typename Work>
  void Then(Work work) {
    if (held_back_.empty()) return work();
    held_back_.emplace_back(std::move(work));
  }
  // Queues all that was held back. It comes before any other use of the lane's rows.
  void Settle();

 private:
  const ShardContext& context_;
  Communicator* const group_;
  const Batch batch_;
  const int first_token_;
  const std::optional<int> half_;
  std::vector<std::function<void()>> held_back_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_LANE_H_
