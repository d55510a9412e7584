// Calls of a coordinator's Doctor service.
#ifndef PLIMSOLL_CLI_COMMANDS_DOCTOR_CLIENT_H_
#define PLIMSOLL_CLI_COMMANDS_DOCTOR_CLIENT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "client/client_options.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {
namespace v1 {
class Diagnosis;
}  // namespace v1

absl::Status ExamineCluster(const ClientOptions& coordinator, v1::Diagnosis& diagnosis);

absl::StatusOr<std::vector<MeasuredLink>> FetchMeasuredLinks(const ClientOptions& coordinator);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_DOCTOR_CLIENT_H_
