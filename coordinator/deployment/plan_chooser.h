// Which plan to deploy on the workers that there are, given what they held before.
#ifndef PLIMSOLL_COORDINATOR_DEPLOYMENT_PLAN_CHOOSER_H_
#define PLIMSOLL_COORDINATOR_DEPLOYMENT_PLAN_CHOOSER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/deployment/assignment.h"
#include "coordinator/fleet/roster.h"

namespace plimsoll {

class PlanChooser {
 public:
  // The model and the roster must outlive it.
  PlanChooser(const ModelSpec& model, const Roster& roster, PlanOptions options,
              uint64_t incarnation);

  // The planner's own choice, which need not fit. Once a plan has served, forced stages and then
  // the concurrency give way, to keep its context.
  absl::StatusOr<Assignment> Best(const std::vector<WorkerId>& workers) const;
  // The planner's choice too, unless a plan that is nearly as good leaves loaded shards where they
  // are.
  absl::StatusOr<Assignment> Choose(const std::vector<WorkerId>& workers) const;
  // Whether it is worth loading again: for a longer context, the concurrency or stages that were
  // asked for, or clearly more speed.
  bool Improves(const Assignment& candidate, const Assignment& current) const;

  // Equal only for shards that are the same in every byte. Two copies of a model may differ in
  // their weights alone, so no key outlasts the coordinator that opened one.
  std::string ShardKey(const Assignment& assignment, const Assignment::Seat& seat) const;

  void NoteLoading(const Assignment& assignment) { last_loaded_ = assignment; }
  void NoteServing(const Assignment& assignment);
  // The longest context that any plan has served; 0 before the first.
  int longest_context() const { return longest_context_; }

 private:
  struct Reseated {
    Assignment assignment;
    int64_t kept_bytes = 0;
  };

  absl::StatusOr<Assignment> Make(const std::vector<WorkerId>& workers, PlanOptions options) const;
  std::optional<Assignment> TradeConcurrencyForContext(const std::vector<WorkerId>& workers,
                                                       int to_beat) const;
  std::optional<Reseated> Reseat(const Assignment& base,
                                 const std::vector<WorkerId>& workers) const;

  const ModelSpec& model_;
  const Roster& roster_;
  const PlanOptions options_;
  const uint64_t incarnation_;
  std::optional<Assignment> last_loaded_;
  int longest_context_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_DEPLOYMENT_PLAN_CHOOSER_H_
