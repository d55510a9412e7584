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

}  // namespace plimsoll
