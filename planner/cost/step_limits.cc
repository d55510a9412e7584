#include "planner/cost/step_limits.h"

#include <algorithm>

#include "shard/layout_parts.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

constexpr int kGpuStepTokens = 512;
constexpr int kCpuStepTokens = 128;
constexpr int kMostHalvings = 6;
// Steps may shrink until the scratch that they cause is this part of the weights.
constexpr int kWeightsPerScratch = 8;

Limits HalvedLimits(DeviceKind kind, int halvings) {
  const int step_tokens = kind == DeviceKind::kCuda ? kGpuStepTokens : kCpuStepTokens;
  return {.step_tokens = std::max(kPageTokens, step_tokens >> halvings),
          .sampled_rows = kUsualSequences >> halvings,
          .slots = kUsualSequences >> halvings};
}

int64_t UnsplitScratchBytes(const ModelSpec& model, DeviceKind kind, int halvings) {
  ScratchNeed need;
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& block : layer.blocks) need.Cover(ScratchOf(block, WholeOf(block)));
  }
  const Role alone{.kind = kind, .first_stage = true, .last_stage = true, .leads = true};
  return ScratchBytes(model, alone, need, model.vocab, HalvedLimits(kind, halvings));
}

}  // namespace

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
    limits.has_drafter = NeedsDrafter(options.speculation);
    limits.pools = PoolsOf(model);
    limits.kv_pages() = EntriesFor(StateKind::kPaged, limits, options.concurrency);
    // The pool bounds both: a token needs a place in a page, and a sequence a page of its own.
    limits.step_tokens = std::min(limits.step_tokens, limits.kv_pages() * kPageTokens);
    limits.slots = std::max(options.concurrency, std::min(limits.slots, limits.kv_pages()));
    limits.sampled_rows = std::min(limits.sampled_rows, limits.step_tokens);

    choices.push_back(WithBoundedPools(limits, options.concurrency));
    if (UnsplitScratchBytes(model, kind, halvings) <= modest_scratch) return choices;
  }
}

}  // namespace plimsoll
