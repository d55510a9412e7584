#include "tests/planner/brute_force.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"
#include "shard/layout.h"

namespace plimsoll {
namespace {

class BruteForce {
 public:
  BruteForce(const ModelSpec& model, const Cluster& cluster, const PlanOptions& options,
             const Limits& limits, const Workload& workload)
      : model_(model),
        cluster_(cluster),
        options_(options),
        limits_(limits),
        layers_(static_cast<int>(model.layers.size())),
        cuts_(model),
        speed_(model, cluster, limits.kv_type, workload),
        taken_(cluster.devices.size()) {}

  std::optional<double> Run() {
    GrowGroup({}, 0);
    return best_;
  }

 private:
  // Tries `group` as the next stage, and then with each free device added.
  void GrowGroup(const std::vector<int>& group, int first_layer) {
    const std::vector<int>& forced = options_.stage_widths;
    const bool allowed = forced.empty() ? !group.empty()
                                        : split_.size() < forced.size() &&
                                              forced[split_.size()] == std::ssize(group);
    for (int end = first_layer + 1; allowed && end <= layers_; ++end) {
      TryStage(group, {first_layer, end});
    }
    if (std::ssize(group) == cuts_.max_width()) return;
    for (int device = 0; device < std::ssize(taken_); ++device) {
      if (taken_[device]) continue;
      const Device& next = cluster_.devices[device];
      const Device& first = group.empty() ? next : cluster_.devices[group[0]];
      if (next.spill_only && !options_.spill) continue;
      if (next.kind != first.kind || next.spill_only != first.spill_only) continue;
      std::vector<int> grown = group;
      grown.push_back(device);
      taken_[device] = true;
      GrowGroup(grown, first_layer);
      taken_[device] = false;
    }
  }

  void TryStage(const std::vector<int>& group, Range layers) {
    const auto [entry, is_new] = best_partitions_.try_emplace({group, layers.begin, layers.end});
    if (is_new) {
      StageSplit stage{group, layers};
      rank_fits_.clear();
      AssignRank(stage, {}, entry->second);
    }
    if (entry->second.empty()) return;
    split_.push_back({group, layers, entry->second});
    if (layers.end < layers_) {
      GrowGroup({}, layers.end);
    } else if (split_.size() >= options_.stage_widths.size()) {
      const double seconds = speed_.Seconds(split_);
      best_ = std::min(seconds, best_.value_or(seconds));
    }
    split_.pop_back();
  }

  void AssignRank(StageSplit& stage, Share assigned, std::vector<Share>& best) {
    const int width = static_cast<int>(stage.devices.size());
    const int ranks_after = width - static_cast<int>(stage.shares.size()) - 1;
    if (ranks_after < 0) {
      if (best.empty() || speed_.WorkSeconds(stage.devices, stage.layers, stage.shares) <
                              speed_.WorkSeconds(stage.devices, stage.layers, best)) {
        best = stage.shares;
      }
      return;
    }
    const Share most{cuts_.head_units(width) - assigned.head_units - ranks_after,
                     cuts_.column_units(width) - assigned.column_units - ranks_after};
    const Share least = ranks_after == 0 ? most : Share{1, 1};
    for (int heads = least.head_units; heads <= most.head_units; ++heads) {
      for (int columns = least.column_units; columns <= most.column_units; ++columns) {
        const Share after{assigned.head_units + heads, assigned.column_units + columns};
        if (!NextRankFits(stage, {assigned.head_units, after.head_units},
                          {assigned.column_units, after.column_units})) {
          break;
        }
        stage.shares.push_back({heads, columns});
        AssignRank(stage, after, best);
        stage.shares.pop_back();
      }
    }
  }

  bool NextRankFits(const StageSplit& stage, Range heads, Range columns) {
    const auto [entry, is_new] =
        rank_fits_.try_emplace({static_cast<int>(stage.shares.size()), heads.begin, heads.end,
                                columns.begin, columns.end});
    if (is_new) entry->second = LaysOutWithin(stage, heads, columns);
    return entry->second;
  }

  bool LaysOutWithin(const StageSplit& stage, Range heads, Range columns) const {
    const Device& device = cluster_.devices[stage.devices[stage.shares.size()]];
    const Shard shard =
        cuts_.ShardOf(device.kind, stage.layers, static_cast<int>(stage.shares.size()),
                      static_cast<int>(stage.devices.size()), heads, columns);
    const Role role{device.kind, shard.layers.begin == 0, shard.layers.end == layers_,
                    shard.rank == 0, shard.width};
    return LayOutShard(model_, shard, limits_).total_bytes() +
               RuntimeBytes(cluster_, device, role, shard.layers.size(), limits_) <=
           device.free_bytes - KeptBytes(cluster_, device, options_);
  }

  const ModelSpec& model_;
  const Cluster& cluster_;
  const PlanOptions& options_;
  Limits limits_;
  int layers_;
  SplitGranularity cuts_;
  SpeedModel speed_;
  std::vector<bool> taken_;
  Split split_;
  std::map<std::tuple<std::vector<int>, int, int>, std::vector<Share>> best_partitions_;
  absl::flat_hash_map<std::array<int, 5>, bool> rank_fits_;  // Within the stage being assigned.
  std::optional<double> best_;
};

}  // namespace

std::optional<double> BruteForceSeconds(const ModelSpec& model, const Cluster& cluster,
                                        const PlanOptions& options, const Limits& limits,
                                        const Workload& workload) {
  return BruteForce(model, cluster, options, limits, workload).Run();
}

}  // namespace plimsoll
