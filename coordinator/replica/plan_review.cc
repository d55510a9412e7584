#include "coordinator/replica/plan_review.h"

#include <algorithm>
#include <utility>

namespace plimsoll {
namespace {

// Measuring ends the epoch, which costs the other requests their caches, so the pause doubles.
constexpr absl::Duration kFirstPauseBeforeMeasuring = absl::Seconds(2);
constexpr int kMostMeasuringDoublings = 10;

// Whether any of them was not there yet.
bool AddAll(const std::vector<WorkerId>& ids, std::set<WorkerId>& known) {
  const size_t before = known.size();
  known.insert(ids.begin(), ids.end());
  return known.size() > before;
}

}  // namespace

void PlanReview::StartEpoch(const std::vector<WorkerId>& surveyed) {
  state_ = Stands{};
  considered_ = {surveyed.begin(), surveyed.end()};
  known_leavers_.clear();
  prefetches_.clear();
  has_refused_for_context_ = false;
}

void PlanReview::NoteServing(const Assignment& assignment) {
  if (assignment.plan.limits.context == chooser_.longest_context()) {
    measurements_ = 0;
    has_refused_for_context_ = false;
  }
  may_measure_at_ = fleet_.now() + kFirstPauseBeforeMeasuring *
                                       (1 << std::min(measurements_, kMostMeasuringDoublings));
}

// It may be a neighbour that was cut off, and whose shard can now be dropped.
void PlanReview::NoteJoin(WorkerId id) {
  considered_.erase(id);  // It may have been leased before.
  if (!fleet_.roster().SharesDevice(id)) return;
  measurements_ = 0;
  may_measure_at_ = fleet_.now();
}

void PlanReview::Forget(WorkerId id) {
  prefetches_.erase(id);
  if (Is<Better>() || Is<WithoutLeavers>()) Reconsider();
}

void PlanReview::Reconsider() {
  considered_.clear();
  known_leavers_.clear();
  if (!Is<Planning>()) state_ = Stands{};
}

// A query that is out is not replaced, or a worker that keeps coming and going would let none end.
std::optional<std::vector<WorkerId>> PlanReview::Tick(Current current, const Demand& demand) {
  if (Is<Planning>()) return std::nullopt;
  const Roster& roster = fleet_.roster();
  const std::vector<WorkerId> usable = fleet_.UsableBy(lessee_);
  std::vector<WorkerId> welcome = usable;
  std::erase_if(welcome, [&](WorkerId id) { return !IsWelcome(id, current, demand); });
  std::vector<WorkerId> leavers = current.assignment.Workers();
  std::erase_if(leavers, [&](WorkerId id) { return !roster.at(id).vitals.leaving(); });
  const bool has_newcomers = AddAll(welcome, considered_);
  if (AddAll(leavers, known_leavers_) || has_newcomers) {
    state_ = Planning{.is_for_leavers = !leavers.empty()};
    return leavers.empty() ? welcome : usable;
  }
  if (current.is_serving) ConsiderMeasuring(usable, demand);
  return std::nullopt;
}

bool PlanReview::IsWelcome(WorkerId id, Current current, const Demand& demand) const {
  if (considered_.contains(id) || current.assignment.SeatOf(id)) return true;
  const bool is_doubtful = fleet_.backoff().IsDoubtful(id);
  // One that may fail again must not interrupt a load. One that could not fetch a shard would even
  // be left out of the survey that it caused, and so cause the next.
  if (!current.is_serving) return !is_doubtful && !fleet_.roster().at(id).cannot_fetch;
  // Nor may it interrupt requests that do not need it.
  return !is_doubtful || demand.context == 0 || demand.has_outgrown || has_refused_for_context_;
}

// The survey may have seen a shard that a neighbour has dropped since, or another program's use. A
// plan that is only faster is no reason to wait: it starts when no request is left, which is too
// late for the one that needs the memory.
void PlanReview::ConsiderMeasuring(const std::vector<WorkerId>& usable, const Demand& demand) {
  const bool is_settled = Is<Stands>() || (Is<Better>() && !awaits_shards());
  if (!is_settled || fleet_.now() < may_measure_at_) return;
  const bool needs_context = std::exchange(has_refused_for_context_, false) || demand.has_outgrown;
  const auto has_lost_memory = [this](WorkerId id) { return fleet_.roster().HasLostMemory(id); };
  if (!needs_context || std::ranges::none_of(usable, has_lost_memory)) return;
  state_ = MeasureAgain{};
  ++measurements_;
}

void PlanReview::OnPlanned(const absl::StatusOr<Assignment>& best, Current current,
                           const v1::Epoch& epoch) {
  const bool is_for_leavers = std::get<Planning>(std::exchange(state_, Stands{})).is_for_leavers;
  const auto is_usable = [this](WorkerId id) { return fleet_.roster().IsUsable(id); };
  if (best.ok() && !std::ranges::all_of(best->Workers(), is_usable)) return Reconsider();
  if (is_for_leavers) {
    state_ = WithoutLeavers{best.ok() && best->plan.fits ? best->plan.limits.context : 0};
    return;
  }
  if (!best.ok() ||
      !chooser_.Improves(*best, chooser_.WithRatesOf(best->cluster, current.assignment))) {
    return LogInfo("the spare devices would not improve the plan, so they stand by");
  }
  Better better{.context = best->plan.limits.context};
  for (const Assignment::Seat& seat : best->seats) {
    if (!current.is_serving || current.assignment.SeatOf(seat.worker)) continue;
    better.newcomers.push_back(seat.worker);
    StartPrefetch(*best, seat, epoch);
  }
  state_ = std::move(better);
}

void PlanReview::NoteQueryDropped() {
  if (!Is<Planning>()) return;
  state_ = Stands{};
  Reconsider();
}

// The plan that serves stays until each newcomer has its shard on disk, so one that is slow, or has
// no room, costs the others nothing.
void PlanReview::StartPrefetch(const Assignment& better, const Assignment::Seat& seat,
                               const v1::Epoch& epoch) {
  const std::string key = chooser_.ShardKey(better, seat);
  Prefetch& prefetch = prefetches_[seat.worker];
  if (prefetch.shard_key == key) return;
  prefetch = {.shard_key = key};
  v1::CoordinatorMessage message;
  *message.mutable_prefetch() = better.LoadFor(seat, model_);
  chooser_.Identify(better, seat, *message.mutable_prefetch());
  fleet_.Send(seat.worker, epoch, std::move(message));
}

bool PlanReview::OnPrefetched(WorkerId id, const v1::Prefetched& prefetched) {
  if (!IsFetching(id) || prefetched.shard_key() != prefetches_.at(id).shard_key) return true;
  prefetches_.at(id).is_done = true;
  Member& member = fleet_.roster().at(id);
  member.cannot_fetch = !prefetched.error().empty();
  if (member.cannot_fetch) {
    considered_.erase(id);
  } else {
    member.MakeIdle();
  }
  return !member.cannot_fetch;
}

bool PlanReview::WantsAnotherPlan(Current current, const Demand& demand) const {
  const int context = current.assignment.plan.limits.context;
  // Otherwise the leavers stay until the requests that need them are done.
  if (const auto* rest = std::get_if<WithoutLeavers>(&state_)) {
    return rest->context >= std::min(demand.context, context);
  }
  if (!Is<Better>() || awaits_shards()) return Is<MeasureAgain>();
  const bool restores_context =
      context < std::min(std::get<Better>(state_).context, chooser_.longest_context());
  return !current.is_serving || restores_context || (demand.context == 0 && !demand.is_draining);
}

bool PlanReview::HasNoUseFor(WorkerId id) const { return Is<Stands>() && considered_.contains(id); }

bool PlanReview::IsFetching(WorkerId id) const {
  const auto found = prefetches_.find(id);
  return found != prefetches_.end() && !found->second.is_done;
}

bool PlanReview::awaits_shards() const {
  const auto* better = std::get_if<Better>(&state_);
  return better != nullptr &&
         std::ranges::any_of(better->newcomers, [this](WorkerId id) { return IsFetching(id); });
}

}  // namespace plimsoll
