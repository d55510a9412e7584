#ifndef PLIMSOLL_COORDINATOR_REPLICA_STATUS_REPORT_H_
#define PLIMSOLL_COORDINATOR_REPLICA_STATUS_REPORT_H_

#include "coordinator/replica/replica.h"

namespace plimsoll {

// `now` is by the fleet's clock.
v1::GetStatusResponse StatusReport(const Fleet& fleet, const Replica& replica,
                                   const ModelSpec& model, absl::Time now);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_STATUS_REPORT_H_
