#ifndef PLIMSOLL_WORKER_TUNING_TUNER_H_
#define PLIMSOLL_WORKER_TUNING_TUNER_H_

#include <filesystem>

#include "absl/status/status.h"
#include "model/spec.h"
#include "shard/shard.h"
#include "worker/process/device.h"
#include "worker/tuning/tuning_file.h"

namespace plimsoll {

// Measures a device once for each build and driver, and remembers the result under `cache_dir`.
// Unless DeviceSpec::tunes, it neither measures nor reads what was measured.
//
// A CPU is measured for every type when the tuner is made, so even its first plan has rates. A GPU
// is measured when it loads a shard, after that shard's kernels have been checked.
class Tuner {
 public:
  // The back end must outlive it, and have no workspace when it is made or prepared.
  Tuner(const DeviceSpec& device, Backend& backend, const std::filesystem::path& cache_dir);

  const MeasuredRates& rates() const { return tuning_.rates; }

  // On a GPU: checks the shard's kernels, as ProveKernels does, and sets the back end's thresholds.
  absl::Status Prepare(const ModelSpec& model, const Shard& shard, const Limits& limits);

 private:
  void MeasureCpu();
  absl::Status TuneGpu(const ModelSpec& model, const Shard& shard, const Limits& limits);
  // For made-up weights.
  absl::StatusOr<int64_t> SpareBytes() const;
  void Remember(const TuningFile& file) const;

  const DeviceSpec device_;
  Backend& backend_;
  const std::filesystem::path cache_dir_;
  const std::filesystem::path path_;
  ProductThresholds usual_;  // The back end's own.
  Tuning tuning_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_TUNING_TUNER_H_
