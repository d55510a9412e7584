#include "planner/search/fit_search.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "planner/core/binary_search.h"

namespace plimsoll {
namespace {

constexpr int kNowhere = std::numeric_limits<int>::max();

// The layers up to `layer` are placed, and the last stage so far is the one described here.
struct Arrival {
  int layer = 0;
  int previous = -1;  // Index of the arrival where that stage starts; -1 before any stage.
  Group group;
};

// Goes through the order once, keeping at each point how many layers can be placed before it. What
// fits a run of layers fits any part of it, so only the furthest arrival matters, and the start,
// whose stage has another role. Forced stages may not be empty, so with those every arrival is
// kept.
class FitWalk {
 public:
  FitWalk(StagePartitioner& partitioner, const DeviceOrder& order)
      : partitioner_(partitioner),
        order_(order),
        layers_(partitioner.layers()),
        room_from_(order.size() + 1),
        arrivals_(1),
        waiting_(order.points()),
        reached_(order.stages() + 1, std::vector(layers_, kNowhere)) {
    for (int position = order.size() - 1; position >= 0; --position) {
      room_from_[position] =
          room_from_[position + 1] + partitioner.RoomBytes(order.device(position), 1);
    }
    waiting_[0].push_back(0);
  }

  std::optional<Split> Run() {
    for (int position = 0; position < order_.size(); ++position) {
      for (int stage = 0; stage < order_.stages(); ++stage) {
        if (Leave({position, stage})) return SplitOf(arrivals_.back());
      }
    }
    return std::nullopt;
  }

 private:
  bool RestMayFit(int position, int layer) const {
    return partitioner_.LeastBytes({layer, layers_}) <= room_from_[position];
  }

  // Tries every stage that starts here. True when one takes the last layer.
  bool Leave(OrderPosition point) {
    std::vector<int> here = std::move(waiting_[order_.IndexOf(point)]);
    if (here.empty()) return false;
    std::ranges::sort(here, std::greater(), [&](int arrival) { return arrivals_[arrival].layer; });
    const std::vector<int> widths = order_.Widths(point);
    for (const int arrival : here) {
      const int layer = arrivals_[arrival].layer;
      const bool outdone = !order_.forced() && layer > 0 && arrival != here.front();
      if (outdone || !RestMayFit(point.position, layer)) continue;
      waiting_[order_.IndexOf(DeviceOrder::Skipping(point))].push_back(arrival);
      for (const int width : widths) {
        const Group group = order_.GroupAt(point, width);
        if (order_.MayFinish(point) && partitioner_.Fits(group, {layer, layers_})) {
          arrivals_.push_back({layers_, arrival, group});
          return true;
        }
        Advance(point, arrival, group);
      }
    }
    return false;
  }

  // Whether an arrival here would add nothing to one at this position or an earlier one.
  bool HasArrival(OrderPosition point, int layer) const {
    return reached_[point.stage][layer] <= point.position;
  }

  // Records where a stage that is not the last can end.
  void Advance(OrderPosition point, int arrival, Group group) {
    const int begin = arrivals_[arrival].layer;
    const OrderPosition next = order_.After(point, static_cast<int>(group.size()));
    const int64_t room = partitioner_.RoomBytes(group);
    int high = Largest(begin, order_.LatestEnd(point, partitioner_.granularity().latest_cut()),
                       [&](int end) {
                         return partitioner_.LeastBytes({begin, end}) <= room;
                       });
    const auto is_news = [&](int end) {
      return RestMayFit(next.position, end) && !HasArrival(next, end);
    };
    while (high > begin && !is_news(high)) --high;
    if (high == begin) return;
    int low = begin + 1;
    while (!is_news(low)) ++low;
    const auto fits = [&](int end) { return partitioner_.Fits(group, {begin, end}); };
    if (!fits(low)) return;
    const int reach = Largest(low, high, fits);
    for (int end = order_.forced() ? low : 1; end <= reach; ++end) {
      if (!is_news(end)) continue;
      reached_[next.stage][end] = next.position;
      if (!order_.forced() && end < reach) continue;
      waiting_[order_.IndexOf(next)].push_back(static_cast<int>(arrivals_.size()));
      arrivals_.push_back({end, arrival, group});
    }
  }

  Split SplitOf(const Arrival& last) const {
    Split split;
    for (const Arrival* at = &last; at->previous >= 0; at = &arrivals_[at->previous]) {
      split.push_back({.devices = {at->group.begin(), at->group.end()},
                       .layers = {arrivals_[at->previous].layer, at->layer}});
    }
    std::ranges::reverse(split);
    return split;
  }

  StagePartitioner& partitioner_;
  const DeviceOrder& order_;
  int layers_;
  std::vector<int64_t> room_from_;  // [positions + 1] of the devices from here on
  std::vector<Arrival> arrivals_;
  std::vector<std::vector<int>> waiting_;  // [points] indices into arrivals_
  std::vector<std::vector<int>> reached_;  // [stages + 1, layers] the earliest position
};

}  // namespace

std::optional<Split> FindFit(StagePartitioner& partitioner, const DeviceOrder& order) {
  return FitWalk(partitioner, order).Run();
}

}  // namespace plimsoll
