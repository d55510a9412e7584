#include "worker/tuning/tuner.h"

#include <algorithm>
#include <ctime>
#include <fstream>
#include <vector>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "worker/compute/first_run_check.h"
#include "worker/process/hang_timer.h"
#include "worker/process/watchdog.h"
#include "worker/tuning/device_timer.h"
#include "worker/tuning/measure_rates.h"
#include "worker/tuning/tier_timing.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kTimeForCpu = absl::Seconds(5);
// From when a GPU's tiers have been checked. With that and a last round they come to under 20 s.
constexpr absl::Duration kTimeForTiers = absl::Seconds(10);
constexpr absl::Duration kTimeForGpu = absl::Seconds(14);
constexpr absl::Duration kRetryPause = absl::Minutes(10);
// Less than the pause, so that the process which follows a hang does not try again.
constexpr absl::Duration kLongestTuning = absl::Minutes(5);
// A CPU's threads that ran for less of the time were sharing their cores.
constexpr double kLeastBusyShare = 0.8;

// Hosts that share a cache may have different processors.
std::string StampOfCpu(const DeviceInfo& cpu) {
  std::string identity = cpu.name;
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line) && !line.empty();) {
    if (line.starts_with("model") || line.starts_with("cpu family") ||
        line.starts_with("CPU part")) {
      identity += line;
    }
  }
  return fmt::format("cpu-{:x}-{}-threads-{}", std::hash<std::string>()(identity), cpu.threads,
                     Version());
}

int64_t UnixSecondsIn(absl::Duration delay) { return absl::ToUnixSeconds(absl::Now() + delay); }

// A time too far ahead was written by a clock that was wrong.
bool IsTooSoonToRetry(const Tuning& tuning) {
  return UnixSecondsIn({}) < tuning.retry_at && tuning.retry_at <= UnixSecondsIn(kRetryPause);
}

// The types of the shard's matrices that have no rate yet.
std::vector<TensorType> UnmeasuredTypes(const ShardLayout& layout, const MeasuredRates& rates) {
  std::vector<TensorType> types;
  for (const WeightSlice& weight : layout.weights) {
    const TensorType type = weight.tensor->type;
    if (weight.form == WeightForm::kMatrix && !rates.products.contains(type) &&
        std::ranges::count(types, type) == 0) {
      types.push_back(type);
    }
  }
  return types;
}

std::string KeyOfShapes(const std::vector<TimedShape>& shapes, int step_tokens) {
  std::string key = std::to_string(step_tokens);
  for (const TimedShape& shape : shapes) {
    key += fmt::format(",{}:{}x{}", InfoOf(shape.type).name, shape.rows, shape.columns);
  }
  return key;
}

}  // namespace

Tuner::Tuner(const DeviceSpec& device, Backend& backend, const std::filesystem::path& cache_dir)
    : device_(device),
      backend_(backend),
      cache_dir_(cache_dir),
      path_(
          cache_dir / "tuning" /
          ((device.kind == DeviceKind::kCpu ? StampOfCpu : StampOfCard)(backend.info()) + ".txt")) {
  if (backend.thresholds() != nullptr) usual_ = *backend.thresholds();
  if (!device.tunes) return;
  if (device.kind == DeviceKind::kCpu) {
    MeasureCpu();
  } else {
    tuning_ = TuningFile(path_).Read();
  }
}

void Tuner::MeasureCpu() {
  const TuningFile file(path_);
  tuning_ = file.Read();
  if (!rates().empty() && (tuning_.retry_at == 0 || IsTooSoonToRetry(tuning_))) return;

  LogInfo("measuring the speed of this {}, once; --no-tune skips that", backend_.info().name);
  std::vector<TensorType> types = {TensorType::kQ4_K};  // The first sets the size of the rest.
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type != types.front()) types.push_back(info.type);
  }
  const absl::Time start = MonotonicNow();
  const std::clock_t used_before = std::clock();
  const absl::StatusOr<int64_t> spare_bytes = SpareBytes();
  const absl::StatusOr<MeasuredRates> measured =
      spare_bytes.ok() ? MeasureRates(backend_, types, *spare_bytes, start + kTimeForCpu)
                       : spare_bytes.status();
  if (!measured.ok()) {
    return LogInfo("its speed was not measured: {}", Message(measured.status()));
  }
  const double busy_share = static_cast<double>(std::clock() - used_before) / CLOCKS_PER_SEC /
                            absl::ToDoubleSeconds(MonotonicNow() - start) / backend_.info().threads;
  // With less memory, a large cache may have held the weights.
  const bool was_disturbed =
      busy_share < kLeastBusyShare || *spare_bytes < DeviceTimer::kMostWeightBytes / 2;
  if (was_disturbed)
    LogInfo("the host was busy or short of memory, so a later start measures again");
  tuning_ = {.rates = *measured, .retry_at = was_disturbed ? UnixSecondsIn(kRetryPause) : 0};
  Remember(file);
}

absl::Status Tuner::Prepare(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  if (backend_.thresholds() == nullptr) return absl::OkStatus();
  *backend_.thresholds() = usual_;
  RETURN_IF_ERROR(ProveKernels(model, shard, limits, backend_, cache_dir_));
  if (!device_.tunes) return absl::OkStatus();
  const absl::Status tuned = TuneGpu(model, shard, limits);
  if (tuned.ok() || !backend_.Synchronize().ok()) return tuned;
  // A card that works with its usual tiers serves with those.
  LogInfo("it was not tuned: {}", Message(tuned));
  *backend_.thresholds() = usual_;
  return ProveKernels(model, shard, limits, backend_, cache_dir_);
}

absl::Status Tuner::TuneGpu(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  // The check's verdicts are for one choice of tiers.
  const auto use = [&](const ProductThresholds& thresholds) {
    *backend_.thresholds() = thresholds;
    if (thresholds == usual_) return absl::OkStatus();
    return ProveKernels(model, shard, limits, backend_, cache_dir_,
                        fmt::format(", with tiers to {}, {} and {}", thresholds.most_matvec_tokens,
                                    thresholds.most_int8_tokens, thresholds.most_f16_tokens));
  };
  const ShardLayout layout = LayOutShard(model, shard, limits);
  const std::vector<TimedShape> shapes = ShapesToTime(model, layout);
  const std::string key = KeyOfShapes(shapes, limits.step_tokens);
  const TuningFile file(path_);
  if (Tuning kept = file.Read(); !kept.rates.empty() || kept.retry_at != 0)
    tuning_ = std::move(kept);
  const bool lacks_tiers = !shapes.empty() && !tuning_.thresholds.contains(key);
  const std::vector<TensorType> types = UnmeasuredTypes(layout, rates());
  if ((!lacks_tiers && types.empty()) || IsTooSoonToRetry(tuning_)) {
    return use(tuning_.thresholds.contains(key) ? tuning_.thresholds[key] : usual_);
  }

  // If this ends the process, the next one serves untuned.
  tuning_.retry_at = UnixSecondsIn(kRetryPause);
  file.Write(tuning_).IgnoreError();
  const HangTimer hang_timer(kLongestTuning, [] { ExitForRestart("timing the card hung"); });
  const absl::Time start = MonotonicNow();
  for (const ProductThresholds& forced : kForcedTiers) {
    if (lacks_tiers) RETURN_IF_ERROR(use(forced));
  }
  const absl::Time checked = MonotonicNow();
  ASSIGN_OR_RETURN(const int64_t spare_bytes, SpareBytes());
  if (lacks_tiers) {
    ASSIGN_OR_RETURN(const auto timings, TimeTiers(backend_, shapes, layout.workspace_shape,
                                                   spare_bytes, checked + kTimeForTiers));
    tuning_.thresholds[key] = BestThresholds(timings, usual_);
  }
  RETURN_IF_ERROR(use(shapes.empty() ? usual_ : tuning_.thresholds[key]));
  if (!types.empty()) {
    ASSIGN_OR_RETURN(MeasuredRates measured,
                     MeasureRates(backend_, types, spare_bytes, checked + kTimeForGpu));
    measured.products.merge(tuning_.rates.products);
    tuning_.rates = std::move(measured);
  }
  tuning_.retry_at = 0;
  Remember(file);
  LogInfo("tuned itself for this model in {:.1f} s; --no-tune skips that",
          absl::ToDoubleSeconds(MonotonicNow() - start));
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Tuner::SpareBytes() const {
  ASSIGN_OR_RETURN(const MemoryInfo memory, backend_.Memory());
  const int64_t limit = device_.memory_limit_bytes;
  const int64_t bytes = limit > 0 ? std::min(limit, memory.free_bytes) : memory.free_bytes;
  // The other half is for activations, and for other programs.
  if (bytes >= 64 * kMiB) return std::min(DeviceTimer::kMostWeightBytes, bytes / 2);
  return ResourceExhausted("that takes 64 MiB, and it may use {} MiB", bytes / kMiB);
}

void Tuner::Remember(const TuningFile& file) const {
  const absl::Status written = file.Write(tuning_);
  if (written.ok()) return;
  LogWarning(
      "every start will measure this device again: {}; give it another --cache-dir or "
      "XDG_CACHE_HOME, or pass --no-tune",
      Message(written));
}

}  // namespace plimsoll
