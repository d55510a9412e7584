#include "worker/delivery/cache_folder.h"

#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <random>
#include <utility>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "model/files/folder.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;
using FileClock = fs::file_time_type::clock;

constexpr char kFormat[] = "weights-v1";
constexpr char kPartial[] = ".part";
constexpr char kClaim[] = ".claim";
constexpr absl::Duration kLongestTurn = absl::Seconds(30);
constexpr std::chrono::days kLongestDisuse{30};
constexpr std::chrono::hours kLongestWrite{1};

absl::Status WithCure(const absl::Status& status) {
  return {status.code(),
          Message(status) + "; name another folder with --cache-dir or XDG_CACHE_HOME"};
}

std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  return entries;
}

int64_t SizeOrZero(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  return error ? 0 : static_cast<int64_t>(size);
}

int64_t BytesIn(const fs::path& folder) {
  int64_t total = 0;
  for (const fs::path& file : EntriesOf(folder)) total += SizeOrZero(file);
  return total;
}

std::string UniqueName(const char* extension) {
  return fmt::format("new{:08x}{}", std::random_device()(), extension);
}

struct IdleModel {
  fs::path folder;
  Descriptor lock;
};

// The models last used before `time` that no process has open, by that use.
std::multimap<fs::file_time_type, IdleModel> IdleModels(const fs::path& root,
                                                        fs::file_time_type time) {
  std::multimap<fs::file_time_type, IdleModel> idle;
  for (const fs::path& folder : EntriesOf(root)) {
    std::error_code error;
    const fs::file_time_type used = fs::last_write_time(folder, error);
    if (error || used >= time) continue;
    absl::StatusOr<Descriptor> lock = Descriptor::Open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (lock.ok() && flock(lock->get(), LOCK_EX | LOCK_NB) == 0) {
      idle.emplace(used, IdleModel{folder, *std::move(lock)});
    }
  }
  return idle;
}

void Evict(const IdleModel& model, std::string_view reason) {
  LogInfo("removing {} from the cache, {}", model.folder.native(), reason);
  std::error_code ignored;
  fs::remove_all(model.folder, ignored);
}

}  // namespace

bool DiskReservation::Release(int64_t bytes) {
  bytes_ = std::max<int64_t>(bytes_ - bytes, 0);
  return ftruncate(file_.get(), bytes_) == 0;
}

fs::path CacheDirOrDefault(const std::string& cache_dir) {
  if (!cache_dir.empty()) return cache_dir;
  const char* base = std::getenv("XDG_CACHE_HOME");
  return (base != nullptr && *base != '\0' ? fs::path(base) : ExpandHome("~/.cache")) / "plimsoll";
}

CacheFolder::CacheFolder(fs::path path, Descriptor lock)
    : path_(std::move(path)), lock_(std::move(lock)) {}

absl::StatusOr<CacheFolder> CacheFolder::Open(const std::string& cache_dir, uint64_t model_id) {
  const fs::path root = CacheDirOrDefault(cache_dir) / kFormat;
  const fs::path path = root / fmt::format("{:016x}", model_id);
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return WithCure(FileError("create", path, error.value()));
  ASSIGN_OR_RETURN(Descriptor lock, Descriptor::Open(path, O_RDONLY | O_DIRECTORY));
  flock(lock.get(), LOCK_SH | LOCK_NB);  // Without it, the worst is that chunks are fetched twice.

  const fs::file_time_type now = FileClock::now();
  fs::last_write_time(path, now, error);
  for (const auto& [used, model] : IdleModels(root, now - kLongestDisuse)) {
    Evict(model, "unused for a month");
  }
  for (const fs::path& file : EntriesOf(path)) {
    if (file.extension() == kPartial && fs::last_write_time(file, error) < now - kLongestWrite) {
      fs::remove(file, error);
    }
  }
  return CacheFolder(path, std::move(lock));
}

std::vector<std::string> CacheFolder::List() const {
  std::vector<std::string> names;
  for (const fs::path& file : EntriesOf(path_)) names.push_back(file.filename());
  return names;
}

absl::StatusOr<Descriptor> CacheFolder::TakeTurn() const {
  std::error_code error;
  fs::create_directories(path_, error);
  ASSIGN_OR_RETURN(Descriptor root, Descriptor::Open(path_.parent_path(), O_RDONLY | O_DIRECTORY));
  // Going on without it, past a frozen process, risks only a later and less clear error.
  const absl::Time deadline = MonotonicNow() + kLongestTurn;
  while (flock(root.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         MonotonicNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  return root;
}

absl::StatusOr<Descriptor> CacheFolder::Claim(std::string_view lines) const {
  for (const fs::path& file : EntriesOf(path_)) {
    if (file.extension() != kClaim) continue;
    const absl::StatusOr<Descriptor> other = Descriptor::Open(file, O_RDWR);
    if (other.ok() && flock(other->get(), LOCK_EX | LOCK_NB) == 0) unlink(file.c_str());
  }
  const std::string name = UniqueName(kClaim);
  RETURN_IF_ERROR(Write(name, lines));
  ASSIGN_OR_RETURN(Descriptor claim, Descriptor::Open(path_ / name, O_RDONLY));
  flock(claim.get(), LOCK_SH | LOCK_NB);
  return claim;
}

// This turn's Claim has removed the others.
std::string CacheFolder::LiveClaims() const {
  std::string lines;
  for (const fs::path& path : EntriesOf(path_)) {
    if (path.extension() != kClaim) continue;
    if (const auto file = OpenLocalFile(path); file.ok()) lines += ReadWhole(**file).value_or("");
  }
  return lines;
}

absl::StatusOr<DiskReservation> CacheFolder::Reserve(int64_t bytes, const SpareFiles& spare) const {
  RETURN_IF_ERROR(MakeRoom(bytes, spare));
  const fs::path path = path_ / UniqueName(kPartial);
  absl::StatusOr<Descriptor> file = Descriptor::Open(path, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return WithCure(file.status());
  unlink(path.c_str());
  // Where the file system cannot, the check above has to do.
  const bool is_reserved = fallocate(file->get(), /*mode=*/0, /*offset=*/0, bytes) == 0;
  return DiskReservation(*std::move(file), is_reserved ? bytes : 0);
}

absl::Status CacheFolder::MakeRoom(int64_t bytes, const SpareFiles& spare) const {
  std::error_code error;
  const auto free_bytes = static_cast<int64_t>(fs::space(path_, error).available);
  if (error || free_bytes >= bytes) return absl::OkStatus();
  auto idle = IdleModels(path_.parent_path(), fs::file_time_type::max());
  std::erase_if(idle, [this](const auto& entry) { return entry.second.folder == path_; });
  int64_t lacking_bytes = bytes - free_bytes;
  auto kept = idle.begin();
  while (kept != idle.end() && lacking_bytes > 0) lacking_bytes -= BytesIn(kept++->second.folder);
  const std::vector<std::string> names = lacking_bytes > 0 ? spare() : std::vector<std::string>();
  size_t removed = 0;
  while (removed < names.size() && lacking_bytes > 0)
    lacking_bytes -= SizeOrZero(path_ / names[removed++]);
  if (lacking_bytes > 0) {
    return WithCure(FailedPrecondition("its shard needs {} of disk space, but {} has {} free",
                                       FormatSize(bytes), path_.native(), FormatSize(free_bytes)));
  }
  std::for_each(idle.begin(), kept, [](const auto& entry) { Evict(entry.second, "to make room"); });
  if (removed > 0)
    LogInfo("removing {} parts of other shards from the cache, to make room", removed);
  for (size_t i = 0; i < removed; ++i) fs::remove(path_ / names[i], error);
  return absl::OkStatus();
}

absl::Status CacheFolder::Write(const std::string& name, std::string_view bytes) const {
  std::error_code error;
  fs::create_directories(path_, error);
  const fs::path partial = path_ / UniqueName(kPartial);
  const absl::StatusOr<Descriptor> file = Descriptor::Open(partial, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return WithCure(file.status());
  ssize_t count = 0;
  while (!bytes.empty() && (count = write(file->get(), bytes.data(), bytes.size())) > 0) {
    bytes.remove_prefix(count);
  }
  if (bytes.empty() && rename(partial.c_str(), (path_ / name).c_str()) == 0)
    return absl::OkStatus();
  const absl::Status failure = FileError("write to", path_, errno);
  fs::remove(partial, error);
  return WithCure(absl::FailedPreconditionError(failure.message()));
}

}  // namespace plimsoll
