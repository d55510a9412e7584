#include "planner/search/long_steps.h"

#include <algorithm>

#include "planner/cost/speed.h"

namespace plimsoll {
namespace {

constexpr int kLongStepTokens[] = {2048, 1024};
constexpr double kLongestStepSeconds = 0.25;

}  // namespace

std::vector<Limits> LongerSteps(const ModelSpec& model, const Cluster& cluster,
                                const Solution& solution) {
  const Split& split = solution.split;
  std::vector<Limits> choices;
  if (split.size() > 1 || cluster.devices[split[0].devices[0]].kind != DeviceKind::kCuda) return {};
  for (const int tokens : kLongStepTokens) {
    Limits limits = solution.limits;
    if (tokens > limits.kv_pages * kPageTokens) continue;
    const SpeedModel speed(model, cluster, limits.kv_type,
                           {{{.tokens = tokens, .context = std::min(tokens, limits.context) / 2}}});
    if (speed.Seconds(split) > kLongestStepSeconds) continue;
    if (limits.window > 0) {
      const int more_pages = (tokens - limits.step_tokens) / kPageTokens;
      limits.window_pages = std::min(limits.kv_pages, limits.window_pages + more_pages);
    }
    limits.step_tokens = tokens;
    choices.push_back(limits);
  }
  return choices;
}

}  // namespace plimsoll
