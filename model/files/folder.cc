#include "model/files/folder.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/descriptor.h"
#include "base/size.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int64_t kMaxWholeFileBytes = 128 * kMiB;

class LocalFile : public File {
 public:
  LocalFile(std::string name, Descriptor descriptor, int64_t size)
      : name_(std::move(name)), descriptor_(std::move(descriptor)), size_(size) {}

  const std::string& name() const override { return name_; }
  int64_t size() const override { return size_; }

  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const ssize_t count = pread(descriptor_.get(), out.data(), out.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) {
        return Unavailable("cannot read {}: {}", name_, std::generic_category().message(errno));
      }
      if (count == 0) return InvalidArgument("{} is truncated: it has no byte {}", name_, offset);
      offset += count;
      out = out.subspan(count);
    }
    return absl::OkStatus();
  }

  std::string Stamp() const override {
    struct stat info {};
    fstat(descriptor_.get(), &info);
    return fmt::format("{} {} {}.{} {}.{}", info.st_ino, info.st_size, info.st_mtim.tv_sec,
                       info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec);
  }

 private:
  std::string name_;
  Descriptor descriptor_;
  int64_t size_;
};

class Directory : public Folder {
 public:
  explicit Directory(std::filesystem::path path) : path_(std::move(path)) {}

  const std::string& name() const override { return path_.native(); }
  absl::StatusOr<std::shared_ptr<const File>> Open(const std::string& path) const override {
    return OpenLocalFile(path_ / path);
  }
  absl::Status Fetch(const std::vector<std::string>&, const ProgressCallback&) const override {
    return absl::OkStatus();
  }

 private:
  std::filesystem::path path_;
};

}  // namespace

std::unique_ptr<Folder> LocalFolder(std::filesystem::path directory) {
  return std::make_unique<Directory>(std::move(directory));
}

absl::StatusOr<std::shared_ptr<const File>> OpenLocalFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  ASSIGN_OR_RETURN(Descriptor descriptor, Descriptor::Open(path, O_RDONLY | O_NONBLOCK));
  struct stat info {};
  if (fstat(descriptor.get(), &info) != 0 || !S_ISREG(info.st_mode)) {
    return InvalidArgument("{} is not a regular file", path.native());
  }
  return std::make_shared<const LocalFile>(path.native(), std::move(descriptor), info.st_size);
}

absl::StatusOr<std::string> ReadWhole(const File& file) {
  if (file.size() > kMaxWholeFileBytes) {
    return InvalidArgument("{} is {}; the limit for such a file is {}", file.name(),
                           FormatSize(file.size()), FormatSize(kMaxWholeFileBytes));
  }
  std::string contents(file.size(), '\0');
  RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(contents))));
  return contents;
}

std::filesystem::path ExpandHome(std::string_view path) {
  if (!path.starts_with("~/")) return path;
  const char* home = std::getenv("HOME");
  // A system service has no HOME.
  if (const passwd* user = home == nullptr ? getpwuid(getuid()) : nullptr) home = user->pw_dir;
  return home == nullptr ? path : std::filesystem::path(home) / path.substr(2);
}

bool StaysInside(const std::string& path) {
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part == "." || part == "..") return false;
  }
  return std::ranges::none_of(path, absl::ascii_iscntrl);
}

}  // namespace plimsoll
