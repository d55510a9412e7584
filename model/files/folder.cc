#include "model/files/folder.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/size.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int64_t kMaxWholeFileBytes = 128 * kMiB;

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
