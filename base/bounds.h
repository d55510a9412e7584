// Checks that numbers from a user or a peer are in range. NaN is in no range.
#ifndef PLIMSOLL_BASE_BOUNDS_H_
#define PLIMSOLL_BASE_BOUNDS_H_

#include <initializer_list>
#include <limits>
#include <optional>
#include <string>

#include "base/status.h"

namespace plimsoll {

// As the highest value: there is none, short of what the type holds.
inline constexpr int kUnbounded = std::numeric_limits<int>::max();

// "is 7, but must be from 0 to 5", or nothing if the value is in range.
template <typename T>
std::optional<std::string> OutOfBounds(T value, T lowest, T highest) {
  if (value >= lowest && value <= highest) return std::nullopt;
  if (highest == static_cast<T>(kUnbounded)) {
    return fmt::format("is {}, but must be at least {}", value, lowest);
  }
  return fmt::format("is {}, but must be from {} to {}", value, lowest, highest);
}

// A number in a peer's message, and its range. A double holds every integer that a message has.
struct Bounded {
  template <typename Value, typename Lowest, typename Highest>
  Bounded(const char* name, Value number, Lowest least, Highest most)
      : what(name),
        value(static_cast<double>(number)),
        lowest(static_cast<double>(least)),
        highest(static_cast<double>(most)) {}

  const char* what;  // "a rank"
  double value, lowest, highest;
};

// An Internal error about the first that is out of range.
inline absl::Status CheckBounds(std::initializer_list<Bounded> numbers) {
  for (const auto& [what, value, lowest, highest] : numbers) {
    if (const std::optional<std::string> problem = OutOfBounds(value, lowest, highest)) {
      return Internal("it was sent {} that {}", what, *problem);
    }
  }
  return absl::OkStatus();
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_BOUNDS_H_
