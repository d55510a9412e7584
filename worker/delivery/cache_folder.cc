#include "worker/delivery/cache_folder.h"

#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <map>
#include <random>
#include <utility>

#include "base/log.h"
#include "base/size.h"
#include "model/folder.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;
using FileClock = fs::file_time_type::clock;

constexpr char kFormat[] = "weights-v1";
constexpr char kPartial[] = ".part";
constexpr std::chrono::days kLongestDisuse{30};
constexpr std::chrono::hours kLongestWrite{1};

fs::path DefaultCacheDir() {
  const char* base = std::getenv("XDG_CACHE_HOME");
  return (base != nullptr && *base != '\0' ? fs::path(base) : ExpandHome("~/.cache")) / "plimsoll";
}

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

int64_t BytesIn(const fs::path& folder) {
  int64_t total = 0;
  for (const fs::path& file : EntriesOf(folder)) {
    std::error_code error;
    const uintmax_t size = fs::file_size(file, error);
    if (!error) total += static_cast<int64_t>(size);
  }
  return total;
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

CacheFolder::CacheFolder(fs::path path, Descriptor lock)
    : path_(std::move(path)), lock_(std::move(lock)) {}

absl::StatusOr<CacheFolder> CacheFolder::Open(const std::string& cache_dir, uint64_t model_id) {
  const fs::path root = (cache_dir.empty() ? DefaultCacheDir() : fs::path(cache_dir)) / kFormat;
  const fs::path path = root / fmt::format("{:016x}", model_id);
  std::error_code error;
  fs::create_directories(path, error);
  if (error) return WithCure(FileError("create", path, error.value()));
  ASSIGN_OR_RETURN(Descriptor lock, Descriptor::Open(path, O_RDONLY | O_DIRECTORY));
  flock(lock.get(), LOCK_SH | LOCK_NB);  // Without it, the worst is that parcels are fetched twice.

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

absl::Status CacheFolder::MakeRoom(int64_t bytes) const {
  std::error_code error;
  const auto free_bytes = static_cast<int64_t>(fs::space(path_, error).available);
  if (error || free_bytes >= bytes) return absl::OkStatus();
  auto idle = IdleModels(path_.parent_path(), fs::file_time_type::max());
  std::erase_if(idle, [this](const auto& entry) { return entry.second.folder == path_; });
  int64_t lacking_bytes = bytes - free_bytes;
  auto kept = idle.begin();
  while (kept != idle.end() && lacking_bytes > 0) lacking_bytes -= BytesIn(kept++->second.folder);
  if (lacking_bytes > 0) {
    return WithCure(FailedPrecondition("its shard needs {} of disk space, but {} has {} free",
                                       FormatSize(bytes), path_.native(), FormatSize(free_bytes)));
  }
  std::for_each(idle.begin(), kept, [](const auto& entry) { Evict(entry.second, "to make room"); });
  return absl::OkStatus();
}

absl::Status CacheFolder::Write(const std::string& name, std::string_view bytes) const {
  std::error_code error;
  fs::create_directories(path_, error);
  const fs::path partial = path_ / fmt::format("{}.{:x}{}", name, std::random_device()(), kPartial);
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
