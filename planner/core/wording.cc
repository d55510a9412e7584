#include "planner/core/wording.h"

#include <cmath>

#include "fmt/core.h"

namespace plimsoll {

std::string WithCommas(int64_t number) {
  if (number < 1000) return std::to_string(number);
  return fmt::format("{},{:03}", WithCommas(number / 1000), number % 1000);
}

std::string Counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", WithCommas(count), noun, count == 1 ? "" : "s");
}

std::string FormatRate(double rate) {
  if (rate >= 100) return WithCommas(std::llround(rate));
  return fmt::format("{:.{}f}", rate, rate < 1 ? 2 : 1);
}

}  // namespace plimsoll
