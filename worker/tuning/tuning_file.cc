#include "worker/tuning/tuning_file.h"

#include <sys/file.h>

#include <fstream>
#include <sstream>

#include "absl/time/clock.h"
#include "base/clock.h"

namespace plimsoll {
namespace {

// Longer than another worker's measuring should take.
constexpr absl::Duration kLongestLockWait = absl::Seconds(40);

absl::StatusOr<Descriptor> OpenLocked(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  ASSIGN_OR_RETURN(Descriptor file, Descriptor::Open(path, O_RDWR | O_CREAT));
  const absl::Time deadline = MonotonicNow() + kLongestLockWait;
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         MonotonicNow() < deadline) {
    absl::SleepFor(absl::Milliseconds(50));
  }
  return file;
}

void ReadTuningLine(const std::string& line, Tuning& tuning) {
  std::istringstream words(line);
  std::string name, shapes;
  words >> name;
  const auto read_rate = [&](Rate& rate) {
    words >> rate.bytes_per_second >> rate.operations_per_second;
  };
  if (name == "retry") words >> tuning.retry_at;
  if (name == "layer") words >> tuning.rates.layer_seconds;
  if (name == "value") words >> tuning.rates.value_seconds;
  if (name == "attention") read_rate(tuning.rates.attention);
  if (const std::optional<TensorType> type = TypeOfRate(name))
    read_rate(tuning.rates.products[*type]);
  if (ProductThresholds most; name == "tiers" && words >> shapes >> most.most_matvec_tokens >>
                                                     most.most_int8_tokens >>
                                                     most.most_f16_tokens) {
    tuning.thresholds[shapes] = most;
  }
}

}  // namespace

TuningFile::TuningFile(const std::filesystem::path& path) : path_(path), lock_(OpenLocked(path)) {}

Tuning TuningFile::Read() const {
  Tuning tuning;
  std::ifstream file(path_);
  // A last line with no end was cut short.
  for (std::string line; std::getline(file, line) && !file.eof();) ReadTuningLine(line, tuning);
  if (!tuning.rates.IsUsable()) tuning.rates = {};
  return tuning;
}

absl::Status TuningFile::Write(const Tuning& tuning) const {
  RETURN_IF_ERROR(lock_.status());
  std::string text = fmt::format("retry {}\n", tuning.retry_at);
  const auto add_rate = [&](std::string_view name, const Rate& rate) {
    text += fmt::format("{} {} {}\n", name, rate.bytes_per_second, rate.operations_per_second);
  };
  for (const auto& [shapes, most] : tuning.thresholds) {
    text += fmt::format("tiers {} {} {} {}\n", shapes, most.most_matvec_tokens,
                        most.most_int8_tokens, most.most_f16_tokens);
  }
  for (const auto& [type, rate] : tuning.rates.products) add_rate(InfoOf(type).name, rate);
  text +=
      fmt::format("layer {}\nvalue {}\n", tuning.rates.layer_seconds, tuning.rates.value_seconds);
  add_rate("attention", tuning.rates.attention);  // Last, since no rates are used without it.
  if (std::ofstream(path_) << text << std::flush) return absl::OkStatus();
  return FileError("write", path_, errno);
}

}  // namespace plimsoll
