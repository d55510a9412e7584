#ifndef PLIMSOLL_WORKER_DELIVERY_SUPPLY_H_
#define PLIMSOLL_WORKER_DELIVERY_SUPPLY_H_

#include "worker/delivery/model_supply.h"
#include "worker/process/join_options.h"

namespace plimsoll {

// This host's own copy of the model if its shard equals the coordinator's, and otherwise just that
// shard, fetched from the coordinator into the cache.
ModelSupply SupplyFromCoordinator(JoinOptions options);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_SUPPLY_H_
