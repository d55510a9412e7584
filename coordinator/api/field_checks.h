// The checks of a request's fields that both APIs share.
#ifndef PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_
#define PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_

#include <string_view>

#include "absl/status/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {

// A template would print any role, or silently leave its message out.
absl::Status CheckRoles(const Conversation& conversation);

// The same FieldError, about the field that a protocol calls `name`.
absl::Status RenameField(const absl::Status& status, std::string_view name);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_
