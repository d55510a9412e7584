#include "planner/cost/step_limits.h"

#include <algorithm>

#include "shard/layout_parts.h"

namespace plimsoll {
namespace {

constexpr int kGpuStepTokens = 512;
constexpr int kCpuStepTokens = 128;
constexpr int kSequences = 64;
constexpr int kMostHalvings = 6;
// Steps may shrink until the scratch that they cause is this part of the weights.
constexpr int kWeightsPerScratch = 8;

Limits HalvedLimits(DeviceKind kind, int halvings) {
  const int step_tokens = kind == DeviceKind::kCuda ? kGpuStepTokens : kCpuStepTokens;
  return {.step_tokens = std::max(kPageTokens, step_tokens >> halvings),
          .sampled_rows = kSequences >> halvings,
          .slots = kSequences >> halvings};
}

int64_t UnsplitScratchBytes(const ModelSpec& model, DeviceKind kind, int halvings) {
  ActivationWidths widths;
  for (const LayerSpec& layer : model.layers) {
    widths.CoverHeads(layer, {0, layer.heads});
    widths.ffn.Cover(layer, layer.ffn_width);
  }
  const Role alone{.kind = kind, .first_stage = true, .last_stage = true, .leads = true};
  return ScratchBytes(model, alone, widths, model.vocab, HalvedLimits(kind, halvings));
}

}  // namespace

Limits WithWindows(Limits limits, int sequences) {
  if (limits.window == 0) return limits;
  limits.window_pages = static_cast<int>(std::min<int64_t>(
      limits.kv_pages, WindowPages(limits.window, sequences, limits.step_tokens)));
  limits.slots = std::min(limits.slots, limits.window_pages);
  return limits;
}

std::vector<Limits> LimitChoices(const ModelSpec& model, const Cluster& cluster,
                                 const PlanOptions& options, int context) {
  const bool has_gpu = std::ranges::count(cluster.devices, DeviceKind::kCuda, &Device::kind) > 0;
  const DeviceKind kind = has_gpu ? DeviceKind::kCuda : DeviceKind::kCpu;
  const int64_t modest_scratch =
      UnsplitScratchBytes(model, kind, kMostHalvings) + model.weight_bytes / kWeightsPerScratch;
  std::vector<Limits> choices;
  for (int halvings = 0;; ++halvings) {
    Limits limits = HalvedLimits(kind, halvings);
    limits.context = context;
    limits.kv_type = options.kv_type;
    limits.kv_pages = options.concurrency * limits.pages_per_slot();
    // The pool bounds both: a token needs a place in a page, and a sequence a page of its own.
    limits.step_tokens = std::min(limits.step_tokens, limits.kv_pages * kPageTokens);
    limits.slots = std::max(options.concurrency, std::min(limits.slots, limits.kv_pages));
    limits.sampled_rows = std::min(limits.sampled_rows, limits.step_tokens);
    limits.window = WindowOf(model);
    choices.push_back(WithWindows(limits, options.concurrency));
    if (UnsplitScratchBytes(model, kind, halvings) <= modest_scratch) return choices;
  }
}

}  // namespace plimsoll
