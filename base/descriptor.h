#ifndef PLIMSOLL_BASE_DESCRIPTOR_H_
#define PLIMSOLL_BASE_DESCRIPTOR_H_

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "base/status.h"

namespace plimsoll {

// "cannot `action` `path`: reason", with the code that says whose fault it is.
inline absl::Status FileError(std::string_view action, const std::filesystem::path& path,
                              int error_number) {
  const std::string message = fmt::format("cannot {} {}: {}", action, path.native(),
                                          std::generic_category().message(error_number));
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
      return absl::NotFoundError(message);
    case EACCES:
    case EPERM:
    case EROFS:
      return absl::PermissionDeniedError(message);
    default:
      return absl::UnavailableError(message);
  }
}

// Owns a file descriptor.
class Descriptor {
 public:
  // Child processes do not inherit it.
  static absl::StatusOr<Descriptor> Open(const std::filesystem::path& path, int flags) {
    const int number = open(path.c_str(), flags | O_CLOEXEC, 0666);
    if (number < 0) return FileError("open", path, errno);
    return Descriptor(number);
  }

  // Takes over what a system call returned, which may be -1.
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }

 private:
  int number_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_DESCRIPTOR_H_
