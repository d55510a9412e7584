#ifndef PLIMSOLL_COORDINATOR_DEPLOYMENT_STATUS_REPORT_H_
#define PLIMSOLL_COORDINATOR_DEPLOYMENT_STATUS_REPORT_H_

#include "coordinator/deployment/deployment.h"

namespace plimsoll {

// Everything in a status but the activity. `now` is by the deployment's clock.
v1::GetStatusResponse StatusReport(const Deployment& deployment, const ModelSpec& model,
                                   absl::Time now);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_DEPLOYMENT_STATUS_REPORT_H_
