// Matching the names that people type.
#ifndef PLIMSOLL_PLANNER_HARDWARE_SPELLING_H_
#define PLIMSOLL_PLANNER_HARDWARE_SPELLING_H_

#include <string>
#include <string_view>

namespace plimsoll {

// The ASCII letters, in lower case, and the digits: "PCIe-4 x16" gives "pcie4x16".
std::string Squeezed(std::string_view text);

// How many characters must be added, removed or changed. Only the first 64 of each count.
int EditDistance(std::string_view a, std::string_view b);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_HARDWARE_SPELLING_H_
