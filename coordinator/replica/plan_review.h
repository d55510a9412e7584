// Whether a plan that has not failed should give way: to workers that join or ask to leave, or to
// memory that may have come free. Part of an EpochMachine, which acts on the verdict.
#ifndef PLIMSOLL_COORDINATOR_REPLICA_PLAN_REVIEW_H_
#define PLIMSOLL_COORDINATOR_REPLICA_PLAN_REVIEW_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/fleet/fleet.h"
#include "coordinator/replica/plan_chooser.h"
#include "coordinator/scheduling/demand.h"

namespace plimsoll {

class PlanReview {
 public:
  // The epoch's own plan.
  struct Current {
    const Assignment& assignment;
    bool is_serving = false;
  };

  // The arguments must outlive it.
  PlanReview(Fleet& fleet, const Lessee& lessee, const Model& model, const PlanChooser& chooser)
      : fleet_(fleet), lessee_(lessee), model_(model), chooser_(chooser) {}

  void StartEpoch(const std::vector<WorkerId>& surveyed);
  void NoteServing(const Assignment& assignment);
  void NoteJoin(WorkerId id);
  void NoteRefusalForContext() { has_refused_for_context_ = true; }
  // The worker is about to be dismissed, or has been set aside.
  void Forget(WorkerId id);
  // Has the planner asked again, with the spare workers that there are then.
  void Reconsider();

  // Returns the workers for which the planner should be asked its best plan, if it is time to. It
  // has one query out at most, and asks no other until OnPlanned or NoteQueryDropped.
  std::optional<std::vector<WorkerId>> Tick(Current current, const Demand& demand);
  void OnPlanned(const absl::StatusOr<Assignment>& best, Current current, const v1::Epoch& epoch);
  void NoteQueryDropped();
  // False if the worker could not fetch the shard that it was told to.
  bool OnPrefetched(WorkerId id, const v1::Prefetched& prefetched);

  bool WantsAnotherPlan(Current current, const Demand& demand) const;
  // For a worker outside the plan: it has been weighed, and would only stand by.
  bool HasNoUseFor(WorkerId id) const;
  bool IsFetching(WorkerId id) const;
  // Whether a better plan waits only for its newcomers to fetch their shards.
  bool awaits_shards() const;

 private:
  // The states.
  struct Stands {};
  struct Planning {
    bool is_for_leavers = false;
  };
  struct Better {  // The newcomers allow a better plan.
    int context = 0;
    std::vector<WorkerId> newcomers;
  };
  struct WithoutLeavers {  // Workers of the plan have asked to leave.
    int context = 0;       // That the rest would have; 0 if nothing fits.
  };
  struct MeasureAgain {};  // A request needs the memory that a device seemed to have lost.

  struct Prefetch {
    std::string shard_key;
    bool is_done = false;
  };

  template <typename State>
  bool Is() const {
    return std::holds_alternative<State>(state_);
  }
  bool IsWelcome(WorkerId id, Current current, const Demand& demand) const;
  void ConsiderMeasuring(const std::vector<WorkerId>& usable, const Demand& demand);
  void StartPrefetch(const Assignment& better, const Assignment::Seat& seat,
                     const v1::Epoch& epoch);

  Fleet& fleet_;
  const Lessee& lessee_;
  const Model& model_;
  const PlanChooser& chooser_;

  std::variant<Stands, Planning, Better, WithoutLeavers, MeasureAgain> state_;
  std::set<WorkerId> considered_;  // The surveyed workers, and those that a query has included.
  std::set<WorkerId> known_leavers_;
  std::map<WorkerId, Prefetch> prefetches_;  // The last that each was sent in this epoch.
  int measurements_ = 0;                     // Since a plan last had the whole context.
  absl::Time may_measure_at_ = absl::InfiniteFuture();
  bool has_refused_for_context_ = false;  // Kept until all that could help has been tried.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_PLAN_REVIEW_H_
