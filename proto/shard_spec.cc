#include "proto/shard_spec.h"

#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

void ToProto(Range range, v1::ShardSpec::Range* out) {
  out->set_begin(range.begin);
  out->set_end(range.end);
}

Range FromProto(const v1::ShardSpec::Range& range) { return {range.begin(), range.end()}; }

void ToProto(const Shard& shard, v1::ShardSpec* out) {
  out->set_is_cuda(shard.kind == DeviceKind::kCuda);
  out->set_rank(shard.rank);
  out->set_width(shard.width);
  ToProto(shard.layers, out->mutable_layers());
  ToProto(shard.vocab, out->mutable_vocab());
  for (const LayerSlice& slice : shard.slices) {
    v1::ShardSpec::Slice* added = out->add_slices();
    ToProto(slice.heads, added->mutable_heads());
    ToProto(slice.ffn, added->mutable_ffn());
  }
}

void ToProto(const Limits& limits, v1::LimitsSpec* out) {
  out->set_context(limits.context);
  out->set_kv_pages(limits.kv_pages);
  out->set_kv_type(static_cast<int32_t>(limits.kv_type));
  out->set_step_tokens(limits.step_tokens);
  out->set_sampled_rows(limits.sampled_rows);
  out->set_slots(limits.slots);
  out->set_window(limits.window);
  out->set_window_pages(limits.window_pages);
}

Shard FromProto(const v1::ShardSpec& spec) {
  Shard shard{.kind = spec.is_cuda() ? DeviceKind::kCuda : DeviceKind::kCpu,
              .rank = spec.rank(),
              .width = spec.width(),
              .layers = FromProto(spec.layers()),
              .vocab = FromProto(spec.vocab())};
  for (const v1::ShardSpec::Slice& slice : spec.slices()) {
    shard.slices.push_back({FromProto(slice.heads()), FromProto(slice.ffn())});
  }
  return shard;
}

Limits FromProto(const v1::LimitsSpec& spec) {
  return {.context = spec.context(),
          .kv_pages = spec.kv_pages(),
          .kv_type = static_cast<TensorType>(spec.kv_type()),
          .step_tokens = spec.step_tokens(),
          .sampled_rows = spec.sampled_rows(),
          .slots = spec.slots(),
          .window = spec.window(),
          .window_pages = spec.window_pages()};
}

}  // namespace plimsoll
