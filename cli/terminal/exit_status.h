#ifndef PLIMSOLL_CLI_TERMINAL_EXIT_STATUS_H_
#define PLIMSOLL_CLI_TERMINAL_EXIT_STATUS_H_

#include <csignal>

#include "absl/status/status.h"
#include "cli/terminal/signals.h"

namespace plimsoll {

// For a command whose own report has already said why.
inline absl::Status DoesNotFit() { return absl::ResourceExhaustedError(""); }

inline int ExitStatusOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kUnimplemented:
      return 2;
    case absl::StatusCode::kResourceExhausted:
      return 3;
    case absl::StatusCode::kCancelled:
      // As a shell reports a program that the signal ended.
      return 128 + (CaughtSignal() != 0 ? CaughtSignal() : SIGPIPE);
    default:
      return 1;
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_EXIT_STATUS_H_
