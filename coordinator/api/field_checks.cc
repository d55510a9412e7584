#include "coordinator/api/field_checks.h"

#include <algorithm>

#include "absl/strings/cord.h"
#include "base/status.h"
#include "fmt/format.h"

namespace plimsoll {

absl::Status CheckRoles(const Conversation& conversation) {
  constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    const std::string& role = conversation.messages[i].role;
    if (std::ranges::find(kRoles, role) != std::end(kRoles)) continue;
    return FieldError(
        fmt::format("messages[{}].role", i),
        fmt::format("is '{}', but must be one of {}", role.substr(0, 40), fmt::join(kRoles, ", ")));
  }
  return absl::OkStatus();
}

absl::Status RenameField(const absl::Status& status, std::string_view name) {
  const size_t prefix_bytes = FieldOf(status).size() + std::string_view(": ").size();
  absl::Status renamed = FieldError(name, Message(status).substr(prefix_bytes));
  status.ForEachPayload([&renamed](absl::string_view key, const absl::Cord& payload) {
    if (!renamed.GetPayload(key)) renamed.SetPayload(key, payload);
  });
  return renamed;
}

std::string Renamed(std::string_view path, const FieldNames& names) {
  for (size_t size = path.size(); size > 0 && size != path.npos;
       size = path.find_last_of(".[", size - 1)) {
    const auto found = names.find(path.substr(0, size));
    if (found != names.end()) return found->second + std::string(path.substr(size));
  }
  return std::string(path);
}

absl::Status RenameFields(const absl::Status& status, const FieldNames& names) {
  const std::string field = FieldOf(status);
  return field.empty() ? status : RenameField(status, Renamed(field, names));
}

}  // namespace plimsoll
