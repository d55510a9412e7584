#include "text/constraint/number_range.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string_view>
#include <vector>

#include "fmt/format.h"

namespace plimsoll {
namespace {

constexpr int kWholeDigits = 19;
constexpr int kFractionDigits = 15;

// A number times 10 to the power of the places that it may have after the point.
using Scaled = __int128;

Scaled PowerOfTen(int exponent) { return exponent == 0 ? 1 : 10 * PowerOfTen(exponent - 1); }

// Rounds towards zero or away from it. A fraction counts as its shortest spelling, so that a bound
// of 0.1 allows 0.1.
Scaled ScaledSize(long double size, int places, bool rounds_up) {
  if (size >= 1e19L) return PowerOfTen(kWholeDigits + places);
  const Scaled whole = static_cast<Scaled>(size) * PowerOfTen(places);
  if (size == std::floor(size)) return whole;
  std::array<char, 400> text;
  const char* end =
      std::to_chars(text.begin(), text.end(), static_cast<double>(size), std::chars_format::fixed)
          .ptr;
  std::string_view digits(text.data(), end);
  digits.remove_prefix(std::min(digits.find('.'), digits.size() - 1) + 1);
  Scaled fraction = 0;
  for (int i = 0; i < places; ++i) {
    fraction = 10 * fraction + (i < std::ssize(digits) ? digits[i] - '0' : 0);
  }
  return whole + fraction + (rounds_up && std::ssize(digits) > places ? 1 : 0);
}

Scaled ScaledBound(long double bound, int places, bool is_lowest) {
  return bound < 0 ? -ScaledSize(-bound, places, !is_lowest) : ScaledSize(bound, places, is_lowest);
}

// Any `whole` digits, and then up to `places` after a point.
std::string AnyDigits(std::string_view whole, int places) {
  return fmt::format(R"(\d{{{}}})", whole) +
         (places == 0 ? "" : fmt::format(R"((\.\d{{1,{}}})?)", places));
}

// The digit strings from `low` to `high`, which are equally long. `whole` of their digits come
// before the point; it is negative once the point has been passed. Zeros at the end of a fraction
// may be left out.
std::string DigitsBetween(std::string_view low, std::string_view high, int whole) {
  if (low.empty()) return "";
  const int size = static_cast<int>(low.size());
  const bool is_lowest = low.find_first_not_of('0') == std::string::npos;
  if (is_lowest && high.find_first_not_of('9') == std::string::npos) {
    if (whole < 0) return fmt::format(R"(\d{{0,{}}})", size);
    return whole == 0 ? fmt::format(R"((\.\d{{1,{}}})?)", size)
                      : AnyDigits(std::to_string(whole), size - whole);
  }
  const std::string zeros(size - 1, '0');
  const std::string nines(size - 1, '9');
  std::vector<std::string> ways;
  if (low[0] == high[0]) {
    ways.push_back(low[0] + DigitsBetween(low.substr(1), high.substr(1), whole - 1));
  } else {
    ways.push_back(low[0] + DigitsBetween(low.substr(1), nines, whole - 1));
    ways.push_back(high[0] + DigitsBetween(zeros, high.substr(1), whole - 1));
    if (high[0] - low[0] > 1) {
      ways.push_back(fmt::format("[{:c}-{:c}]{}", low[0] + 1, high[0] - 1,
                                 DigitsBetween(zeros, nines, whole - 1)));
    }
  }
  return fmt::format("({}({})){}", whole == 0 ? R"(\.)" : "", fmt::join(ways, "|"),
                     whole <= 0 && is_lowest ? "?" : "");
}

// 0 <= low <= high
std::string SizesBetween(Scaled low, Scaled high, int places) {
  const auto digits_of = [places](Scaled value) {
    return fmt::format("{:0{}}", value, places + 1);
  };
  const std::string first = digits_of(low);
  const std::string last = digits_of(high);
  const int fewest = static_cast<int>(first.size()) - places;
  const int most = static_cast<int>(last.size()) - places;
  if (fewest == most) return DigitsBetween(first, last, most);
  std::vector<std::string> ways = {
      DigitsBetween(first, std::string(first.size(), '9'), fewest),
      DigitsBetween("1" + std::string(last.size() - 1, '0'), last, most)};
  if (most - fewest > 1) {
    ways.push_back("[1-9]" + AnyDigits(fmt::format("{},{}", fewest, most - 2), places));
  }
  return fmt::format("({})", fmt::join(ways, "|"));
}

}  // namespace

std::optional<std::string> NumberRegex(const NumberRange& range) {
  const int places = range.is_integer ? 0 : kFractionDigits;
  if (!range.lowest && !range.highest) {
    const std::string whole = fmt::format(R"(-?(0|[1-9]\d{{0,{}}}))", kWholeDigits - 1);
    if (range.is_integer) return whole;
    return fmt::format(R"({}(\.\d{{1,{}}})?([eE][+\-]?\d{{1,2}})?)", whole, places);
  }
  const Scaled limit = PowerOfTen(kWholeDigits + places) - 1;
  const Scaled low =
      range.lowest ? std::max(ScaledBound(*range.lowest, places, true), -limit) : -limit;
  const Scaled high =
      range.highest ? std::min(ScaledBound(*range.highest, places, false), limit) : limit;
  if (low > high) return std::nullopt;
  std::vector<std::string> ways;
  if (low < 0) ways.push_back("-" + SizesBetween(std::max<Scaled>(-high, 1), -low, places));
  if (high >= 0) ways.push_back(SizesBetween(std::max<Scaled>(low, 0), high, places));
  return fmt::format("{}", fmt::join(ways, "|"));
}

}  // namespace plimsoll
