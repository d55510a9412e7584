#include "cli/terminal/files.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "base/size.h"
#include "base/status.h"

namespace plimsoll {
namespace {

absl::StatusOr<std::string> ReadAll(std::FILE* file, std::string_view name, int64_t limit_bytes) {
  std::string contents;
  char buffer[1 << 16];
  while (const size_t count = std::fread(buffer, 1, sizeof(buffer), file)) {
    contents.append(buffer, count);
    if (std::ssize(contents) > limit_bytes) {
      return InvalidArgument("{} is over the limit of {}", name, FormatSize(limit_bytes));
    }
  }
  if (std::ferror(file)) return InvalidArgument("cannot read {}: {}", name, std::strerror(errno));
  return contents;
}

}  // namespace

absl::StatusOr<std::string> ReadSmallFile(const std::string& path, int64_t limit_bytes) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return NotFound("cannot open {}: {}", path, std::strerror(errno));
  const absl::Cleanup close_file = [file] { std::fclose(file); };
  return ReadAll(file, path, limit_bytes);
}

absl::StatusOr<std::string> ReadStandardInput(int64_t limit_bytes) {
  return ReadAll(stdin, "the standard input", limit_bytes);
}

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  if (file << contents << std::flush) return absl::OkStatus();
  return InvalidArgument("cannot write {}: {}", path, std::strerror(errno));
}

absl::Status Print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return absl::OkStatus();
  }
  if (errno == EPIPE) return Cancelled("the reader has gone");
  return Internal("cannot write to the standard output: {}", std::strerror(errno));
}

bool TakesColour(int descriptor) {
  const char* terminal = std::getenv("TERM");
  const char* no_colour = std::getenv("NO_COLOR");
  return isatty(descriptor) && (no_colour == nullptr || *no_colour == '\0') &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

}  // namespace plimsoll
