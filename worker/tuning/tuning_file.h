// What has been measured on one device, as it is kept between runs.
#ifndef PLIMSOLL_WORKER_TUNING_TUNING_FILE_H_
#define PLIMSOLL_WORKER_TUNING_TUNING_FILE_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "base/descriptor.h"
#include "kernels/measured_rates.h"
#include "kernels/product_thresholds.h"

namespace plimsoll {

struct Tuning {
  MeasuredRates rates;
  std::map<std::string, ProductThresholds> thresholds;  // By the shapes that were timed; no spaces.
  // Unless 0, the last measurement was disturbed or never ended, and is to be repeated after this
  // Unix time.
  int64_t retry_at = 0;
};

// A text file, which is locked while this is open. So workers that share a device measure it one at
// a time, and the later ones find the work done.
class TuningFile {
 public:
  // One that cannot be opened reads as empty.
  explicit TuningFile(const std::filesystem::path& path);

  // Leaves out what it cannot use.
  Tuning Read() const;
  absl::Status Write(const Tuning& tuning) const;

 private:
  const std::filesystem::path path_;
  const absl::StatusOr<Descriptor> lock_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_TUNING_TUNING_FILE_H_
