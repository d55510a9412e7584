#ifndef PLIMSOLL_WORKER_OFFLOAD_OFFLOAD_RUNNER_H_
#define PLIMSOLL_WORKER_OFFLOAD_OFFLOAD_RUNNER_H_

#include <span>
#include <vector>

#include "absl/status/status.h"
#include "worker/compute/operators.h"
#include "worker/offload/part_mover.h"

namespace plimsoll {

// Runs the blocks that have parts in host RAM. The card routes, and the host reads its choices. In
// a short step the host then starts the card on the parts that it has, and computes the others
// itself meanwhile. In a long one it streams those to the card.
class OffloadRunner {
 public:
  // The context has a HostSpace, and must outlive it.
  explicit OffloadRunner(const ShardContext& context);

  // `layer` counts from the model's first.
  bool Runs(int layer, int block) const;
  // In place of RunOperator. It may be recorded.
  void Run(int layer, const BlockCall& call);

  // Until then the parts in RAM are left out, since they may not be loaded and take long to read.
  void EndWarmUp() { is_warming_up_ = false; }
  // The first failure.
  const absl::Status& status() const { return status_; }

 private:
  // These are called on the host. Their layers count from the shard's first.
  absl::Status ShareExperts(int layer, const ExpertsArgs& args);
  absl::Status StreamExperts(int layer, const ExpertsArgs& args);
  absl::Status ShareDense(int layer, const BlockCall& call);
  absl::Status StreamDense(int layer, const BlockCall& call);

  // Renumbers the choices by the rank's parts, with -1 for other ranks', and counts their uses.
  void CountUses(int layer, std::span<ExpertChoice> choices, int tokens);
  void RunCardsColumns(int layer, const BlockCall& call) const;
  void BeginStreamIfFirst(int layer);
  RmsNorm HostNorm(int layer) const;
  PartStacks HostStacks(int layer) const;
  absl::Status AddHostResults(int tokens, float* out);
  int64_t RowsBytes(int tokens) const;

  const ShardContext& context_;
  const OffloadLayout& layout_;
  HostSpace& host_;
  Backend& card_;
  float* const exchange_;
  PartMover mover_;
  std::vector<ExpertChoice> card_choices_;  // [tokens, active]
  std::vector<int> uses_;                   // [parts] in the layer that is in hand
  bool is_warming_up_ = true;
  absl::Status status_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_OFFLOAD_OFFLOAD_RUNNER_H_
