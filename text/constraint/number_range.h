#ifndef PLIMSOLL_TEXT_CONSTRAINT_NUMBER_RANGE_H_
#define PLIMSOLL_TEXT_CONSTRAINT_NUMBER_RANGE_H_

#include <optional>
#include <string>

namespace plimsoll {

// Both ends are included. A long double holds any 64-bit integer, and any double.
struct NumberRange {
  bool Holds(long double value) const {
    return (!lowest || value >= *lowest) && (!highest || value <= *highest);
  }

  bool is_integer = false;
  std::optional<long double> lowest;
  std::optional<long double> highest;
};

// A regex for the range's numbers as JSON writes them, with at most 19 digits before the point and
// 15 after it. They have an exponent only if there is no bound. Absent if there is no such number.
std::optional<std::string> NumberRegex(const NumberRange& range);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_NUMBER_RANGE_H_
