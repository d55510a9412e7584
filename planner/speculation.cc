#include "planner/speculation.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/size.h"
#include "base/status.h"
#include "planner/core/constants.h"
#include "planner/core/wording.h"
#include "planner/cost/speed.h"
#include "shard/layout.h"
#include "shard/layout_parts.h"

namespace plimsoll {
namespace {

// Assumed. The first is for text that repeats the prompt with small changes. With the second, three
// guesses yield 2.5 tokens a step.
constexpr double kCopyingAcceptance = 0.95;
constexpr double kDrafterAcceptance = 0.7;
// Assumed. The cost model lets arithmetic hide wholly behind reading the weights, so that a step's
// first rows would be free. Each is taken to cost at least this share of a step of one row, and of
// what a row costs in a large step.
constexpr double kLeastRowShareOfStep = 0.02;
constexpr double kLeastRowShareOfArithmetic = 0.5;
constexpr int kMostTimedRows = 64;
// `auto` gives up at most this much of the context for a drafter, and only for this gain.
constexpr double kContextForDrafter = 0.25;
constexpr double kGainForDrafter = 1.1;

RowSeconds TimeRows(const ModelSpec& model, const Cluster& cluster, const Limits& limits,
                    const Split& split) {
  const int context = std::min(kShortDecodeContext, limits.context);
  std::vector<double> seconds;
  for (int rows = 1; rows <= kMostTimedRows; rows *= 2) {
    const Pass pass{.tokens = rows, .sequences = rows, .context = context};
    seconds.push_back(SpeedModel(model, cluster, limits.kv_type, {{pass}}).Seconds(split));
  }
  const double last_row = (seconds.back() - seconds[seconds.size() - 2]) / (kMostTimedRows / 2.0);
  const double least_row =
      std::max(kLeastRowShareOfStep * seconds.front(), kLeastRowShareOfArithmetic * last_row);
  for (size_t i = 1; i < seconds.size(); ++i) {
    seconds[i] = std::max(seconds[i], seconds[i - 1] + least_row * (1 << (i - 1)));
  }
  return RowSeconds(std::move(seconds));
}

RowSeconds TimeDrafter(const ModelSpec& drafter, const Cluster& cluster, const Limits& limits,
                       int device) {
  const StageSplit alone{
      {device}, {0, static_cast<int>(drafter.layers.size())}, {SplitGranularity(drafter).all(1)}};
  return TimeRows(drafter, cluster, limits, {alone});
}

}  // namespace

Speculation MethodOfDrafter(const ModelSpec& model) {
  return model.drafter->input ? Speculation::kMtp : Speculation::kDraft;
}

absl::Status CheckSpeculation(const ModelSpec& model, const PlanOptions& options) {
  if (!NeedsDrafter(options.speculation)) return absl::OkStatus();
  if (model.drafter && MethodOfDrafter(model) == options.speculation) {
    return WithContext(CheckKvType(model.drafter->model, options.kv_type), "--draft");
  }
  if (options.speculation == Speculation::kDraft) {
    return InvalidArgument(
        "--speculate draft needs --draft MODEL: a small model with the same vocabulary");
  }
  if (model.drafter) {
    return InvalidArgument(
        "--draft names a whole model, and no prediction layer; use --speculate draft");
  }
  return InvalidArgument(
      "--speculate mtp needs a prediction layer, and {}; name its mtp-*.gguf with --draft, or use "
      "--speculate auto",
      model.drafter_problem.empty() ? "the model's files have none that Plimsoll runs"
                                    : "the model's cannot be used: " + model.drafter_problem);
}

SpeculationPlan PlanSpeculation(const ModelSpec& model, const Cluster& cluster, const Plan& plan) {
  const Limits& limits = plan.limits;
  const Speculation asked = plan.options.speculation;
  if (asked == Speculation::kNone || !model.generates) return {};
  SpeculationPlan result{
      .method = Speculation::kNgram,
      .uses_ngrams = !NeedsDrafter(asked),
      .fixed_length = plan.options.draft_tokens,
      .costs = {.step = TimeRows(model, cluster, limits, SplitOf(plan)),
                .turn_seconds = plan.stages.size() == 1 ? kPipelineTurnSeconds : 0,
                .recomputes = limits.pools[StateKind::kRecurrent].entries > 0},
      .assumed_acceptance = kCopyingAcceptance};
  int longest = std::min(kMaxDraftTokens, limits.sampled_rows - 1);
  if (limits.has_drafter) {
    const Placement& sampler = plan.stages.back().ranks.front();
    const Shard& shard = sampler.shard;
    result.method = MethodOfDrafter(model);
    result.costs.drafter_pass = TimeDrafter(model.drafter->model, cluster, limits, sampler.device);
    result.drafter_bytes = DrafterBytes(
        model, RoleOf(model, shard.kind, shard.layers, shard.rank, shard.width), limits);
    result.assumed_acceptance = kDrafterAcceptance;
    longest = std::min(longest, kMaxDrafterTokens);
  }
  result.pace = result.fixed_length ? result.costs.PaceOf(std::min(longest, *result.fixed_length),
                                                          1, result.assumed_acceptance)
                                    : result.costs.BestPace(longest, 1, result.assumed_acceptance);
  return result;
}

std::optional<std::string> ReasonAgainstDrafter(const Plan& with, const Plan& without) {
  if (!with.fits) return fmt::format("memory would be {} short", FormatSize(with.shortfall_bytes));
  if (with.spilled_layers > without.spilled_layers) return "more layers would spill to the CPU";
  const int context = without.limits.context;
  if (with.limits.context < (1 - kContextForDrafter) * context ||
      with.limits.context < std::min(context, without.options.promised_context)) {
    return fmt::format("the context would fall to {}", Counted(with.limits.context, "token"));
  }
  if (without.options.objective == Objective::kThroughput) {
    return "it would not speed up the large batches of --objective throughput";
  }
  if (with.speculation.pace.tokens_per_second <
      kGainForDrafter * without.predicted.decode_tokens_per_second) {
    return "on these devices its guesses would cost about what they save";
  }
  return std::nullopt;
}

}  // namespace plimsoll
