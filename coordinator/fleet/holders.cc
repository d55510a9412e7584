#include "coordinator/fleet/holders.h"

#include <algorithm>
#include <map>
#include <utility>

namespace plimsoll {

absl::Time Holders::settles_at() const {
  if (first_rejoin == absl::InfiniteFuture()) return absl::InfinitePast();
  return first_rejoin + (has_partial_plan ? kLongestWaitForHolders : kTimeToRejoin);
}

Holders HoldersAmong(const Roster& roster, const std::vector<WorkerId>& ids, uint64_t content_id) {
  Holders holders;
  std::map<std::pair<int64_t, uint64_t>, std::vector<WorkerId>> plans;  // By epoch.
  for (const WorkerId id : ids) {
    const Member& member = roster.at(id);
    if (!member.hello.is_rejoining()) continue;
    holders.first_rejoin = std::min(holders.first_rejoin, member.joined_at);
    const v1::ShardLabel& label = member.hello.label();
    if (!member.hello.has_label() || label.content_id() != content_id) continue;
    plans[{label.loaded_in().number(), label.loaded_in().incarnation()}].push_back(id);
  }
  for (auto& [epoch, workers] : plans) {
    if (std::ssize(workers) >= roster.at(workers.front()).hello.label().shards()) {
      holders.whole_plans.push_back(std::move(workers));
    } else {
      holders.has_partial_plan = true;
    }
  }
  return holders;
}

}  // namespace plimsoll
