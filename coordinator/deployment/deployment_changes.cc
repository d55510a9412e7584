// When a Deployment changes a plan that has not failed: for workers that join, or ask to leave.
#include <algorithm>
#include <utility>

#include "coordinator/deployment/deployment.h"

namespace plimsoll {

void Deployment::ConsiderNewcomers(const Demand& demand) {
  std::vector<WorkerId> usable = roster_.Usable();
  // One that may fail again must not interrupt a load, or requests that do not need it.
  if (phase_ != Phase::kServing || (demand.context > 0 && !demand.has_outgrown)) {
    std::erase_if(usable, [this](WorkerId id) {
      return !considered_.contains(id) && !SeatOf(id) && backoff_.IsDoubtful(id);
    });
  }
  const size_t known = considered_.size();
  considered_.insert(usable.begin(), usable.end());
  if (considered_.size() == known) return;
  if (context_without_leavers_) return ConsiderLeavers();
  const absl::StatusOr<Assignment> candidate = chooser_.Best(usable);
  if (candidate.ok() && chooser_.Improves(*candidate, *assignment_)) {
    better_context_ = candidate->plan.limits.context;
    if (phase_ == Phase::kServing) StartPrefetches(*candidate);
  } else {
    LogInfo("the spare devices would not improve the plan, so they stand by");
  }
}

// The plan that serves stays until each newcomer has its shard on disk, so one that is slow, or has
// no room, costs the others nothing.
void Deployment::StartPrefetches(const Assignment& candidate) {
  prefetching_.clear();
  for (const Assignment::Seat& seat : candidate.seats) {
    if (SeatOf(seat.worker)) continue;
    Member& member = roster_.at(seat.worker);
    if (std::string key = chooser_.ShardKey(candidate, seat); key != member.prefetch_key) {
      v1::CoordinatorMessage message;
      *message.mutable_prefetch() = candidate.LoadFor(seat, model_);
      message.mutable_prefetch()->set_shard_key(key);
      Send(seat.worker, std::move(message));
      member.prefetch_key = std::move(key);
      member.is_prefetching = true;
    }
    if (member.is_prefetching) prefetching_.insert(seat.worker);
  }
}

void Deployment::OnPrefetched(WorkerId id, const v1::Prefetched& prefetched) {
  Member& member = roster_.at(id);
  if (!member.is_prefetching || prefetched.shard_key() != member.prefetch_key) return;
  member.is_prefetching = false;
  member.cannot_fetch = !prefetched.error().empty();
  prefetching_.erase(id);
  if (!member.cannot_fetch) return member.MakeIdle();
  considered_.erase(id);
  SetAside(id, prefetched.error());
}

void Deployment::ConsiderLeavers() {
  const absl::StatusOr<Assignment> rest = chooser_.Best(roster_.Usable());
  context_without_leavers_ = rest.ok() && rest->plan.fits ? rest->plan.limits.context : 0;
}

bool Deployment::WantsAnotherPlan(const Demand& demand) const {
  if (phase_ < Phase::kConnecting) return false;
  const int context = assignment_->plan.limits.context;
  // Otherwise the leavers stay until the requests that need them are done.
  if (context_without_leavers_) {
    return *context_without_leavers_ >= std::min(demand.context, context);
  }
  if (!better_context_ || !prefetching_.empty()) return false;
  const bool restores_context = context < std::min(*better_context_, longest_context());
  return phase_ != Phase::kServing || restores_context ||
         (demand.context == 0 && !demand.is_draining);
}

// The next tick plans afresh with the spare workers that there are then.
void Deployment::ForgetBetterPlan() {
  if (better_context_ || context_without_leavers_) considered_.clear();
  better_context_.reset();
  prefetching_.clear();
}

void Deployment::Dismiss(WorkerId id) {
  // Its part of a shared device goes to its neighbours, which may restore the context.
  if (phase_ >= Phase::kConnecting && assignment_->plan.limits.context < longest_context() &&
      roster_.SharesDevice(id)) {
    considered_.clear();
  }
  roster_.at(id).link->Close();
  roster_.Remove(id);
  std::erase(surveyed_, id);
  ForgetBetterPlan();
}

// Those that ask to leave, and that no request is running on.
void Deployment::DismissLeavers() {
  bool needs_survey = false;
  for (const WorkerId id : roster_.All()) {
    if (!roster_.at(id).vitals.leaving() || (phase_ == Phase::kServing && SeatOf(id))) continue;
    needs_survey |= SeatOf(id) || phase_ < Phase::kLoading;
    Note(LogLevel::kInfo, fmt::format("{} has left", roster_.at(id).Name()));
    Dismiss(id);
  }
  if (needs_survey) Survey();
}

}  // namespace plimsoll
