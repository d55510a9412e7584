// Which devices, and how much of each, go to models that have no replicas yet. It is pure, refers
// to nothing that changes, and can take seconds, so any thread may work it out.
//
// The largest model goes first. Each gets idle devices in proportion to its weights if it fits on
// those, and otherwise shares. One with an automatic context is placed for a modest one, and then
// what is left of each device is divided among its users, so that the first does not take it all.
// Each replica makes its own plan within its lots.
#ifndef PLIMSOLL_COORDINATOR_SHARING_ALLOTMENT_H_
#define PLIMSOLL_COORDINATOR_SHARING_ALLOTMENT_H_

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "planner/core/options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// A replica's part of one device.
struct Lot {
  int device = 0;             // Index into AllotmentQuery::devices.
  int64_t claimed_bytes = 0;  // As in Member.
};

struct Allotment {
  absl::StatusOr<std::vector<std::vector<Lot>>> replicas;
  // If it does not fit: the rivals, among those that `may_be_evicted`, without which it would.
  std::vector<int> evictions;
};

struct AllotmentAnswer {
  std::vector<Allotment> allotments;  // One for each wish.
};

struct AllotmentQuery {
  struct Wish {
    std::shared_ptr<const Model> model;
    PlanOptions options;          // Its `replicas` are those that are missing.
    std::vector<bool> is_barred;  // [devices]
    // It is only given room, after the others, which is then left free: it loads on demand.
    bool only_keeps_room = false;
    bool takes_fewer = false;  // Replicas, if not all fit.
    bool is_optional = false;  // It comes after those that the coordinator cannot do without.
  };
  // A model that has memory now.
  struct Rival {
    std::string name;
    bool may_be_evicted = false;                    // Those go in their order.
    std::vector<std::pair<int, int64_t>> holdings;  // Devices, and what each would gain.
  };

  // Once a stop is requested, the answer is worthless.
  AllotmentAnswer Answer(const std::stop_token& stop = {}) const;

  std::vector<LiveDevice> devices;  // With what is free for a new worker.
  std::vector<bool> is_idle;        // [devices]
  std::vector<MeasuredLink> links;
  std::vector<Wish> wishes;
  std::vector<Rival> rivals;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_ALLOTMENT_H_
