// Phrases that explanations and reports share.
#ifndef PLIMSOLL_PLANNER_CORE_WORDING_H_
#define PLIMSOLL_PLANNER_CORE_WORDING_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace plimsoll {

// "131,072"
std::string WithCommas(int64_t number);

// "1 device", "2,048 tokens"
std::string Counted(int64_t count, std::string_view noun);

// "0.34", "17.2", "4,030"
std::string FormatRate(double rate);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_CORE_WORDING_H_
