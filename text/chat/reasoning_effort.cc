#include "text/chat/reasoning_effort.h"

#include <algorithm>
#include <cstdlib>

#include "fmt/format.h"

namespace plimsoll {

std::vector<std::string_view> FindReasoningEfforts(std::string_view template_source) {
  const auto has = [&](std::string_view part) { return template_source.find(part) != part.npos; };
  if (!has("reasoning_effort")) return {};
  std::vector<std::string_view> quoted;
  for (const std::string_view effort : kReasoningEfforts) {
    if (has(fmt::format("'{}'", effort)) || has(fmt::format("\"{}\"", effort))) {
      quoted.push_back(effort);
    }
  }
  if (quoted.size() > 1) return quoted;
  // gpt-oss's template names only its default, and prints whatever it is given.
  return {"low", "medium", "high"};
}

std::string_view NearestEffort(std::string_view wanted,
                               const std::vector<std::string_view>& offered) {
  const auto distance = [wanted](std::string_view effort) {
    return std::abs(std::ranges::find(kReasoningEfforts, effort) -
                    std::ranges::find(kReasoningEfforts, wanted));
  };
  std::string_view nearest = offered.front();
  for (const std::string_view effort : offered) {
    // A little reasoning is never taken for none.
    const bool turns_it_off = nearest == "none" && wanted != "none";
    if (turns_it_off || distance(effort) <= distance(nearest)) nearest = effort;
  }
  return nearest;
}

}  // namespace plimsoll
