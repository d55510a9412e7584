#include "planner/search/speed_search.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "planner/search/search_bounds.h"

namespace plimsoll {
namespace {

// A split must be faster by this part to replace another.
constexpr double kMinGain = 0.003;
// What evening out may cost: rounding.
constexpr double kAsFast = 1.0005;
// Work is counted in ranks times head units, which is about a microsecond.
constexpr int kWorkBudget = 120'000;
constexpr int kWorkOfAPoint = 8;
// Real partitions waste a little memory. A walk that expects this finds splits that fit at once,
// where an optimistic one may spend its budget on splits that are a layer too full.
constexpr double kCautiousRoomShare = 0.96;

class SpeedSearch {
 public:
  SpeedSearch(StagePartitioner& partitioner, const SpeedModel& speed, Split fitting)
      : partitioner_(partitioner),
        speed_(speed),
        classes_(DeviceClasses(partitioner.cluster())),
        best_(std::move(fitting)) {
    for (StageSplit& stage : best_) stage.shares = Partitioned(stage.devices, stage.layers)->shares;
    best_seconds_ = speed.Seconds(best_);
  }

  const Split& best() const { return best_; }

  // Returns the work that it did.
  int Walk(const DeviceOrder& order, double room_share, int budget) {
    const SearchBounds bounds(partitioner_, speed_, order, room_share,
                              best_seconds_ / speed_.workload().in_flight);
    order_ = &order;
    bounds_ = &bounds;
    visited_.clear();
    work_left_ = budget;
    Visit({}, 0, {});
    return budget - work_left_;
  }

 private:
  struct PartitionedStage {
    std::vector<Share> shares;
    double seconds;  // Without the handover.
  };
  struct Move {
    double hoped_seconds;
    int width;  // 0 passes over a device.
    int end;
  };

  double SecondsOf(StageTimes times) const {
    return speed_.workload().Seconds(times.sum, times.slowest);
  }
  bool Promising(double seconds) const { return seconds < (1 - kMinGain) * best_seconds_; }

  const std::optional<PartitionedStage>& Partitioned(Group group, Range layers) {
    std::vector<int> key = {layers.begin, layers.end};
    for (const int device : group) key.push_back(classes_[device]);
    const auto [entry, is_new] = partitioned_.try_emplace(std::move(key));
    --work_left_;
    if (!is_new) return entry->second;
    const int width = static_cast<int>(group.size());
    if (width > 1) work_left_ -= width * partitioner_.granularity().head_units(width);
    if (std::optional<std::vector<Share>> shares = partitioner_.Partition(group, layers, speed_)) {
      const double seconds = speed_.WorkSeconds(group, layers, *shares) +
                             speed_.OverheadOf(group).Seconds(layers, partitioner_.layers());
      entry->second = {*std::move(shares), seconds};
    }
    return entry->second;
  }

  // False if the walk has been here before, no slower and coming from the same host.
  bool IsNews(OrderPosition point, int layer, StageTimes so_far) {
    const int host =
        path_.empty() ? -1 : partitioner_.cluster().devices[path_.back().devices[0]].host;
    const auto [entry, is_new] =
        visited_.try_emplace({order_->IndexOf(point), layer, host}, so_far);
    const bool slowest_matters = speed_.workload().in_flight > 1;
    if (!is_new && entry->second.sum <= (1 + kMinGain / 8) * so_far.sum &&
        (!slowest_matters || entry->second.slowest <= so_far.slowest)) {
      return false;
    }
    entry->second = so_far;
    return true;
  }

  // Most promising first.
  std::vector<Move> MovesFrom(OrderPosition point, int begin, StageTimes so_far,
                              double handover) const {
    std::vector<Move> moves;
    const auto consider = [&](StageTimes rest, int width, int end) {
      const double seconds = SecondsOf(so_far.With(rest));
      if (Promising(seconds)) moves.push_back({seconds, width, end});
    };
    for (const StageTimeBound& group : bounds_->GroupsAt(point)) {
      const OrderPosition next = order_->After(point, group.width());
      bounds_->ForEachEnd(point, group, begin, [&](int end) {
        const StageTimes rest = bounds_->Rest(next, end);
        if (rest.sum == kNever) return;
        consider(rest.With(handover + group.Seconds({begin, end})), group.width(), end);
      });
    }
    consider(bounds_->Rest(DeviceOrder::Skipping(point), begin), 0, begin);
    std::ranges::stable_sort(moves, {}, &Move::hoped_seconds);
    return moves;
  }

  void Visit(OrderPosition point, int begin, StageTimes so_far) {
    if (begin == partitioner_.layers()) {
      best_ = path_;
      best_seconds_ = SecondsOf(so_far);
      return;
    }
    if (!IsNews(point, begin, so_far)) return;
    work_left_ -= kWorkOfAPoint;
    const double handover = path_.empty() ? 0
                                          : speed_.HandoverSeconds(path_.back().devices[0],
                                                                   order_->device(point.position));
    for (const Move& move : MovesFrom(point, begin, so_far, handover)) {
      if (work_left_ <= 0 || !Promising(move.hoped_seconds)) return;
      if (move.width == 0) {
        Visit(DeviceOrder::Skipping(point), begin, so_far);
        continue;
      }
      const Group group = order_->GroupAt(point, move.width);
      const std::optional<PartitionedStage>& assigned = Partitioned(group, {begin, move.end});
      if (!assigned) continue;
      const OrderPosition next = order_->After(point, move.width);
      const StageTimes times = so_far.With(handover + assigned->seconds);
      if (!Promising(SecondsOf(times.With(bounds_->Rest(next, move.end))))) continue;
      path_.push_back({{group.begin(), group.end()}, {begin, move.end}, assigned->shares});
      Visit(next, move.end, times);
      path_.pop_back();
    }
  }

  StagePartitioner& partitioner_;
  const SpeedModel& speed_;
  std::vector<int> classes_;
  std::map<std::vector<int>, std::optional<PartitionedStage>>
      partitioned_;  // By layers and device classes.
  Split best_;
  double best_seconds_ = 0;

  // Of the walk in progress.
  const DeviceOrder* order_ = nullptr;
  const SearchBounds* bounds_ = nullptr;
  std::map<std::tuple<int, int, int>, StageTimes> visited_;
  Split path_;
  int work_left_ = 0;
};

// Moves the boundary after stage `left` by `step` layers if that is as fast, and more even or
// takes them off a spill CPU.
bool TryMove(StagePartitioner& partitioner, const SpeedModel& speed, double most_seconds,
             size_t left, int step, Split& split) {
  const auto fullest = [&] {
    return std::max(partitioner.Fullness(split[left]), partitioner.Fullness(split[left + 1]));
  };
  const auto repartition = [&](StageSplit& stage) {
    if (stage.layers.size() == 0) return false;
    stage.shares =
        partitioner.Partition(stage.devices, stage.layers, speed).value_or(std::vector<Share>());
    return !stage.shares.empty();
  };
  const auto spills = [&](size_t stage) {
    return partitioner.cluster().devices[split[stage].devices.front()].spill_only;
  };
  if (split[left].layers.end + step > partitioner.granularity().latest_cut()) return false;
  const bool evens = spills(left) == spills(left + 1);
  if (!evens && spills(step > 0 ? left : left + 1)) return false;
  const double fullest_before = fullest();
  const auto before = std::tuple(split[left], split[left + 1]);
  split[left + 1].layers.begin = split[left].layers.end += step;
  if (repartition(split[left]) && repartition(split[left + 1]) &&
      (!evens || fullest() < fullest_before) && speed.Seconds(split) <= most_seconds) {
    return true;
  }
  std::tie(split[left], split[left + 1]) = before;
  return false;
}

}  // namespace

Split FindFastest(StagePartitioner& partitioner, const SpeedModel& speed,
                  const std::vector<DeviceOrder>& orders, Split fitting) {
  SpeedSearch search(partitioner, speed, std::move(fitting));
  const int count = static_cast<int>(orders.size());
  int work_left = kWorkBudget;
  for (int i = 0; i < count; ++i) {
    // Up to half of what is left, since later orders reuse the partitions of earlier ones.
    const int budget = std::max(work_left / 2, kWorkBudget / count / 2);
    const int work = search.Walk(orders[i], 1, budget);
    if (work >= budget) search.Walk(orders[i], kCautiousRoomShare, budget / 2);
    work_left -= work;
  }
  return search.best();
}

void EvenOut(StagePartitioner& partitioner, const SpeedModel& speed, Split& split) {
  const double most_seconds = kAsFast * speed.Seconds(split);
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t left = 0; left + 1 < split.size(); ++left) {
      for (const int step : {-1, 1}) {
        while (TryMove(partitioner, speed, most_seconds, left, step, split)) moved = true;
      }
    }
  }
}

}  // namespace plimsoll
