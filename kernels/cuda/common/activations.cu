// The kernels before and after the products that are not done in one.
#include "kernels/cuda/common/activations.cuh"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/common/heads.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kPrepareWarps = 16;
constexpr int kPrepareThreads = kPrepareWarps * kWarpLanes;

struct PrepareParameters {
  static constexpr char kName[] = "prepare";
  Input input;
  const int32_t* column_order;
  TensorType type;
  void* activations;
  float* token_scales;
};

// A block for each token.
PLIMSOLL_KERNEL(kPrepareThreads, 2)
void PrepareKernel(const PrepareParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x);
  const int row = InputRow(p.input, token);
  const TokenScaling scaling = ScalingOfRow(p.input, row, *SharedMemory<float[kPrepareWarps]>());
  if (Thread() == 0) p.token_scales[token] = scaling.after;
  for (int column = 8 * Thread(); column < p.input.columns; column += 8 * kPrepareThreads) {
    float values[8];
    ReadScaled(p.input, row, p.column_order, column, scaling.before, values);
    WriteFloats(p.activations, p.type, int64_t{token} * p.input.columns + column, values);
  }
}

// The product's values at kCount rows of one token, all of whose loads are in flight together.
template <int kCount>
PLIMSOLL_DEVICE void ReadProduct(const Product& product, int token, const int (&rows)[kCount],
                                 float (&values)[kCount]) {
  const float* part = product.data + int64_t{token} * product.stride;
  const float scale = product.token_scales != nullptr ? product.token_scales[token] : 1;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = 0;
#pragma unroll 4
  for (int count = 0; count < product.parts; ++count, part += product.part_stride) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] += part[rows[i]];
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    values[i] = values[i] * scale + (product.bias != nullptr ? product.bias[rows[i]] : 0);
  }
}

constexpr int kFinishThreads = 256;
constexpr int kRowsPerThread = 4;

struct FinishParameters {
  static constexpr char kName[] = "finish";
  Product product;
  Product up;  // If it has data, `product` is its gate.
  int rows;
  Output out;
  Activation activation;
  Clamping clamping;
};

// Grid: (tokens, rows / kRowsPerThread / kFinishThreads).
PLIMSOLL_KERNEL(kFinishThreads, 1)
void FinishKernel(const FinishParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x);
  const int first_row = static_cast<int>(blockIdx.y) * kFinishThreads * kRowsPerThread + Thread();
  if (first_row >= p.rows) return;
  int rows[kRowsPerThread];
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int row = first_row + i * kFinishThreads;
    rows[i] = row < p.rows ? row : first_row;
  }
  float values[kRowsPerThread];
  ReadProduct(p.product, token, rows, values);
  if (p.up.data != nullptr) {
    float up[kRowsPerThread];
    ReadProduct(p.up, token, rows, up);
#pragma unroll
    for (int i = 0; i < kRowsPerThread; ++i)
      values[i] = Gated(p.activation, p.clamping, values[i], up[i]);
  }
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    if (i == 0 || rows[i] != first_row) WriteOutput(p.out, token, rows[i], values[i]);
  }
}

void Finish(Stream& stream, int tokens, const FinishParameters& p) {
  const Grid blocks{tokens, CeilDiv(p.rows, kFinishThreads * kRowsPerThread)};
  Launch<FinishKernel>(stream, {blocks, kFinishThreads}, p);
}

constexpr int kHeadsPerBlock = 4;
constexpr int kHeadThreads = kHeadsPerBlock * kWarpLanes;

struct FinishQkvParameters {
  static constexpr char kName[] = "finish_qkv";
  Product products[3];
  QkvArgs args;
};

// Grid: (tokens, heads / kHeadsPerBlock), counting query, key and value heads. A warp takes a head.
PLIMSOLL_KERNEL(kHeadThreads, 1)
void FinishQkvKernel(const FinishQkvParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x);
  const Head head = FindHead(p.args, static_cast<int>(blockIdx.y) * kHeadsPerBlock + Warp());
  if (head.part > kValuePart) return;
  const int first_row = head.index * p.args.cache.head_dim;
  float* turned = head.part == kQueryPart
                      ? p.args.queries + int64_t{token} * p.args.query.rows + first_row
                      : SharedMemory<float>() + Warp() * kMaxHeadDim;
  FinishHead(p.args, token, head, turned, [&](int2 dims) {
    float values[2];
    ReadProduct(p.products[head.part], token, {first_row + dims.x, first_row + dims.y}, values);
    return float2{values[0], values[1]};
  });
}

constexpr int kNormWarps = 16;
constexpr int kNormThreads = kNormWarps * kWarpLanes;

struct NormalizeParameters {
  static constexpr char kName[] = "normalize";
  Input input;
  Output out;
  const int32_t* orders[kMaxMatrices];
};

// Grid: (tokens, any, orders). Each block finds its token's norm, and writes a share of the
// columns.
PLIMSOLL_KERNEL(kNormThreads, 2)
void NormalizeKernel(const NormalizeParameters p) {
  AwaitPriorKernel();
  const int token = static_cast<int>(blockIdx.x);
  const int row = InputRow(p.input, token);
  const int32_t* order = blockIdx.z == 0   ? p.orders[0]
                         : blockIdx.z == 1 ? p.orders[1]
                                           : p.orders[2];
  const int out_row = static_cast<int>(blockIdx.z) * p.input.tokens + token;
  const float factor = NormFactorOfRow(p.input, row, *SharedMemory<float[kNormWarps]>());
  for (int column = static_cast<int>(blockIdx.y) * kNormThreads + Thread();
       column < p.input.columns; column += static_cast<int>(gridDim.y) * kNormThreads) {
    const int from = order != nullptr ? order[column] : column;
    WriteOutput(p.out, out_row, column, GainedValue(p.input, row, from) * factor);
  }
}

}  // namespace

void LaunchNormalize(Stream& stream, const Input& input, std::span<const int32_t* const> orders,
                     const Output& out) {
  NormalizeParameters p{input, out};
  std::copy(orders.begin(), orders.end(), p.orders);
  const int shares = std::min(CeilDiv(stream.limits().multiprocessors, input.tokens),
                              CeilDiv(input.columns, kNormThreads));
  const Grid blocks{input.tokens, shares, static_cast<int>(orders.size())};
  Launch<NormalizeKernel>(stream, {blocks, kNormThreads, sizeof(float[kNormWarps])}, p);
}

void LaunchPrepare(Stream& stream, const Input& input, const int32_t* column_order, TensorType type,
                   const Workspace& workspace) {
  Launch<PrepareKernel>(
      stream, {{input.tokens}, kPrepareThreads, sizeof(float[kPrepareWarps])},
      PrepareParameters{input, column_order, type, workspace.activations, workspace.token_scales});
}

void LaunchFinish(Stream& stream, const Product& product, int tokens, int rows, const Output& out) {
  Finish(stream, tokens, {product, {}, rows, out});
}

void LaunchFinishGateUp(Stream& stream, const Product& gate, const Product& up,
                        const GateUpArgs& args, Clamping clamping) {
  Finish(stream, args.num_tokens,
         {gate, up, args.gate.rows, {args.out, args.gate.rows}, args.activation, clamping});
}

void LaunchFinishQkv(Stream& stream, std::span<const Product, 3> products, const QkvArgs& args) {
  const int query_heads = args.query.rows / args.cache.head_dim;
  const Grid blocks{args.batch.num_tokens,
                    CeilDiv(query_heads + 2 * args.cache.kv_heads, kHeadsPerBlock)};
  Launch<FinishQkvKernel>(stream,
                          {blocks, kHeadThreads, sizeof(float[kHeadsPerBlock][kMaxHeadDim])},
                          FinishQkvParameters{{products[0], products[1], products[2]}, args});
}

}  // namespace plimsoll::cuda
