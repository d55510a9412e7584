// Optimistic bounds for the branch-and-bound search in speed_search.h: the least time that a stage
// can take, and the least that the layers not yet placed can take. The search tries the most
// promising stage first, and prunes a branch whose bound is worse than the best split found so far.
#ifndef PLIMSOLL_PLANNER_SEARCH_SEARCH_BOUNDS_H_
#define PLIMSOLL_PLANNER_SEARCH_SEARCH_BOUNDS_H_

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "planner/core/binary_search.h"
#include "planner/cost/speed.h"
#include "planner/search/device_order.h"
#include "planner/search/stage_partitioner.h"

namespace plimsoll {

inline constexpr double kNever = std::numeric_limits<double>::infinity();

// The two figures of some stages that Workload::Seconds needs.
struct StageTimes {
  double sum = 0;
  double slowest = 0;

  StageTimes With(StageTimes other) const {
    return {sum + other.sum, std::max(slowest, other.slowest)};
  }
  StageTimes With(double stage_seconds) const { return With({stage_seconds, stage_seconds}); }
};

// A lower bound on a group's time, taken as if columns could be cut anywhere and KV could lie on
// any rank.
class StageTimeBound {
 public:
  // The bound assumes that the group can use only the fraction `room_share` of its memory.
  StageTimeBound(const StagePartitioner& partitioner, const SpeedModel& speed, Group group,
                 double room_share);

  int width() const { return static_cast<int>(ranks_.size()); }
  bool MayFit(Range layers) const { return partitioner_->LeastBytes(layers) <= room_bytes_; }
  // Without the handover. Only for layers that may fit.
  double Seconds(Range layers) const;

 private:
  struct Rank {
    double room_bytes;
    double speed_share;
  };

  const StagePartitioner* partitioner_;
  int64_t room_bytes_;
  Overhead overhead_;
  std::vector<Rank> ranks_;  // The first to fill up comes first.
  // Running totals over the layers, with memory no object.
  std::vector<double> even_seconds_;        // With heads cut anywhere too.
  std::vector<double> whole_head_seconds_;  // With heads assigned whole.
};

class SearchBounds {
 public:
  // Ignores stages that take longer than `most_stage_seconds`.
  SearchBounds(const StagePartitioner& partitioner, const SpeedModel& speed,
               const DeviceOrder& order, double room_share, double most_stage_seconds);

  // The stages that can start here.
  const std::vector<StageTimeBound>& GroupsAt(OrderPosition point) const {
    return groups_[order_.IndexOf(point)];
  }
  // The least of each figure over the ways to place the layers from `layer` on; kNever if none.
  StageTimes Rest(OrderPosition point, int layer) const { return rest_[IndexOf(point, layer)]; }

  // Calls visit(end) for each layer at which this stage might end.
  template <typename Visit>
  void ForEachEnd(OrderPosition point, const StageTimeBound& group, int begin, Visit visit) const {
    const auto may_end = [&](int end) {
      return group.MayFit({begin, end}) && group.Seconds({begin, end}) <= most_stage_seconds_;
    };
    const int latest = Largest(begin, order_.LatestEnd(point, latest_cut_), may_end);
    for (int end = begin + 1; end <= latest; ++end) visit(end);
    if (order_.MayFinish(point) && may_end(layers_)) visit(layers_);
  }

 private:
  size_t IndexOf(OrderPosition point, int layer) const {
    return static_cast<size_t>(order_.IndexOf(point)) * (layers_ + 1) + layer;
  }
  StageTimes RestOf(OrderPosition point, int begin, double handover_seconds) const;

  const DeviceOrder& order_;
  int layers_;
  int latest_cut_;
  double most_stage_seconds_;
  std::vector<std::vector<StageTimeBound>> groups_;  // [points]
  std::vector<StageTimes> rest_;                     // [points, layers + 1]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_SEARCH_BOUNDS_H_
