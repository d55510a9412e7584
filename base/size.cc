#include "base/size.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/folded.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
constexpr int kNumUnits = std::size(kUnits);
// Far above any machine, and low enough that sums of sizes cannot overflow.
constexpr double kLargestBytes = 0x1p50;

}  // namespace

absl::StatusOr<int64_t> ParseSize(std::string_view text) {
  const std::string typed = Folded(text);
  const size_t number_end = std::min(typed.find_first_not_of("0123456789."), typed.size());
  const std::string unit(absl::StripAsciiWhitespace(typed.substr(number_end)));
  double number = 0;
  if (absl::SimpleAtod(typed.substr(0, number_end), &number)) {
    if (unit.empty() && number == 0) return 0;
    for (int power = 0; power < kNumUnits; ++power) {
      const std::string letter(1, absl::ascii_tolower(kUnits[power][0]));
      const bool spelled_out =
          power > 0 && (unit == letter + "b" || unit == letter + "i" || unit == letter + "ib");
      if (unit != letter && !spelled_out) continue;
      const double bytes = std::ldexp(number, 10 * power);
      if (bytes > kLargestBytes) return InvalidArgument("'{}' is over the limit of 1024 TiB", text);
      return std::llround(bytes);
    }
  }
  return InvalidArgument("'{}' is not a size; write a number and a unit, such as 24GiB or 512MiB",
                         text);
}

std::string FormatSize(int64_t bytes) {
  double value = static_cast<double>(bytes);
  int power = 0;
  for (; std::abs(value) >= 1024 && power + 1 < kNumUnits; ++power) value /= 1024;
  return fmt::format("{:.{}f} {}", value, power == 0 ? 0 : 1, kUnits[power]);
}

}  // namespace plimsoll
