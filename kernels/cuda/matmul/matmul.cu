// The tier on tensor cores in F16: for FP8 weights, and as the twin of int8_matmul.cu.
#include "kernels/cuda/matmul/matmul.cuh"

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {
namespace {

constexpr int kMinStepsPerPart = 4;

struct MatmulParameters {
  static constexpr char kName[] = "matmul";
  const uint16_t* activations;  // F16 [tokens, columns]
  int tokens;
  int columns;
  int steps_per_part;
  PackedMatrix matrices[kMaxMatrices];
  Product products[kMaxMatrices];
  int block_ends[kMaxMatrices];  // Blocks of rows are numbered through all matrices.
};

template <int kTiles>
constexpr int kResidentBlocks = kTiles <= 4 ? 3 : 2;

// Grid: (tokens / 8 / kTiles, rows / kBlockRows, parts of the columns).
template <int kTiles>
PLIMSOLL_KERNEL(kMatmulThreads, kResidentBlocks<kTiles>)
void MatmulKernel(const MatmulParameters p) {
  int block = static_cast<int>(blockIdx.y);
  const int which = (block >= p.block_ends[0]) + (block >= p.block_ends[1]);
  if (which > 0) block -= p.block_ends[which - 1];
  const PackedMatrix& matrix = p.matrices[which];
  const int first_token = static_cast<int>(blockIdx.x) * kTiles * 8;
  const int first_step = static_cast<int>(blockIdx.z) * p.steps_per_part;
  const WeightShare share{0, FirstRowOfLane(block), first_step,
                          min(first_step + p.steps_per_part, CeilDiv(p.columns, kStepColumns))};
  // The smaller tiles are chosen only for steps that reach into their last 16 places.
  const int places = kTiles > 4 ? p.tokens - first_token : 8 * kTiles;
  BlockTokens<kTiles> tokens{p.activations, p.columns, places, {}};
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const int token = first_token + 8 * tile + Thread() / 16;
    tokens.rows[tile] = token < p.tokens ? token : -1;
  }

  float sums[2][kTiles][4] = {};
  const auto multiply = [&](auto tag) {
    MultiplyShare<typename decltype(tag)::Block>(matrix, share, tokens, sums);
  };
  // Only the multiplying waits for the prior kernel, so without it nothing may be written.
  if (!ForQuantizedType(matrix.type, multiply) && !ForType<BlockFP8>(matrix.type, multiply)) {
    return Trap();
  }

  const Product& product = p.products[which];
  float* out = product.data + int64_t{blockIdx.z} * product.part_stride;
  VisitSums(sums, [&](int place, const float(&values)[kRowsPerLane]) {
    const int token = first_token + place;
    if (token >= p.tokens) return;
    WriteLaneRows(values, 1, share.first_row, matrix.rows, out + int64_t{token} * product.stride);
  });
}

template <int kTiles>
void LaunchWithTiles(Stream& stream, const Input& input, std::span<const Matrix> matrices,
                     const Workspace& workspace, std::span<Product> products) {
  MatmulParameters p{static_cast<const uint16_t*>(workspace.activations), input.tokens,
                     input.columns};
  Grid blocks{CeilDiv(input.tokens, 8 * kTiles), 0};
  int64_t part_values = 0;
  for (size_t i = 0; i < kMaxMatrices; ++i) {
    if (i < matrices.size()) {
      p.matrices[i] = ViewPlanes(matrices[i]);
      blocks.y += CeilDiv(matrices[i].rows, kBlockRows);
      part_values += int64_t{input.tokens} * matrices[i].rows;
    }
    p.block_ends[i] = blocks.y;
  }

  // Rows alone seldom fill the card, so the columns are cut too, as far as one wave of blocks goes.
  const int steps = CeilDiv(input.columns, kStepColumns);
  const int64_t most_parts = std::min<int64_t>(
      {stream.limits().multiprocessors * kResidentBlocks<kTiles> / (blocks.x * blocks.y),
       steps / kMinStepsPerPart, workspace.scratch_bytes / 4 / part_values});
  p.steps_per_part = CeilDiv(steps, std::max(1, static_cast<int>(most_parts)));
  blocks.z = CeilDiv(steps, p.steps_per_part);

  auto* next = static_cast<float*>(workspace.scratch);
  for (size_t i = 0; i < matrices.size(); ++i) {
    if (blocks.z > 1) {
      products[i].data = next;
      products[i].stride = matrices[i].rows;
      products[i].parts = blocks.z;
      products[i].part_stride = static_cast<int>(part_values);
      next += int64_t{input.tokens} * matrices[i].rows;
    }
    p.products[i] = products[i];
  }
  Launch<MatmulKernel<kTiles>>(stream, {blocks, kMatmulThreads, 2 * sizeof(Stage<kTiles>)}, p);
}

}  // namespace

void LaunchMatmul(Stream& stream, const Input& input, std::span<const Matrix> matrices,
                  const Workspace& workspace, std::span<Product> products) {
  const auto launch = input.tokens <= 16   ? LaunchWithTiles<2>
                      : input.tokens <= 32 ? LaunchWithTiles<4>
                                           : LaunchWithTiles<8>;
  launch(stream, input, matrices, workspace, products);
}

}  // namespace plimsoll::cuda
