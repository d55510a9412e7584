#include "model/files/local_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <system_error>
#include <tuple>
#include <utility>

#include "base/descriptor.h"
#include "base/status.h"

namespace plimsoll {
namespace {

std::pair<time_t, long> TimeOf(const timespec& time) { return {time.tv_sec, time.tv_nsec}; }

// All that can move a file's change time while its bytes stay as they are.
using Entry = std::tuple<std::filesystem::path, nlink_t, mode_t, uid_t, gid_t>;

Entry EntryOf(const Descriptor& file, const struct stat& info) {
  std::error_code ignored;  // Without /proc, a renamed file counts as changed.
  return {std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), ignored),
          info.st_nlink, info.st_mode, info.st_uid, info.st_gid};
}

class LocalFile : public File {
 public:
  LocalFile(std::string name, Descriptor descriptor, const struct stat& info)
      : name_(std::move(name)),
        descriptor_(std::move(descriptor)),
        opened_(info),
        change_time_(info.st_ctim),
        entry_(EntryOf(descriptor_, info)) {}

  const std::string& name() const override { return name_; }
  int64_t size() const override { return opened_.st_size; }

  // A write moves the file's times before it changes a byte, so the check follows the read.
  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    absl::Status read = ReadAsItIs(offset, out);
    if (!WasWrittenTo()) return read;
    return FailedPrecondition(
        "{} was changed while in use, so it may hold parts of two models; start Plimsoll again to "
        "use it as it is now. To replace a model in use, write a new file and rename it",
        name_);
  }

  void WillRead(int64_t offset, int64_t bytes) const override {
    posix_fadvise(descriptor_.get(), offset, bytes, POSIX_FADV_WILLNEED);
  }

  std::string Stamp() const override {
    return fmt::format("{} {} {}.{} {}.{}", opened_.st_ino, opened_.st_size, opened_.st_mtim.tv_sec,
                       opened_.st_mtim.tv_nsec, opened_.st_ctim.tv_sec, opened_.st_ctim.tv_nsec);
  }

 private:
  absl::Status ReadAsItIs(int64_t offset, std::span<std::byte> out) const {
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

  // `cp -p` and rsync set the modification time back, but nothing can set the change time. That
  // also moves with a new name, link or owner, so it counts only if none of those explains it.
  bool WasWrittenTo() const {
    const std::lock_guard lock(mutex_);
    struct stat now {};
    if (was_written_to_ || fstat(descriptor_.get(), &now) != 0) return true;
    if (now.st_size != opened_.st_size || TimeOf(now.st_mtim) != TimeOf(opened_.st_mtim)) {
      was_written_to_ = true;
    } else if (TimeOf(now.st_ctim) != TimeOf(change_time_)) {
      Entry entry = EntryOf(descriptor_, now);
      was_written_to_ = entry == entry_;
      entry_ = std::move(entry);
      change_time_ = now.st_ctim;
    }
    return was_written_to_;
  }

  const std::string name_;
  const Descriptor descriptor_;
  const struct stat opened_;
  mutable std::mutex mutex_;
  mutable timespec change_time_;  // These two are as last seen.
  mutable Entry entry_;
  mutable bool was_written_to_ = false;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const File>> OpenLocalFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  ASSIGN_OR_RETURN(Descriptor descriptor, Descriptor::Open(path, O_RDONLY | O_NONBLOCK));
  struct stat info {};
  if (fstat(descriptor.get(), &info) != 0 || !S_ISREG(info.st_mode)) {
    return InvalidArgument("{} is not a regular file", path.native());
  }
  return std::make_shared<const LocalFile>(path.native(), std::move(descriptor), info);
}

absl::Status CheckStillInPlace(const File& file) {
  if (file.Stamp().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::shared_ptr<const File> again, OpenLocalFile(file.name()));
  if (again->Stamp() == file.Stamp()) return absl::OkStatus();
  return FailedPrecondition("{} changed while it was being opened; try again once it is complete",
                            file.name());
}

}  // namespace plimsoll
