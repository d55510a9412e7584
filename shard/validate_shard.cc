#include <algorithm>

#include "base/folded.h"
#include "base/status.h"
#include "shard/layout.h"
#include "shard/layout_parts.h"

namespace plimsoll {
namespace {

absl::Status CheckRange(std::string_view what, Range range, int64_t size) {
  if (range.begin >= 0 && range.begin < range.end && range.end <= size) return absl::OkStatus();
  return InvalidArgument("{} [{}, {}) are empty or outside the model's {}", what, range.begin,
                         range.end, size);
}

absl::Status CheckCount(std::string_view what, int count, int least, int most) {
  if (count >= least && count <= most) return absl::OkStatus();
  return InvalidArgument("{} is {}, but must be from {} to {}", what, count, least, most);
}

absl::Status CheckLimits(const Limits& limits) {
  RETURN_IF_ERROR(CheckCount("the context", limits.context, 1, kMaxContext));
  RETURN_IF_ERROR(
      CheckCount("the KV page count", limits.kv_pages, limits.pages_per_slot(), kMaxKvPages));
  RETURN_IF_ERROR(CheckCount("the step's token count", limits.step_tokens, 1, kMaxContext));
  RETURN_IF_ERROR(CheckCount("the sampled row count", limits.sampled_rows, 1, limits.step_tokens));
  return CheckCount("the slot count", limits.slots, 1, kMaxConcurrency);
}

// The windowed pool must hold one sequence while a whole step is added to it.
absl::Status CheckWindow(int window, const Limits& limits) {
  if (limits.window != window) {
    return InvalidArgument("the window is {} tokens, but the model's is {}", limits.window, window);
  }
  const int64_t one_sequence =
      std::min<int64_t>(limits.pages_per_slot(), WindowPages(window, 1, limits.step_tokens));
  return CheckCount("the windowed layers' page count", limits.window_pages,
                    window > 0 ? static_cast<int>(one_sequence) : 0,
                    window > 0 ? limits.kv_pages : 0);
}

absl::Status CheckSlice(const LayerSpec& layer, const LayerSlice& slice) {
  RETURN_IF_ERROR(CheckRange("heads", slice.heads, layer.heads));
  RETURN_IF_ERROR(CheckRange("feed-forward columns", slice.ffn, layer.ffn_width));
  const int cut = FfnCutColumns(layer);
  if (slice.ffn.begin % cut != 0 ||
      (slice.ffn.end % cut != 0 && slice.ffn.end != layer.ffn_width)) {
    return InvalidArgument("feed-forward columns [{}, {}) are not cut on multiples of {}",
                           slice.ffn.begin, slice.ffn.end, cut);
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
    if (layer.head_dim % block == 0) continue;
    return InvalidArgument(
        "{} KV needs a head size that is a multiple of {}, and this model's is {}; use --kv-type "
        "f16",
        Folded(InfoOf(type).name), block, layer.head_dim);
  }
  return absl::OkStatus();
}

absl::Status ValidateShard(const ModelSpec& model, const Shard& shard, const Limits& limits) {
  RETURN_IF_ERROR(CheckLimits(limits));
  RETURN_IF_ERROR(CheckWindow(WindowOf(model), limits));
  RETURN_IF_ERROR(CheckKvType(model, limits.kv_type));
  RETURN_IF_ERROR(CheckCount("the stage's width", shard.width, 1, kMaxDevices));
  RETURN_IF_ERROR(CheckCount("the rank", shard.rank, 0, shard.width - 1));
  RETURN_IF_ERROR(CheckRange("layers", shard.layers, std::ssize(model.layers)));
  if (std::ssize(shard.slices) != shard.layers.size()) {
    return InvalidArgument("the shard has {} layers but {} slices", shard.layers.size(),
                           shard.slices.size());
  }
  for (int i = shard.layers.begin; i < shard.layers.end; ++i) {
    RETURN_IF_ERROR(WithContext(CheckSlice(model.layers[i], shard.slices[i - shard.layers.begin]),
                                fmt::format("layer {}", i)));
  }
  if (shard.layers.begin == 0 || shard.layers.end == std::ssize(model.layers)) {
    return CheckRange("vocabulary rows", shard.vocab, model.vocab);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
