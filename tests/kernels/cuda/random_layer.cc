#include "tests/kernels/cuda/random_layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/footprint.h"

namespace plimsoll {

WorkspaceShape LayerShape::workspace() const {
  const int widest = std::max({hidden, heads.width(), ffn_width});
  return {.step_tokens = step_tokens,
          .matrix_rows = widest,
          .matrix_columns = widest,
          .heads = heads.heads,
          .head_dim = heads.head_dim};
}

WorkspaceShape MixtureShape::workspace(int step_tokens) const {
  return {.step_tokens = step_tokens,
          .matrix_rows = std::max(hidden, width),
          .matrix_columns = std::max(hidden, width),
          .experts = experts,
          .active_experts = active,
          .expert_width = width,
          .hidden = hidden};
}

MatrixStack PutRandomStack(Rig& rig, TensorType type, int count, int rows, int columns) {
  const int period = std::min(rows, 7 * Backend::kUploadRowMultiple);
  const int64_t bytes =
      RoundUp(PackedMatrixBytes(rig.backend().info().kind, type, rows, columns), kDeviceAlignment);
  const MatrixStack stack = {
      {reinterpret_cast<std::byte*>(rig.Output(count * bytes / 4)), type, rows, columns}, bytes};
  for (int i = 0; i < count; ++i) {
    const std::vector<std::byte> pattern = RandomWeights(rig.random(), type, period, columns);
    Matrix matrix = stack[i];
    matrix.scale = MatrixScaleFor(type, i);
    for (int row = 0; row < rows; row += period) {
      const int64_t size = std::min(period, rows - row) * RowBytes(type, columns);
      rig.backend().UploadRows(matrix, row, std::span(pattern).first(size));
    }
  }
  return stack;
}

ExpertsArgs PutRandomExperts(Rig& rig, const MixtureShape& shape) {
  const float router_rms = 1 / std::sqrt(static_cast<float>(shape.hidden));
  return {.norm = rig.RandomNorm(shape.hidden).device,
          .router = rig.Put(
              RandomFloats(rig.random(), size_t{1} * shape.experts * shape.hidden, router_rms)),
          .experts = shape.experts,
          .active = shape.active,
          .gate = PutRandomStack(rig, shape.type, shape.experts, shape.width, shape.hidden),
          .up = PutRandomStack(rig, shape.type, shape.experts, shape.width, shape.hidden),
          .down = PutRandomStack(rig, shape.type, shape.experts, shape.hidden, shape.width),
          .accumulate = true};
}

RandomLayer::RandomLayer(Rig& rig, const LayerShape& shape)
    : cache(rig.NewCache(shape.kv_type, shape.heads, shape.slots, shape.context)),
      residual(rig.Put(RandomFloats(rig.random(), size_t{1} * shape.step_tokens * shape.hidden))) {
  const reference::Heads& heads = shape.heads;
  rig.backend().Zero(cache.device.pages,
                     KvPageBytes(shape.kv_type, heads.kv_heads(), heads.head_dim) * shape.slots *
                         cache.pages_per_slot);
  const auto matrix = [&](int rows, int columns) {
    Matrix made = PutRandomStack(rig, shape.type, 1, rows, columns).first;
    if (!shape.column_orders) return made;
    std::vector<int32_t> order(columns);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, rig.random());
    made.column_order = rig.Put(order);
    return made;
  };
  const auto head_gain = [&] {
    return shape.head_norms ? rig.RandomNorm(heads.head_dim).device.gain : nullptr;
  };
  const auto buffer = [&](int width) { return rig.Output(int64_t{shape.step_tokens} * width); };
  std::vector<float> frequencies(heads.head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(1e4f, -2.0f * static_cast<float>(i) / heads.head_dim);
  }
  qkv = {.x = residual,
         .norm = rig.RandomNorm(shape.hidden).device,
         .query = matrix(heads.width(), shape.hidden),
         .key = matrix(heads.kv_width(), shape.hidden),
         .value = matrix(heads.kv_width(), shape.hidden),
         .query_gain = head_gain(),
         .key_gain = head_gain(),
         .rope_dims = heads.head_dim,
         .rope_frequencies = rig.Put(frequencies),
         .cache = cache.device,
         .queries = buffer(heads.width()),
         .keys = buffer(heads.kv_width()),
         .values = buffer(heads.kv_width())};
  attend = {.queries = qkv.queries,
            .heads = heads.heads,
            .group_size = heads.group_size,
            .group_offset = heads.group_offset,
            .scale = 1 / std::sqrt(static_cast<float>(heads.head_dim)),
            .window = shape.window,
            .cache = cache.device,
            .out = buffer(heads.width()),
            .out_stride = heads.width()};
  output = {attend.out, 0, matrix(shape.hidden, heads.width()), true, residual};
  gate_up = {residual,
             0,
             rig.RandomNorm(shape.hidden).device,
             matrix(shape.ffn_width, shape.hidden),
             matrix(shape.ffn_width, shape.hidden),
             Activation::kSilu,
             buffer(shape.ffn_width)};
  down = {gate_up.out, 0, matrix(shape.hidden, shape.ffn_width), true, residual};
  down.weight.column_order = nullptr;
}

void RandomLayer::SetStep(Rig& rig, const std::vector<Piece>& pieces) {
  qkv.batch = attend.batch = rig.NewBatch(cache, pieces);
  output.num_tokens = gate_up.num_tokens = down.num_tokens = qkv.batch.num_tokens;
}

void RandomLayer::Run(Backend& backend) const {
  backend.Qkv(qkv);
  backend.Attend(attend);
  backend.Project(output);
  backend.GateUp(gate_up);
  backend.Project(down);
}

}  // namespace plimsoll
