#ifndef PLIMSOLL_WORKER_OFFLOAD_PART_MOVER_H_
#define PLIMSOLL_WORKER_OFFLOAD_PART_MOVER_H_

#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/offload_support.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// Brings parts from host RAM to the card, beside its arithmetic. They land there in the CPU's
// packing, and the card repacks them: into the staging buffer for a prompt, or into a slot of a
// cache. Layers count from the shard's first.
class PartMover {
 public:
  // The context has a HostSpace, and must outlive it.
  explicit PartMover(const ShardContext& context);
  PartMover(const PartMover&) = delete;
  ~PartMover();

  // For a prompt's step. Two batches are always on their way, so the next layer's first ones cross
  // while this layer ends and the next one attends.

  // Will send every part that the card lacks, layer by layer.
  void BeginStream();
  // Drops the layer's parts that no token chose, unless they have set out. Gives the rest, in the
  // order in which they will come.
  std::span<const int> KeepOnly(int layer, std::span<const int> uses);
  // Calls apply(stacks, places) for each of the layer's batches. The places are in that order.
  void ForEachBatch(int layer, absl::FunctionRef<void(const PartStacks&, Range)> apply);
  PartStacks Staging(int layer) const;

  // For the cache. One admission is on its way at a time, and stays so until it is finished.
  void StartAdmission(int layer, ExpertCache::Admission admission);
  void FinishAdmission();

 private:
  struct Upload {
    int layer;
    Range places;
    int lane;
  };
  struct PendingAdmission {
    int layer;
    ExpertCache::Admission admission;
  };

  PartStacks BatchAt(const Region& region, int layer, DeviceKind packing) const;
  void Send(int lane, int layer, std::span<const int> parts);
  void Receive(int lane, int layer, int count, const PartStacks& to);
  void KeepLanesBusy();
  void AwaitLanes();

  const ShardContext& context_;
  const OffloadLayout& layout_;
  OffloadSupport& support_;
  std::vector<std::vector<int>> order_;  // [layers] the parts to send
  std::vector<int> sent_;                // [layers] how many of those have set out
  std::deque<Upload> under_way_;
  int next_lane_ = 0;
  std::optional<PendingAdmission> pending_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_OFFLOAD_PART_MOVER_H_
