#include "proto/shard_spec.h"

#include <algorithm>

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
    for (const Range items : slice) ToProto(items, added->add_blocks());
  }
  if (shard.offload.empty()) return;
  v1::ShardSpec::Offload& offload = *out->mutable_offload();
  offload.set_threads(shard.offload.threads);
  offload.set_most_cpu_tokens(shard.offload.most_cpu_tokens);
  for (const LayerOffload& layer : shard.offload.layers) {
    v1::ShardSpec::Offload::Layer* added = offload.add_layers();
    added->set_host_parts(layer.host_parts);
    added->set_cached_parts(layer.cached_parts);
  }
}

void ToProto(const Limits& limits, v1::LimitsSpec* out) {
  out->set_context(limits.context);
  for (const PoolSpec& pool : limits.pools.values) {
    v1::LimitsSpec::Pool* added = out->add_pools();
    added->set_entries(pool.entries);
    added->set_window(pool.window);
  }
  out->set_kv_type(static_cast<int32_t>(limits.kv_type));
  out->set_step_tokens(limits.step_tokens);
  out->set_sampled_rows(limits.sampled_rows);
  out->set_slots(limits.slots);
  out->set_has_drafter(limits.has_drafter);
}

Shard FromProto(const v1::ShardSpec& spec) {
  Shard shard{.kind = spec.is_cuda() ? DeviceKind::kCuda : DeviceKind::kCpu,
              .rank = spec.rank(),
              .width = spec.width(),
              .layers = FromProto(spec.layers()),
              .vocab = FromProto(spec.vocab())};
  for (const v1::ShardSpec::Slice& slice : spec.slices()) {
    LayerSlice& added = shard.slices.emplace_back();
    for (const v1::ShardSpec::Range& items : slice.blocks()) added.push_back(FromProto(items));
  }
  shard.offload = {.threads = spec.offload().threads(),
                   .most_cpu_tokens = spec.offload().most_cpu_tokens()};
  for (const v1::ShardSpec::Offload::Layer& layer : spec.offload().layers()) {
    shard.offload.layers.push_back({layer.host_parts(), layer.cached_parts()});
  }
  return shard;
}

Limits FromProto(const v1::LimitsSpec& spec) {
  Limits limits{.context = spec.context(),
                .kv_type = static_cast<TensorType>(spec.kv_type()),
                .step_tokens = spec.step_tokens(),
                .sampled_rows = spec.sampled_rows(),
                .slots = spec.slots(),
                .has_drafter = spec.has_drafter()};
  for (int i = 0; i < std::min(spec.pools_size(), kStateKinds); ++i) {
    limits.pools.values[i] = {spec.pools(i).entries(), spec.pools(i).window()};
  }
  return limits;
}

}  // namespace plimsoll
