// The workers that bring shards from an earlier coordinator. They dial in one by one, and a plan
// that is made before the last has come would have the others load again.
#ifndef PLIMSOLL_COORDINATOR_FLEET_HOLDERS_H_
#define PLIMSOLL_COORDINATOR_FLEET_HOLDERS_H_

#include <vector>

#include "absl/time/time.h"
#include "coordinator/fleet/roster.h"

namespace plimsoll {

// Workers dial twice a second.
inline constexpr absl::Duration kTimeToRejoin = absl::Milliseconds(750);
// For a worker that is known to be missing. Its host's links may have to be timed first.
inline constexpr absl::Duration kLongestWaitForHolders = absl::Seconds(3);

struct Holders {
  std::vector<std::vector<WorkerId>> whole_plans;  // Each has all the shards of one.
  bool has_partial_plan = false;
  // Of the first worker that had a coordinator before, with a shard or without.
  absl::Time first_rejoin = absl::InfiniteFuture();

  // Until then, more may come.
  absl::Time settles_at() const;
};

// Those among `ids` that hold shards of that model.
Holders HoldersAmong(const Roster& roster, const std::vector<WorkerId>& ids, uint64_t content_id);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_HOLDERS_H_
