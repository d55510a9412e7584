#include "planner/search/long_steps.h"

#include <algorithm>

#include "planner/cost/speed.h"
#include "shard/pool_sizes.h"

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
    if (tokens > limits.kv_pages() * kPageTokens) continue;
    const SpeedModel speed(model, cluster, limits.kv_type,
                           {{{.tokens = tokens, .context = std::min(tokens, limits.context) / 2}}});
    if (speed.Seconds(split) > kLongestStepSeconds) continue;
    limits.step_tokens = tokens;
    for (const StateKind kind : kEveryStateKind) {
      if (!HasBoundedPool(limits, kind)) continue;
      int& entries = limits.pools[kind].entries;
      entries += EntriesFor(kind, limits, 0) - EntriesFor(kind, solution.limits, 0);
      entries = std::min(entries, EntriesFor(kind, limits, kMaxConcurrency));
    }
    choices.push_back(limits);
  }
  return choices;
}

}  // namespace plimsoll
