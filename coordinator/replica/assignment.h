// A plan with workers in its places, and what each of them must be told.
#ifndef PLIMSOLL_COORDINATOR_REPLICA_ASSIGNMENT_H_
#define PLIMSOLL_COORDINATOR_REPLICA_ASSIGNMENT_H_

#include <map>
#include <optional>
#include <vector>

#include "coordinator/fleet/roster.h"
#include "model/model.h"
#include "planner/plan.h"

namespace plimsoll {

struct Assignment {
  struct Seat {
    WorkerId worker = 0;
    int stage = 0;
    int rank = 0;

    bool operator==(const Seat&) const = default;
  };

  static Assignment Of(Plan plan, const WorkersSnapshot& workers);

  std::vector<WorkerId> Workers() const;
  std::optional<Seat> SeatOf(WorkerId worker) const;
  const Placement& PlacementOf(const Seat& seat) const;
  // Rank 0 of the last stage.
  WorkerId sampler() const;

  // How long steps may be in flight with no sign of progress.
  absl::Duration StallLimit() const;

  v1::Connect ConnectFor(const Seat& seat, const ModelSpec& model, const Roster& roster) const;
  v1::Load LoadFor(const Seat& seat, const Model& model) const;

  Cluster cluster;
  Plan plan;
  std::vector<Seat> seats;  // By stage, then rank. Empty if the plan does not fit.
  // The `cpu:spill` workers whose RAM holds the GPUs' experts, and how much. They have no seat.
  std::map<WorkerId, int64_t> lenders;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_ASSIGNMENT_H_
