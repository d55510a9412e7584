// Building and passing on absl::Status. The code decides the exit status: see
// cli/terminal/exit_status.h.
#ifndef PLIMSOLL_BASE_STATUS_H_
#define PLIMSOLL_BASE_STATUS_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "fmt/core.h"

namespace plimsoll {

template <absl::StatusCode kCode>
struct ErrorBuilder {
  template <typename... Args>
  absl::Status operator()(fmt::format_string<Args...> format, Args&&... args) const {
    return absl::Status(kCode, fmt::format(format, std::forward<Args>(args)...));
  }
};

// Use as `return InvalidArgument("{} has {} layers", name, count);`.
// The user's input is at fault:
inline constexpr ErrorBuilder<absl::StatusCode::kInvalidArgument> InvalidArgument;
inline constexpr ErrorBuilder<absl::StatusCode::kNotFound> NotFound;
inline constexpr ErrorBuilder<absl::StatusCode::kPermissionDenied> PermissionDenied;
inline constexpr ErrorBuilder<absl::StatusCode::kUnimplemented> Unsupported;
// Memory or a queue is too small:
inline constexpr ErrorBuilder<absl::StatusCode::kResourceExhausted> ResourceExhausted;
// A peer, a device or the system failed:
inline constexpr ErrorBuilder<absl::StatusCode::kUnavailable> Unavailable;
inline constexpr ErrorBuilder<absl::StatusCode::kDeadlineExceeded> DeadlineExceeded;
inline constexpr ErrorBuilder<absl::StatusCode::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorBuilder<absl::StatusCode::kCancelled> Cancelled;
inline constexpr ErrorBuilder<absl::StatusCode::kInternal> Internal;

// Debian's absl::string_view is not the standard one, so fmt and std::string cannot take it.
inline std::string Message(const absl::Status& status) { return std::string{status.message()}; }

// The same error with "`context`: " in front. OK stays OK.
inline absl::Status WithContext(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  return {status.code(), fmt::format("{}: {}", context, Message(status))};
}

}  // namespace plimsoll

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)

#define PLIMSOLL_JOIN_INNER(a, b) a##b
#define PLIMSOLL_JOIN(a, b) PLIMSOLL_JOIN_INNER(a, b)
#define PLIMSOLL_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return result.status();            \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) \
  PLIMSOLL_ASSIGN_OR_RETURN(PLIMSOLL_JOIN(result_, __LINE__), target, __VA_ARGS__)

#endif  // PLIMSOLL_BASE_STATUS_H_
