#ifndef PLIMSOLL_PLANNER_HARDWARE_OTHER_VENDORS_H_
#define PLIMSOLL_PLANNER_HARDWARE_OTHER_VENDORS_H_

#include <string_view>

#include "absl/status/status.h"

namespace plimsoll {

// NotFound if `typed` is the name of an AMD, Intel or Apple GPU. The message says what to do.
absl::Status CheckIsNvidia(std::string_view typed);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_HARDWARE_OTHER_VENDORS_H_
