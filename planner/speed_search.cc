#include "planner/speed_search.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "planner/outlook.h"

namespace plimsoll {
namespace {

// A split must be faster by this part to replace another.
constexpr double kWorthwhile = 0.003;
// What evening out may cost: rounding.
constexpr double kAsFast = 1.0005;
// Work is counted in ranks times head units, which is about a microsecond.
constexpr int kWorkBudget = 120'000;
constexpr int kWorkOfASpot = 8;
// Real deals waste a little memory. A walk that expects this finds splits that fit at once, where
// a hopeful one may spend its budget on splits that are a layer too full.
constexpr double kCautiousRoomShare = 0.96;

class SpeedSearch {
 public:
  SpeedSearch(Dealer& dealer, const SpeedModel& speed, Split fitting)
      : dealer_(dealer),
        speed_(speed),
        classes_(DeviceClasses(dealer.cluster())),
        best_(std::move(fitting)) {
    for (StageSplit& stage : best_) stage.shares = Dealt(stage.devices, stage.layers)->shares;
    best_seconds_ = speed.Seconds(best_);
  }

  const Split& best() const { return best_; }

  // Returns the work that it did.
  int Walk(const Lineup& lineup, double room_share, int budget) {
    const Outlook outlook(dealer_, speed_, lineup, room_share,
                          best_seconds_ / speed_.workload().in_flight);
    lineup_ = &lineup;
    outlook_ = &outlook;
    visited_.clear();
    work_left_ = budget;
    Visit({}, 0, {});
    return budget - work_left_;
  }

 private:
  struct DealtStage {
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
  bool Promising(double seconds) const { return seconds < (1 - kWorthwhile) * best_seconds_; }

  const std::optional<DealtStage>& Dealt(Group group, Range layers) {
    std::vector<int> key = {layers.begin, layers.end};
    for (const int device : group) key.push_back(classes_[device]);
    const auto [entry, is_new] = dealt_.try_emplace(std::move(key));
    --work_left_;
    if (!is_new) return entry->second;
    const int width = static_cast<int>(group.size());
    if (width > 1) work_left_ -= width * dealer_.cuts().head_units(width);
    if (std::optional<std::vector<Share>> shares = dealer_.Deal(group, layers, speed_)) {
      const double seconds = speed_.WorkSeconds(group, layers, *shares) +
                             speed_.OverheadOf(group).Seconds(layers, dealer_.layers());
      entry->second = {*std::move(shares), seconds};
    }
    return entry->second;
  }

  // False if the walk has been here before, no slower and coming from the same host.
  bool IsNews(Spot spot, int layer, StageTimes so_far) {
    const int host = path_.empty() ? -1 : dealer_.cluster().devices[path_.back().devices[0]].host;
    const auto [entry, is_new] =
        visited_.try_emplace({lineup_->IndexOf(spot), layer, host}, so_far);
    const bool slowest_matters = speed_.workload().in_flight > 1;
    if (!is_new && entry->second.sum <= (1 + kWorthwhile / 8) * so_far.sum &&
        (!slowest_matters || entry->second.slowest <= so_far.slowest)) {
      return false;
    }
    entry->second = so_far;
    return true;
  }

  // Most promising first.
  std::vector<Move> MovesFrom(Spot spot, int begin, StageTimes so_far, double handover) const {
    std::vector<Move> moves;
    const auto consider = [&](StageTimes rest, int width, int end) {
      const double seconds = SecondsOf(so_far.With(rest));
      if (Promising(seconds)) moves.push_back({seconds, width, end});
    };
    for (const GroupOutlook& group : outlook_->GroupsAt(spot)) {
      const Spot next = lineup_->After(spot, group.width());
      outlook_->ForEachEnd(spot, group, begin, [&](int end) {
        const StageTimes rest = outlook_->Rest(next, end);
        if (rest.sum == kNever) return;
        consider(rest.With(handover + group.Seconds({begin, end})), group.width(), end);
      });
    }
    consider(outlook_->Rest(Lineup::Skipping(spot), begin), 0, begin);
    std::ranges::stable_sort(moves, {}, &Move::hoped_seconds);
    return moves;
  }

  void Visit(Spot spot, int begin, StageTimes so_far) {
    if (begin == dealer_.layers()) {
      best_ = path_;
      best_seconds_ = SecondsOf(so_far);
      return;
    }
    if (!IsNews(spot, begin, so_far)) return;
    work_left_ -= kWorkOfASpot;
    const double handover = path_.empty() ? 0
                                          : speed_.HandoverSeconds(path_.back().devices[0],
                                                                   lineup_->device(spot.position));
    for (const Move& move : MovesFrom(spot, begin, so_far, handover)) {
      if (work_left_ <= 0 || !Promising(move.hoped_seconds)) return;
      if (move.width == 0) {
        Visit(Lineup::Skipping(spot), begin, so_far);
        continue;
      }
      const Group group = lineup_->GroupAt(spot, move.width);
      const std::optional<DealtStage>& dealt = Dealt(group, {begin, move.end});
      if (!dealt) continue;
      const Spot next = lineup_->After(spot, move.width);
      const StageTimes times = so_far.With(handover + dealt->seconds);
      if (!Promising(SecondsOf(times.With(outlook_->Rest(next, move.end))))) continue;
      path_.push_back({{group.begin(), group.end()}, {begin, move.end}, dealt->shares});
      Visit(next, move.end, times);
      path_.pop_back();
    }
  }

  Dealer& dealer_;
  const SpeedModel& speed_;
  std::vector<int> classes_;
  std::map<std::vector<int>, std::optional<DealtStage>> dealt_;  // By layers and device classes.
  Split best_;
  double best_seconds_ = 0;

  // Of the walk in progress.
  const Lineup* lineup_ = nullptr;
  const Outlook* outlook_ = nullptr;
  std::map<std::tuple<int, int, int>, StageTimes> visited_;
  Split path_;
  int work_left_ = 0;
};

// Moves the boundary after stage `left` by `step` layers if that is as fast, and more even or
// takes them off a spill CPU.
bool TryMove(Dealer& dealer, const SpeedModel& speed, double most_seconds, size_t left, int step,
             Split& split) {
  const auto fullest = [&] {
    return std::max(dealer.Fullness(split[left]), dealer.Fullness(split[left + 1]));
  };
  const auto redeal = [&](StageSplit& stage) {
    if (stage.layers.size() == 0) return false;
    stage.shares = dealer.Deal(stage.devices, stage.layers, speed).value_or(std::vector<Share>());
    return !stage.shares.empty();
  };
  const auto spills = [&](size_t stage) {
    return dealer.cluster().devices[split[stage].devices.front()].spill_only;
  };
  const bool evens = spills(left) == spills(left + 1);
  if (!evens && spills(step > 0 ? left : left + 1)) return false;
  const double fullest_before = fullest();
  const auto before = std::tuple(split[left], split[left + 1]);
  split[left + 1].layers.begin = split[left].layers.end += step;
  if (redeal(split[left]) && redeal(split[left + 1]) && (!evens || fullest() < fullest_before) &&
      speed.Seconds(split) <= most_seconds) {
    return true;
  }
  std::tie(split[left], split[left + 1]) = before;
  return false;
}

}  // namespace

Split FindFastest(Dealer& dealer, const SpeedModel& speed, const std::vector<Lineup>& lineups,
                  Split fitting) {
  SpeedSearch search(dealer, speed, std::move(fitting));
  const int count = static_cast<int>(lineups.size());
  int work_left = kWorkBudget;
  for (int i = 0; i < count; ++i) {
    // Up to half of what is left, since later lines reuse the deals of earlier ones.
    const int budget = std::max(work_left / 2, kWorkBudget / count / 2);
    const int work = search.Walk(lineups[i], 1, budget);
    if (work >= budget) search.Walk(lineups[i], kCautiousRoomShare, budget / 2);
    work_left -= work;
  }
  return search.best();
}

void EvenOut(Dealer& dealer, const SpeedModel& speed, Split& split) {
  const double most_seconds = kAsFast * speed.Seconds(split);
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t left = 0; left + 1 < split.size(); ++left) {
      for (const int step : {-1, 1}) {
        while (TryMove(dealer, speed, most_seconds, left, step, split)) moved = true;
      }
    }
  }
}

}  // namespace plimsoll
