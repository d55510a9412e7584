#include "cli/host/keys_watcher.h"

#include <filesystem>
#include <optional>
#include <utility>

#include "base/log.h"
#include "base/sleep.h"
#include "base/status.h"

namespace plimsoll {
namespace {

// The file is read by its name, so it does not matter how it was replaced: Kubernetes, for one,
// changes a link two folders above it.
constexpr absl::Duration kKeysPollPeriod = absl::Milliseconds(500);

absl::StatusOr<std::string> ReadKeysIfFile(const std::string& path) {
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) return ReadKeysFile(path);
  return NotFound("{} is gone, or is no longer a file", path);
}

void FollowKeysFile(const std::stop_token& stop, const KeySources& sources, const ApiKeys& keys) {
  absl::StatusOr<std::string> seen = ReadKeysIfFile(sources.keys_file);
  // Absent at first, since the file may have changed while the model was being opened.
  std::optional<absl::StatusOr<std::string>> applied;
  while (SleepUnlessStopped(stop, kKeysPollPeriod)) {
    const absl::StatusOr<std::string> before =
        std::exchange(seen, ReadKeysIfFile(sources.keys_file));
    // A file that is still changing may be half written.
    if (seen != before || (applied && seen == *applied)) continue;
    const absl::StatusOr<std::vector<NamedKey>> parsed =
        seen.ok() ? ParseKeys(*seen, sources) : seen.status();
    if (parsed.ok()) {
      keys.Replace(*parsed);
      if (applied) LogInfo("read {} again; API keys: {}", sources.keys_file, parsed->size());
    } else {
      LogWarning("the API keys stay as they were: {}", Message(parsed.status()));
    }
    applied.emplace(seen);
  }
}

}  // namespace

std::jthread WatchKeysFile(KeySources sources, ApiKeys keys) {
  std::error_code error;
  if (sources.keys_file.empty() || std::filesystem::is_fifo(sources.keys_file, error)) return {};
  return std::jthread(FollowKeysFile, std::move(sources), std::move(keys));
}

}  // namespace plimsoll
