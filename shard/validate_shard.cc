#include <algorithm>

#include "base/bounds.h"
#include "base/folded.h"
#include "base/status.h"
#include "shard/layout.h"
#include "shard/movable_block.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

absl::Status CheckRange(std::string_view what, Range range, int64_t size) {
  if (range.begin >= 0 && range.begin < range.end && range.end <= size) return absl::OkStatus();
  return InvalidArgument("{} [{}, {}) are empty or outside the model's {}", what, range.begin,
                         range.end, size);
}

absl::Status CheckCount(std::string_view what, int count, int least, int most) {
  const std::optional<std::string> problem = OutOfBounds(count, least, most);
  return problem ? InvalidArgument("{} {}", what, *problem) : absl::OkStatus();
}

absl::Status CheckLimits(const Limits& limits) {
  RETURN_IF_ERROR(CheckCount("the context", limits.context, 1, kMaxContext));

  RETURN_IF_ERROR(CheckCount("the step's token count", limits.step_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckCount("the sampled row count", limits.sampled_rows, 1, limits.step_tokens));
  return CheckCount("the slot count", limits.slots, 1, kMaxConcurrency);
}

absl::Status CheckPools(const PerState<PoolSpec>& needed, const Limits& limits) {
  for (const StateKind kind : kEveryStateKind) {
    const PoolSpec& pool = limits.pools[kind];
    if (pool.window != needed[kind].window) {
      return InvalidArgument("the window is {} tokens, but the model's is {}", pool.window,
                             needed[kind].window);
    }
    const PoolRules rules = RulesOf(kind, limits);
    const bool is_needed = needed[kind].entries > 0;
    RETURN_IF_ERROR(CheckCount(fmt::format("the {} count", rules.entry_name), pool.entries,
                               is_needed ? rules.least_entries : 0, is_needed ? kMaxKvPages : 0));
  }
  return absl::OkStatus();
}

absl::Status CheckItems(const BlockCut& cut, Range items, int rank) {
  const std::string what = fmt::format("{}s", cut.item);
  const bool may_be_empty = cut.axis == CutAxis::kColumns && rank > 0;
  if (may_be_empty && items.begin == items.end) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRange(what, items, cut.count));
  if (items.begin % cut.step != 0 || (items.end % cut.step != 0 && items.end != cut.count)) {
    return InvalidArgument("{} [{}, {}) are not cut on multiples of {}", what, items.begin,
                           items.end, cut.step);
  }
  return absl::OkStatus();
}

absl::Status CheckSharedState(const ModelSpec& model, const Shard& shard) {
  for (int layer = shard.layers.begin; layer < shard.layers.end; ++layer) {
    const std::vector<BlockSpec>& blocks = model.layers[layer].blocks;
    for (int i = 0; i < std::ssize(blocks); ++i) {
      const BlockSlice slice = shard.SliceOf(layer, i);
      const std::optional<int> owner = StateOf(blocks[i], slice, TensorType::kF16).owner;
      if (!owner || (*owner >= shard.layers.begin && shard.SliceOf(*owner, i).items == slice.items))
        continue;
      return InvalidArgument(
          "layer {} reads the state of layer {}, and the shard has not the same part of that",
          layer, *owner);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckSlice(const LayerSpec& layer, const LayerSlice& slice, const Shard& shard) {
  if (slice.size() != layer.blocks.size()) {
    return InvalidArgument("it has {} blocks but {} slices", layer.blocks.size(), slice.size());
  }
  for (size_t i = 0; i < slice.size(); ++i) {
    RETURN_IF_ERROR(CheckItems(CutOf(layer.blocks[i]).ForWidth(shard.width), slice[i], shard.rank));
  }
  return absl::OkStatus();
}

absl::Status CheckOffload(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  const Offload& offload = shard.offload;
  if (offload.empty()) return absl::OkStatus();
  if (shard.kind != DeviceKind::kCuda)
    return InvalidArgument("only a GPU's shard can be offloaded");
  if (std::ssize(offload.layers) != shard.layers.size()) {
    return InvalidArgument("the shard has {} layers but offloads {}", shard.layers.size(),
                           offload.layers.size());
  }
  RETURN_IF_ERROR(
      CheckCount("the CPU's token count", offload.most_cpu_tokens, 0, limits.step_tokens));
  const std::vector<MovableBlock> movable = MovableBlocksOf(model, shard);
  for (size_t i = 0; i < movable.size(); ++i) {
    const auto [host_parts, cached_parts] = offload.layers[i];
    RETURN_IF_ERROR(CheckCount("the count of parts in RAM", host_parts, 0, movable[i].parts));
    RETURN_IF_ERROR(CheckCount("the count of cached parts", cached_parts, 0,
                               movable[i].mixture != nullptr ? host_parts : 0));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckKvType(const ModelSpec& model, TensorType type) {
  if (std::ranges::find(kKvTypes, type) == std::end(kKvTypes)) {
    return InvalidArgument("a KV cache cannot hold tensor type {}", static_cast<int>(type));
  }
  const int block = InfoOf(type).block_values;
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& part : layer.blocks) {
      const int head_dim = ScratchOf(part, WholeOf(part)).head_dim;
      if (head_dim % block == 0) continue;
      return InvalidArgument(
          "{} KV needs a head size that is a multiple of {}, and this model's is {}; use --kv-type "
          "f16",
          Folded(InfoOf(type).name), block, head_dim);
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateShard(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  RETURN_IF_ERROR(CheckLimits(limits));
  RETURN_IF_ERROR(CheckPools(PoolsOf(model), limits));
  RETURN_IF_ERROR(CheckKvType(model, limits.kv_type));
  if (limits.has_drafter) {
    if (!model.drafter) return InvalidArgument("the plan has a drafter, and the model none");
    RETURN_IF_ERROR(CheckKvType(model.drafter->model, limits.kv_type));
  }
  RETURN_IF_ERROR(CheckCount("the stage's width", shard.width, 1, kMaxDevices));
  RETURN_IF_ERROR(CheckCount("the rank", shard.rank, 0, shard.width - 1));
  RETURN_IF_ERROR(CheckRange("layers", shard.layers, std::ssize(model.layers)));
  if (std::ssize(shard.slices) != shard.layers.size()) {
    return InvalidArgument("the shard has {} layers but {} slices", shard.layers.size(),
                           shard.slices.size());
  }
  for (int i = shard.layers.begin; i < shard.layers.end; ++i) {
    RETURN_IF_ERROR(
        WithContext(CheckSlice(model.layers[i], shard.slices[i - shard.layers.begin], shard),
                    fmt::format("layer {}", i)));
  }
  RETURN_IF_ERROR(CheckSharedState(model, shard));
  RETURN_IF_ERROR(CheckOffload(model, shard, limits));
  if (shard.layers.begin == 0 || shard.layers.end == std::ssize(model.layers)) {
    return CheckRange("vocabulary rows", shard.vocab, model.vocab);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
