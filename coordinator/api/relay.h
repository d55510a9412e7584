// What the gRPC and HTTP front ends share.
#ifndef PLIMSOLL_COORDINATOR_API_RELAY_H_
#define PLIMSOLL_COORDINATOR_API_RELAY_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// Gives `send` each event until the generation is done, or it or either callback fails.
// `check_client` runs before each event and ten times a second while there is none, so a client
// that leaves is noticed in the queue and during a prefill too.
absl::Status Relay(Generation& generation, absl::FunctionRef<absl::Status()> check_client,
                   absl::FunctionRef<absl::Status(const Event&)> send);

// A template would print any role, or silently leave its message out.
absl::Status CheckRoles(const Conversation& conversation);

// The same FieldError, about the field that a protocol calls `name`.
absl::Status RenameField(const absl::Status& status, std::string_view name);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_RELAY_H_
