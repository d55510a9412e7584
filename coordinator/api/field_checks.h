// The checks of a request's fields that both APIs share.
#ifndef PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_
#define PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {

// A template would print any role, or silently leave its message out.
absl::Status CheckRoles(const Conversation& conversation);

// The same FieldError, about the field that a protocol calls `name`.
absl::Status RenameField(const absl::Status& status, std::string_view name);

// From the engine's path for a field, such as tools[1].function, to the one that a client used.
using FieldNames = std::map<std::string, std::string, std::less<>>;

// `path` with the longest start of it that `names` has replaced.
std::string Renamed(std::string_view path, const FieldNames& names);
// The same for the field of an error, if it has one.
absl::Status RenameFields(const absl::Status& status, const FieldNames& names);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_FIELD_CHECKS_H_
