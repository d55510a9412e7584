#ifndef PLIMSOLL_COORDINATOR_SHARING_STATUS_REPORT_H_
#define PLIMSOLL_COORDINATOR_SHARING_STATUS_REPORT_H_

#include "coordinator/sharing/allotter.h"

namespace plimsoll {

// `now` is by the fleet's clock.
v1::GetStatusResponse StatusReport(const Fleet& fleet, const Allotter& allotter, absl::Time now);
v1::ModelStatus ModelReport(const Deployment& deployment, bool with_plans);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_STATUS_REPORT_H_
