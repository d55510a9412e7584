#include "planner/hardware/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"

namespace plimsoll {

std::string Squeezed(std::string_view text) {
  std::string squeezed;
  for (const char c : text) {
    if (absl::ascii_isalnum(c)) squeezed += absl::ascii_tolower(c);
  }
  return squeezed;
}

int EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kLongest = 64;
  a = a.substr(0, kLongest);
  b = b.substr(0, kLongest);
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : a) {
    int diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int changed = diagonal + (c == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace plimsoll
