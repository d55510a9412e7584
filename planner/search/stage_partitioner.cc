#include "planner/search/stage_partitioner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"

namespace plimsoll {
namespace {

constexpr double kForever = std::numeric_limits<double>::infinity();
// A partition must be faster by this part to replace another.
constexpr double kMinPartitionGain = 0.002;

// What one more unit costs each rank.
struct UnitSeconds {
  std::vector<double> head;
  std::vector<double> column;
};

UnitSeconds UnitSecondsOf(Group group, Range layers, const SpeedModel& speed, Range passes,
                          int column_units) {
  const int width = static_cast<int>(group.size());
  UnitSeconds seconds{std::vector<double>(width), std::vector<double>(width)};
  for (int rank = 0; rank < width; ++rank) {
    for (int pass = passes.begin; pass < passes.end; ++pass) {
      seconds.head[rank] +=
          speed.HeadSeconds(pass, group[rank], layers) * speed.HeadFraction(width, rank, 1);
      seconds.column[rank] += speed.ColumnSeconds(pass, group[rank], layers) / column_units;
    }
  }
  return seconds;
}

int UnitsWithin(double limit_seconds, double unit_seconds, int most) {
  return static_cast<int>(std::clamp(limit_seconds / unit_seconds * (1 + 1e-9), 0.0, 1.0 * most));
}

std::vector<Share> SharesOf(const std::vector<int>& heads, const std::vector<int>& columns) {
  std::vector<Share> shares;
  for (size_t i = 0; i < heads.size(); ++i) shares.push_back({heads[i], columns[i]});
  return shares;
}

std::vector<int64_t> SpareBytes(std::vector<RankCapacity>& ranks,
                                const std::vector<Share>& shares) {
  std::vector<int64_t> spare;
  Range heads;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    heads = {heads.end, heads.end + shares[rank].head_units};
    spare.push_back(ranks[rank].SpareBytes(heads, shares[rank].column_units));
  }
  return spare;
}

// Chooses each rank's head units so that the ranks together have room for the most column units,
// with no rank over its `bounds`. Absent if even that is not room for all the columns.
//
// It is a knapsack over the ranks, with two objectives packed into one score. The first is the
// number of column units, each worth `column_score`. The tie-break is the sum of the squares of the
// head counts, which is least when heads are spread evenly. That sum is below `column_score` and is
// subtracted from a start of `column_score - 1`, so it can never outweigh a column.
std::optional<std::vector<int>> AssignHeads(std::vector<RankCapacity>& ranks,
                                            const std::vector<Share>& bounds, Share all) {
  struct Best {
    int64_t score = -1;
    int heads = 0;
  };
  const int width = static_cast<int>(ranks.size());
  const int stride = all.head_units + 1;
  const int64_t column_score = int64_t{stride} * stride;
  std::vector<Best> best((width + 1) * stride);  // [ranks assigned, head units assigned]
  best[0].score = column_score - 1;
  for (int rank = 0; rank < width; ++rank) {
    const int ranks_after = width - 1 - rank;
    for (int assigned = rank; assigned < all.head_units - ranks_after; ++assigned) {
      const int64_t before = best[rank * stride + assigned].score;
      if (before < 0) continue;
      const int left = all.head_units - ranks_after - assigned;
      const int most = std::min(bounds[rank].head_units, left);
      for (int heads = ranks_after == 0 ? left : 1; heads <= most; ++heads) {
        const int columns = std::min(ranks[rank].MostColumnUnits({assigned, assigned + heads}),
                                     bounds[rank].column_units);
        if (columns == 0) break;
        const int64_t score = before + columns * column_score - int64_t{heads} * heads;
        Best& after = best[(rank + 1) * stride + assigned + heads];
        if (score >= after.score) after = {score, heads};
      }
    }
  }
  if (best.back().score < all.column_units * column_score) return std::nullopt;
  std::vector<int> heads(width);
  for (int rank = width, left = all.head_units; rank > 0; --rank) {
    heads[rank - 1] = best[rank * stride + left].heads;
    left -= heads[rank - 1];
  }
  return heads;
}

// Letting attention take longer moves heads, and their KV, off a rank that is short of memory, so
// that it can take more columns. This tries each time that attention could take, shortest first.
std::optional<std::vector<Share>> PartitionWithin(std::vector<RankCapacity>& ranks,
                                                  const UnitSeconds& seconds, Share all,
                                                  double least_head_seconds,
                                                  double least_column_seconds) {
  const int width = static_cast<int>(ranks.size());
  std::vector<double> head_limits;
  for (int rank = 0; rank < width; ++rank) {
    for (int heads = 1; heads <= all.head_units - (width - 1); ++heads) {
      head_limits.push_back(std::max(least_head_seconds, heads * seconds.head[rank]));
    }
  }
  std::ranges::sort(head_limits);
  head_limits.erase(std::unique(head_limits.begin(), head_limits.end()), head_limits.end());

  std::optional<std::vector<Share>> best;
  double to_beat = kForever;
  std::vector<Share> bounds(width);
  for (const double head_limit : head_limits) {
    while (head_limit + least_column_seconds < to_beat) {
      for (int rank = 0; rank < width; ++rank) {
        bounds[rank] = {UnitsWithin(head_limit, seconds.head[rank], all.head_units),
                        UnitsWithin(to_beat - head_limit, seconds.column[rank], all.column_units)};
      }
      const std::optional<std::vector<int>> heads = AssignHeads(ranks, bounds, all);
      if (!heads) break;
      std::vector<int> most;
      for (int rank = 0, assigned = 0; rank < width; assigned += (*heads)[rank++]) {
        most.push_back(ranks[rank].MostColumnUnits({assigned, assigned + (*heads)[rank]}));
      }
      const std::vector<int> columns = Spread(all.column_units, seconds.column, most);
      best = SharesOf(*heads, columns);
      to_beat = (1 - kMinPartitionGain) *
                (Slowest(*heads, seconds.head) + Slowest(columns, seconds.column));
    }
  }
  return best;
}

}  // namespace

std::vector<int> Spread(int total, const std::vector<double>& seconds,
                        const std::vector<int>& most) {
  const size_t width = seconds.size();
  std::vector<int> units(width, 1);
  int left = total - static_cast<int>(width);
  // Each round raises the level as far as is sure not to partition too many.
  for (double level = 0; left > static_cast<int>(width);) {
    double rate = 0;
    for (size_t i = 0; i < width; ++i) rate += units[i] < most[i] ? 1 / seconds[i] : 0;
    level += static_cast<double>(left - width) / rate;
    const int left_before = left;
    for (size_t i = 0; i < width; ++i) {
      const int raised = std::max(units[i], UnitsWithin(level, seconds[i], most[i]));
      left -= raised - std::exchange(units[i], raised);
    }
    if (left == left_before) break;
  }
  for (; left > 0; --left) {
    const auto next_seconds = [&](size_t i) {
      return units[i] < most[i] ? (units[i] + 1) * seconds[i] : kForever;
    };
    size_t soonest = 0;
    for (size_t i = 1; i < width; ++i) {
      if (next_seconds(i) < next_seconds(soonest)) soonest = i;
    }
    ++units[soonest];
  }
  return units;
}

double Slowest(const std::vector<int>& units, const std::vector<double>& seconds) {
  double slowest = 0;
  for (size_t i = 0; i < units.size(); ++i) slowest = std::max(slowest, units[i] * seconds[i]);
  return slowest;
}

StagePartitioner::StagePartitioner(ShardBytesTable& bytes_table, const Cluster& cluster,
                                   const PlanOptions& options, const Limits& limits,
                                   int64_t extra_bytes)
    : bytes_table_(bytes_table), cluster_(cluster), limits_(limits), least_(layers() + 1) {
  for (const Device& device : cluster.devices) {
    usable_bytes_.push_back(device.free_bytes - KeptBytes(cluster, device, options) + extra_bytes);
    for (const int width : {1, 2}) {
      const Role lightest{.kind = device.kind, .width = width};
      const int64_t fixed = RuntimeBytes(cluster, device, lightest, 0, limits) +
                            TableBytes(limits) +
                            ScratchBytes(bytes_table.model(), lightest, {}, 0, limits);
      room_bytes_[width - 1].push_back(std::max<int64_t>(0, usable_bytes_.back() - fixed));
    }
  }
  const std::vector<ShardBytesTable::Uncut> cpu = bytes_table.UncutLayers(DeviceKind::kCpu, limits);
  const std::vector<ShardBytesTable::Uncut> cuda =
      bytes_table.UncutLayers(DeviceKind::kCuda, limits);
  for (int i = 0; i < layers(); ++i) {
    least_[i + 1] = {least_[i].all_bytes + std::min(cpu[i].all_bytes, cuda[i].all_bytes),
                     least_[i].weight_bytes + std::min(cpu[i].weight_bytes, cuda[i].weight_bytes)};
  }
}

int64_t StagePartitioner::RoomBytes(Group group) const {
  int64_t room = 0;
  for (const int device : group) room += RoomBytes(device, static_cast<int>(group.size()));
  return room;
}

RankCapacity StagePartitioner::CapacityOf(Group group, int rank, Range layers) {
  const Device& device = cluster_.devices[group[rank]];
  const Role role =
      RoleOf(bytes_table_.model(), device.kind, layers, rank, static_cast<int>(group.size()));
  return {
      bytes_table_, limits_, role, layers,
      usable_bytes_[group[rank]] - RuntimeBytes(cluster_, device, role, layers.size(), limits_)};
}

std::vector<RankCapacity> StagePartitioner::CapacitiesOf(Group group, Range layers) {
  std::vector<RankCapacity> ranks;
  ranks.reserve(group.size());
  for (int rank = 0; rank < std::ssize(group); ++rank)
    ranks.push_back(CapacityOf(group, rank, layers));
  return ranks;
}

bool StagePartitioner::Fits(Group group, Range layers) {
  const int width = static_cast<int>(group.size());
  const Share all = granularity().all(width);
  if (LeastBytes(layers) > RoomBytes(group)) return false;
  if (width == 1) {
    return CapacityOf(group, 0, layers).SpareBytes({0, all.head_units}, all.column_units) >= 0;
  }
  std::vector<RankCapacity> ranks = CapacitiesOf(group, layers);
  return AssignHeads(ranks, std::vector<Share>(width, all), all).has_value();
}

std::optional<std::vector<Share>> StagePartitioner::Partition(Group group, Range layers,
                                                              const SpeedModel& speed) {
  const int width = static_cast<int>(group.size());
  const Share all = granularity().all(width);
  if (width == 1) return Fits(group, layers) ? std::optional(std::vector{all}) : std::nullopt;

  // Prompts favour arithmetic and answers bandwidth: balance for all passes, then for the last.
  const int passes = static_cast<int>(speed.workload().passes.size());
  std::vector<RankCapacity> ranks = CapacitiesOf(group, layers);
  std::optional<std::vector<Share>> best;
  for (int first_pass = 0; first_pass < passes; ++first_pass) {
    const UnitSeconds seconds =
        UnitSecondsOf(group, layers, speed, {first_pass, passes}, all.column_units);
    const std::vector<int> heads =
        Spread(all.head_units, seconds.head, std::vector(width, all.head_units));
    const std::vector<int> columns =
        Spread(all.column_units, seconds.column, std::vector(width, all.column_units));
    std::optional<std::vector<Share>> shares = SharesOf(heads, columns);
    if (std::ranges::min(SpareBytes(ranks, *shares)) < 0) {
      if (!AssignHeads(ranks, std::vector<Share>(width, all), all)) return std::nullopt;
      shares = PartitionWithin(ranks, seconds, all, Slowest(heads, seconds.head),
                               Slowest(columns, seconds.column));
    }
    if (!best ||
        speed.WorkSeconds(group, layers, *shares) < speed.WorkSeconds(group, layers, *best)) {
      best = std::move(shares);
    }
  }
  return best;
}

bool StagePartitioner::Holds(const StageSplit& stage) {
  std::vector<RankCapacity> ranks = CapacitiesOf(stage.devices, stage.layers);
  return std::ranges::min(SpareBytes(ranks, stage.shares)) >= 0;
}

double StagePartitioner::Fullness(const StageSplit& stage) {
  std::vector<RankCapacity> ranks = CapacitiesOf(stage.devices, stage.layers);
  const std::vector<int64_t> spare = SpareBytes(ranks, stage.shares);
  double fullest = 0;
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    fullest = std::max(fullest,
                       1 - static_cast<double>(spare[rank]) / usable_bytes_[stage.devices[rank]]);
  }
  return fullest;
}

}  // namespace plimsoll
