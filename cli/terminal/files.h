// The files and streams that commands read and write.
#ifndef PLIMSOLL_CLI_TERMINAL_FILES_H_
#define PLIMSOLL_CLI_TERMINAL_FILES_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace plimsoll {

// The bytes of a file or pipe. More than `limit_bytes` is an error.
absl::StatusOr<std::string> ReadSmallFile(const std::string& path, int64_t limit_bytes);
absl::StatusOr<std::string> ReadStandardInput(int64_t limit_bytes);

absl::Status WriteFile(const std::string& path, std::string_view contents);
// Flushes. Cancelled if the reader has closed the pipe.
absl::Status Print(std::string_view text);

// Whether the descriptor is a terminal that takes escape sequences, and the user has not set
// NO_COLOR.
bool TakesColour(int descriptor);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_FILES_H_
