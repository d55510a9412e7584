#include "kernels/cuda/products.h"

#include <algorithm>
#include <optional>
#include <span>

#include "base/arithmetic.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/tiers.h"

namespace plimsoll::cuda {
namespace {

using enum KernelPath;

// With more, rounding the inputs keeps the memory busy by itself.
constexpr int kMostTokensToFetchWhileRounding = 64;

// The type that cuBLAS is given weights of `type` in. They are unpacked unless it is their own.
TensorType BlasType(const DeviceLimits& limits, TensorType type) {
  if (type == TensorType::kF32 || !limits.has_fast_f16()) return TensorType::kF32;
  return type == TensorType::kBF16 && limits.has_bf16() ? TensorType::kBF16 : TensorType::kF16;
}

// The size of the fewest even pieces, of at most `most`, that cover `total`.
int EvenPiece(int total, int most, int multiple) {
  return std::min(RoundUp(CeilDiv(total, CeilDiv(total, most)), multiple), most);
}

// `whole` describes the product of the whole matrix, apart from where its weights are.
void MultiplyInSlabs(Device& device, const Workspace& workspace, const Matrix& matrix,
                     const GemmArgs& whole) {
  const int value_bytes = InfoOf(whole.type).block_bytes;
  const int slab_columns = EvenPiece(matrix.columns, kSlabSide, 256);
  const int64_t row_bytes = int64_t{value_bytes} * std::min(slab_columns, matrix.columns);
  const int most_rows = static_cast<int>(workspace.scratch_bytes / row_bytes / 8 * 8);
  const int slab_rows = EvenPiece(matrix.rows, most_rows, 128);
  for (int row = 0; row < matrix.rows; row += slab_rows) {
    for (int column = 0; column < matrix.columns; column += slab_columns) {
      GemmArgs gemm = whole;
      gemm.rows = std::min(slab_rows, matrix.rows - row);
      gemm.columns = std::min(slab_columns, matrix.columns - column);
      LaunchUnpack(device, matrix, {row, gemm.rows, column, gemm.columns}, gemm.type,
                   workspace.scratch);
      gemm.weights = workspace.scratch;
      gemm.weight_stride = gemm.columns;
      gemm.x = static_cast<const std::byte*>(whole.x) + int64_t{column} * value_bytes;
      gemm.out += row;
      gemm.accumulate = column > 0;
      device.Gemm(gemm);
    }
  }
}

bool ShareAnOrder(std::span<const Matrix> matrices) {
  return std::ranges::all_of(matrices, [&](const Matrix& matrix) {
    return matrix.column_order == matrices[0].column_order;
  });
}

// What the first tier multiplies: if the matrices have column orders, copies of the input in those.
Input InOrder(Device& device, const Workspace& workspace, const Input& input,
              std::span<const Matrix> matrices) {
  const size_t copies = ShareAnOrder(matrices) ? 1 : matrices.size();
  if (copies == 1 && matrices[0].column_order == nullptr) return input;
  const int32_t* orders[kMaxMatrices] = {};
  std::ranges::transform(matrices, orders, &Matrix::column_order);
  auto* reordered = static_cast<float*>(workspace.activations);
  LaunchNormalize(device, input, {orders, copies}, {reordered, input.columns});
  return {reordered, nullptr, input.tokens, input.columns, {}, copies > 1};
}

// Whether one pass over the input serves all the matrices.
bool GoTogether(const Input& input, Tier tier, std::span<const Matrix> matrices) {
  return ShareAnOrder(matrices) || (tier == kMatvec && input.tokens <= kMaxMatvecTokens);
}

// Whether a tier's products need nothing more: neither a sum of parts, a token's scale nor a bias.
bool FinishesItself(Tier tier) { return tier == kMatvec || tier == kInt8Matmul; }

// The matrices share a column order. `product` comes with all but its tokens and stacks.
void MultiplyInInt8(Device& device, const Workspace& workspace, const Input& input,
                    std::span<const Matrix> matrices, Int8Product product) {
  MatrixStack stacks[kMaxMatrices];
  for (size_t i = 0; i < matrices.size(); ++i) stacks[i].first = matrices[i];
  product.tokens = input.tokens;
  product.stacks = {stacks, matrices.size()};
  LaunchRoundInputs(device, input, matrices[0].column_order, workspace,
                    input.tokens <= kMostTokensToFetchWhileRounding
                        ? FirstRowsOf(device.limits(), matrices[0])
                        : Upcoming{});
  LaunchInt8Product(device, product, workspace);
}

// For a tier that finishes itself.
void MultiplyInto(Device& device, const Workspace& workspace, Tier tier, const Input& input,
                  std::span<const Matrix> matrices, std::span<const Output> outputs) {
  if (tier == kInt8Matmul) {
    return MultiplyInInt8(device, workspace, input, matrices, {.outputs = outputs});
  }
  LaunchMatvec(device, InOrder(device, workspace, input, matrices), matrices, outputs,
               workspace.upcoming);
}

void MultiplyTogether(Device& device, const Workspace& workspace, Tier tier, const Input& input,
                      std::span<const Matrix> matrices, std::span<Product> products) {
  if (FinishesItself(tier)) {
    Output outputs[kMaxMatrices];
    for (size_t i = 0; i < matrices.size(); ++i) {
      outputs[i] = {products[i].data, products[i].stride};
    }
    return MultiplyInto(device, workspace, tier, input, matrices, {outputs, matrices.size()});
  }
  const int32_t* order = matrices[0].column_order;
  for (size_t i = 0; i < matrices.size(); ++i) {
    products[i].token_scales = workspace.token_scales;
    products[i].bias = matrices[i].bias;
  }
  if (tier == kMatmul) {
    LaunchPrepare(device, input, order, TensorType::kF16, workspace);
    LaunchMatmul(device, input, matrices, workspace, products);
    return;
  }
  std::optional<TensorType> prepared;
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Matrix& matrix = matrices[i];
    const GemmArgs gemm{.type = BlasType(device.limits(), matrix.type),
                        .weights = matrix.data,
                        .weight_stride = matrix.columns,
                        .x = workspace.activations,
                        .x_stride = input.columns,
                        .out = products[i].data,
                        .out_stride = products[i].stride,
                        .tokens = input.tokens,
                        .rows = matrix.rows,
                        .columns = matrix.columns};
    if (prepared != gemm.type) LaunchPrepare(device, input, order, gemm.type, workspace);
    prepared = gemm.type;
    if (gemm.type == matrix.type) {
      device.Gemm(gemm);
    } else {
      MultiplyInSlabs(device, workspace, matrix, gemm);
    }
  }
}

// Each product comes with a place that its values may be written to.
void Multiply(Device& device, const Workspace& workspace, Tier tier, const Input& input,
              std::span<const Matrix> matrices, std::span<Product> products) {
  if (GoTogether(input, tier, matrices)) {
    return MultiplyTogether(device, workspace, tier, input, matrices, products);
  }
  for (size_t i = 0; i < matrices.size(); ++i) {
    Workspace share = workspace;
    if (tier == kMatmul) {
      // The parts of each product stay in the scratch until all are finished.
      share.scratch_bytes = workspace.scratch_bytes / kMaxMatrices / 16 * 16;
      share.scratch = static_cast<std::byte*>(workspace.scratch) + i * share.scratch_bytes;
    }
    MultiplyTogether(device, share, tier, input, matrices.subspan(i, 1), products.subspan(i, 1));
  }
}

void RunOneMatrix(Device& device, const Workspace& workspace, const Input& input,
                  const Matrix& matrix, const Output& out) {
  const std::span<const Matrix> matrices(&matrix, 1);
  const std::optional<Tier> tier = ChooseTier(device, input, matrices);
  if (!tier) return;
  if (FinishesItself(*tier))
    return MultiplyInto(device, workspace, *tier, input, matrices, {&out, 1});
  Product product =
      out.accumulate ? Product{workspace.products, matrix.rows} : Product{out.data, out.stride};
  Multiply(device, workspace, *tier, input, matrices, {&product, 1});
  LaunchFinish(device, product, input.tokens, matrix.rows, out);
}

}  // namespace

void RunQkv(Device& device, const Workspace& workspace, const QkvArgs& args) {
  const Input input{args.x, nullptr, args.batch.num_tokens, args.query.columns, args.norm};
  const Matrix all[] = {args.query, args.key, args.value};
  const std::span<const Matrix> matrices(all, args.cache.kv_heads > 0 ? 3 : 1);
  Product products[] = {
      {args.queries, args.query.rows}, {args.keys, args.key.rows}, {args.values, args.value.rows}};
  if (args.is_projected) return LaunchFinishQkv(device, products, args);
  const std::optional<Tier> tier = ChooseTier(device, input, matrices);
  if (!tier) return;
  // A head's norm or a block of the cache needs many rows at once, which belong to different warps.
  const bool rows_stand_alone =
      args.query_gain == nullptr && !args.normalises_values && !IsQuantized(args.cache.type);
  if (tier == kMatvec && rows_stand_alone && matrices.size() == 3 &&
      GoTogether(input, *tier, matrices)) {
    return LaunchMatvecQkv(device, InOrder(device, workspace, input, matrices), args,
                           workspace.upcoming);
  }
  const int heads = args.query.rows / args.cache.head_dim + 2 * args.cache.kv_heads;
  if (tier == kMatvec && input.tokens == 1 && heads <= kAttentionCounters &&
      device.paths().Take(kHeadsInMatvec)) {
    return LaunchMatvecHeads(device, InOrder(device, workspace, input, matrices), args, workspace);
  }
  Multiply(device, workspace, *tier, input, matrices, products);
  LaunchFinishQkv(device, products, args);
}

void RunProjectNormed(Device& device, const Workspace& workspace, const ProjectNormedArgs& args) {
  const Input input{args.x, nullptr, args.num_tokens, args.matrices[0].columns, args.norm};
  for (int first = 0, count = 0; first < args.count; first += count) {
    // Past the first tier, a float matrix would take quantised ones to a slower tier with it.
    const auto goes_along = [&](const Matrix& matrix) {
      return input.tokens <= kMaxMatvecTokens ||
             IsQuantized(matrix.type) == IsQuantized(args.matrices[first].type);
    };
    Product products[kMaxMatrices];
    for (count = 0; count < std::min(kMaxMatrices, args.count - first); ++count) {
      if (!goes_along(args.matrices[first + count])) break;
      products[count] = {args.outs[first + count], args.matrices[first + count].rows};
    }
    const std::span<const Matrix> matrices(args.matrices + first, count);
    const std::optional<Tier> tier = ChooseTier(device, input, matrices);
    if (!tier) return;
    Multiply(device, workspace, *tier, input, matrices, products);
    for (int i = 0; i < count && !FinishesItself(*tier); ++i) {
      LaunchFinish(device, products[i], input.tokens, matrices[i].rows,
                   {args.outs[first + i], matrices[i].rows});
    }
  }
}

void RunProject(Device& device, const Workspace& workspace, const ProjectArgs& args) {
  RunOneMatrix(device, workspace, {args.x, nullptr, args.num_tokens, args.weight.columns},
               args.weight, {args.out, args.weight.rows, args.accumulate});
}

void RunGateUp(Device& device, const Workspace& workspace, const GateUpArgs& args) {
  const Input input{args.x, nullptr, args.num_tokens, args.gate.columns, args.norm};
  const Matrix matrices[] = {args.gate, args.up};
  const std::optional<Tier> tier = ChooseTier(device, input, matrices);
  if (!tier) return;
  if (tier == kMatvec && ShareAnOrder(matrices)) {
    return LaunchMatvecGateUp(device, InOrder(device, workspace, input, matrices), args,
                              workspace.upcoming);
  }
  if (tier == kInt8Matmul && LieAlike({args.gate}, {args.up})) {
    const Output out{args.out, args.gate.rows};
    return MultiplyInInt8(device, workspace, input, matrices,
                          {.outputs = {&out, 1}, .is_gated = true, .activation = args.activation});
  }
  Product products[] = {{args.out, args.gate.rows}, {workspace.products, args.up.rows}};
  Multiply(device, workspace, *tier, input, matrices, products);
  LaunchFinishGateUp(device, products[0], products[1], args);
}

void RunLogits(Device& device, const Workspace& workspace, const LogitsArgs& args) {
  RunOneMatrix(device, workspace, {args.x, args.rows, args.num_rows, args.head.columns, args.norm},
               args.head, {args.out, args.out_stride});
  if (args.soft_cap > 0) LaunchSoftCap(device, args);
}

}  // namespace plimsoll::cuda
