// Splits in which the GPUs hold every layer's attention and state, and keep in host RAM the experts
// that they have no room for. docs/internals/planner.md describes the method.
#ifndef PLIMSOLL_PLANNER_SEARCH_OFFLOAD_PACKER_H_
#define PLIMSOLL_PLANNER_SEARCH_OFFLOAD_PACKER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "planner/cost/offload_bytes.h"

namespace plimsoll {

// Keeps references to `bytes_table` and `cluster`. The splits that it gives have their parts
// placed, but no threads, crossover or caches.
class OffloadPacker {
 public:
  OffloadPacker(ShardBytesTable& bytes_table, const Cluster& cluster, const PlanOptions& options);

  OffloadBytes& bytes() { return bytes_; }

  // Some split that fits, if it finds one.
  std::optional<Split> AnyFit(const Limits& limits);
  // For each way to group the cards, the split that uses least RAM.
  std::vector<Split> Candidates(const Limits& limits);
  // The same stages, filled for other limits. Absent if they do not fit so.
  std::optional<Split> Refill(Split split, const Limits& limits);
  std::vector<int64_t> HostBytes(const Split& split, const Limits& limits);

 private:
  using Grouping = std::vector<StageSplit>;  // With their shares, and no layers yet.

  void AddGrouping(const std::vector<std::vector<int>>& groups);
  void GroupAsForced(const std::vector<int>& cards, const std::vector<int>& widths);
  void GroupByHost(const std::vector<int>& cards, int width);
  void UseLimits(const Limits& limits);
  // What a grouping's stage takes of each host's RAM. Null if its cards cannot hold the layers.
  const std::map<int, int64_t>* RamOf(size_t grouping, size_t stage, Range layers);
  // Each stage in turn takes the most layers that it can, with its part of this share of each
  // host's budget.
  std::optional<Split> Pack(size_t grouping, const std::vector<double>& shares);

  const SplitGranularity& granularity_;
  const Cluster& cluster_;
  int layers_;
  bool is_forced_;
  OffloadBytes bytes_;
  std::vector<Grouping> groupings_;
  // What RamOf has found with `limits_`.
  Limits limits_;
  std::map<std::tuple<size_t, size_t, int, int>, std::optional<std::map<int, int64_t>>> known_ram_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_OFFLOAD_PACKER_H_
