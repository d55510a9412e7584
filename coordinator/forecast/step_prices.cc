#include "coordinator/forecast/step_prices.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "planner/cost/speed.h"

namespace plimsoll {
namespace {

// The nearest number that has only so many leading bits. A SpeedModel walks every layer, so steps
// that are nearly alike share one.
int KeepLeadingBits(int value, int bits) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(1U * value)) - bits);
  return (value + (1 << dropped) / 2) >> dropped << dropped;
}

}  // namespace

StepPrices::StepPrices(const ModelSpec& model, const PlannedReplica& replica)
    : model_(model), replica_(replica), split_(SplitOf(replica.plan)) {}

// A Pass has one context, and a step mixes long streams with the start of a prompt. So the step is
// priced with no context, and then what attention adds to each kind of run.
std::vector<double> StepPrices::StageSeconds(const std::vector<ScheduledRun>& runs) {
  Runs decodes;
  Runs chunks;
  int samples = 0;
  for (const ScheduledRun& run : runs) {
    const int tokens = static_cast<int>(run.tokens.size());
    Runs& kind = tokens == 1 ? decodes : chunks;
    ++kind.count;
    kind.tokens += tokens;
    kind.attended += tokens * (run.first_position + (tokens + 1) / 2.0);
    samples += run.samples;
  }
  const int tokens = KeepLeadingBits(decodes.tokens + chunks.tokens, 5);
  const int sequences = std::clamp(KeepLeadingBits(samples, chunks.count > 0 ? 3 : 5), 1, tokens);
  std::vector<double> seconds = PassSeconds(tokens, sequences, 0);
  AddAttention(decodes, seconds);
  AddAttention(chunks, seconds);
  return seconds;
}

// Attention's time is in proportion to the tokens and their context, which undoes the rounding.
void StepPrices::AddAttention(const Runs& runs, std::vector<double>& seconds) {
  if (runs.count == 0) return;
  const int tokens = KeepLeadingBits(runs.tokens, 3);
  const int sequences = KeepLeadingBits(runs.count, 3);
  const int context =
      KeepLeadingBits(static_cast<int>(std::lround(runs.attended / runs.tokens)), 3);
  const std::vector<double>& with = PassSeconds(tokens, sequences, context);
  const std::vector<double>& without = PassSeconds(tokens, sequences, 0);
  for (size_t stage = 0; stage < seconds.size(); ++stage) {
    seconds[stage] += (with[stage] - without[stage]) * runs.attended / tokens / context;
  }
}

const std::vector<double>& StepPrices::PassSeconds(int tokens, int sequences, int context) {
  std::vector<double>& seconds = known_[{tokens, sequences, context}];
  if (seconds.empty()) {
    const Pass pass{.tokens = tokens, .sequences = sequences, .context = context};
    seconds = SpeedModel(model_, replica_.cluster, replica_.plan.limits.kv_type, {{pass}})
                  .StageSeconds(split_);
  }
  return seconds;
}

}  // namespace plimsoll
