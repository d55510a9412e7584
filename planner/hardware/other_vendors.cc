#include "planner/hardware/other_vendors.h"

#include <fnmatch.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "planner/hardware/spelling.h"

namespace plimsoll {
namespace {

struct Vendor {
  const char* name;
  const char* patterns;  // Shell patterns for a squeezed name, with spaces between them.
};

// The first that matches decides, because Tesla M4 and RTX A400 look like Apple's and Intel's.
constexpr Vendor kVendors[] = {
    {nullptr, "*nvidia* *geforce* *tesla* *quadro* *rtx* *gtx*"},
    {"AMD",
     "*amd* *radeon* *instinct* *ryzen* *strix*halo* *vega* *firepro* gfx[0-9]* rx[0-9]* "
     "mi[0-9][0-9]* [5-9][0-9][0-9]0xt* [5-9][0-9][0-9]0gre* [wr][5-9][0-9]00* prow[5-9]* "
     "aimax* 80[56]0s [678][89]0m v620*"},
    {"Intel",
     "*intel* arc* *gaudi* *iris* *battlemage* a3[18]0 a580 a7[57]0* b5[78]0* b[56]0 b[56]0[12]* "
     "prob[5-7]0* max1[15][05]0* flex1[47]0*"},
    {"Apple", "*apple* mac* imac* *metal* m[1-5] m[1-5][pmua]* m[1-5][1-9]*g m[1-5][1-9]*gb"},
};

}  // namespace

absl::Status CheckIsNvidia(std::string_view typed) {
  std::string squeezed = Squeezed(typed);
  // A count, as in 2x7900xtx.
  const size_t digits = squeezed.find_first_not_of("0123456789");
  if (digits > 0 && digits <= 3 && squeezed[digits] == 'x') squeezed.erase(0, digits + 1);
  for (const Vendor& vendor : kVendors) {
    const std::vector<std::string> patterns = absl::StrSplit(vendor.patterns, ' ');
    const auto matches = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), squeezed.c_str(), 0) == 0;
    };
    if (std::ranges::none_of(patterns, matches)) continue;
    if (vendor.name == nullptr) break;
    return NotFound(
        "'{}' is an {} GPU, and only NVIDIA cards run Plimsoll. A Linux host without one "
        "can use its CPU: --devices cpu, or 'cpus' in a cluster file",
        typed, vendor.name);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
