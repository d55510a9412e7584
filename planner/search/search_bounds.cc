#include "planner/search/search_bounds.h"

#include <algorithm>

namespace plimsoll {

StageTimeBound::StageTimeBound(const StagePartitioner& partitioner, const SpeedModel& speed,
                               Group group, double room_share)
    : partitioner_(&partitioner),
      room_bytes_(static_cast<int64_t>(room_share * partitioner.RoomBytes(group))),
      overhead_(speed.OverheadOf(group)),
      even_seconds_(partitioner.layers() + 1),
      whole_head_seconds_(partitioner.layers() + 1) {
  const int width = static_cast<int>(group.size());
  const int head_units = partitioner.granularity().head_units(width);
  const Range all{0, partitioner.layers()};
  std::vector<double> seconds_alone(width);
  for (int pass = 0; pass < std::ssize(speed.workload().passes); ++pass) {
    // Ranks are taken to differ by one factor in all layers, so rank 0 can stand for the group.
    std::vector<double> unit_seconds;
    double head_rate = 0;
    double column_rate = 0;
    for (int rank = 0; rank < width; ++rank) {
      const double heads = speed.HeadSeconds(pass, group[rank], all);
      const double columns = speed.ColumnSeconds(pass, group[rank], all);
      unit_seconds.push_back(heads * speed.HeadFraction(width, rank, 1));
      head_rate += speed.HeadSeconds(pass, group[0], all) / heads;
      column_rate += speed.ColumnSeconds(pass, group[0], all) / columns;
      seconds_alone[rank] += heads + columns;
    }
    const double whole_head_share =
        Slowest(Spread(head_units, unit_seconds, std::vector(width, head_units)), unit_seconds) /
        speed.HeadSeconds(pass, group[0], all);
    for (int end = 1; end <= all.end; ++end) {
      const double heads = speed.HeadSeconds(pass, group[0], {0, end});
      const double columns = speed.ColumnSeconds(pass, group[0], {0, end}) / column_rate;
      even_seconds_[end] += heads / head_rate + columns;
      whole_head_seconds_[end] += heads * whole_head_share + columns;
    }
  }
  double rate = 0;
  for (const double seconds : seconds_alone) rate += 1 / seconds;
  for (int rank = 0; rank < width; ++rank) {
    const auto room_bytes = static_cast<double>(partitioner.RoomBytes(group[rank], width));
    if (room_bytes == 0) room_bytes_ = 0;
    ranks_.push_back({room_bytes, 1 / seconds_alone[rank] / rate});
  }
  std::ranges::sort(ranks_, {},
                    [](const Rank& rank) { return rank.room_bytes / rank.speed_share; });
}

double StageTimeBound::Seconds(Range layers) const {
  // Ranks that are full take less than their speed earns them, and the others make up for it.
  const auto weight_bytes = static_cast<double>(partitioner_->LeastLayerWeightBytes(layers));
  double bytes_left = weight_bytes;
  double speed_left = 1;
  for (size_t i = 0; i + 1 < ranks_.size(); ++i) {
    if (bytes_left * ranks_[i].speed_share <= ranks_[i].room_bytes * speed_left) break;
    bytes_left -= ranks_[i].room_bytes;
    speed_left -= ranks_[i].speed_share;
  }
  const double slowdown = bytes_left / (weight_bytes * speed_left);
  return std::max(whole_head_seconds_[layers.end] - whole_head_seconds_[layers.begin],
                  slowdown * (even_seconds_[layers.end] - even_seconds_[layers.begin])) +
         overhead_.Seconds(layers, partitioner_->layers());
}

SearchBounds::SearchBounds(const StagePartitioner& partitioner, const SpeedModel& speed,
                           const DeviceOrder& order, double room_share, double most_stage_seconds)
    : order_(order),
      layers_(partitioner.layers()),
      latest_cut_(partitioner.granularity().latest_cut()),
      most_stage_seconds_(most_stage_seconds),
      groups_(order.points()),
      rest_(static_cast<size_t>(order.points()) * (layers_ + 1), {kNever, kNever}) {
  for (size_t finished = layers_; finished < rest_.size(); finished += layers_ + 1) {
    rest_[finished] = {};
  }
  int64_t room_before = 0;
  for (int position = 0; position < order.size(); ++position) {
    room_before += partitioner.RoomBytes(order.device(position), 1);
  }
  for (int position = order.size() - 1; position >= 0; --position) {
    room_before -= partitioner.RoomBytes(order.device(position), 1);
    // Any earlier device may lead the stage before.
    double handover = kNever;
    for (int earlier = 0; earlier < position; ++earlier) {
      handover =
          std::min(handover, speed.HandoverSeconds(order.device(earlier), order.device(position)));
    }
    for (OrderPosition point{position, 0}; point.stage < order.stages(); ++point.stage) {
      for (const int width : order.Widths(point)) {
        groups_[order.IndexOf(point)].emplace_back(partitioner, speed, order.GroupAt(point, width),
                                                   room_share);
      }
      for (int begin = 0; begin < layers_ && partitioner.LeastBytes({0, begin}) <= room_before;
           ++begin) {
        rest_[IndexOf(point, begin)] = RestOf(point, begin, begin == 0 ? 0 : handover);
      }
    }
  }
}

StageTimes SearchBounds::RestOf(OrderPosition point, int begin, double handover_seconds) const {
  StageTimes least = Rest(DeviceOrder::Skipping(point), begin);
  for (const StageTimeBound& group : GroupsAt(point)) {
    const StageTimes* after = &rest_[IndexOf(order_.After(point, group.width()), 0)];
    ForEachEnd(point, group, begin, [&](int end) {
      if (after[end].sum >= least.sum && after[end].slowest >= least.slowest) return;
      const StageTimes times = after[end].With(handover_seconds + group.Seconds({begin, end}));
      least = {std::min(least.sum, times.sum), std::min(least.slowest, times.slowest)};
    });
  }
  return least;
}

}  // namespace plimsoll
