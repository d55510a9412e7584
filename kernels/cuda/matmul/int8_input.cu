// Rounds a step's tokens for the int8 product.
#include "kernels/cuda/matmul/int8_input.cuh"

#include "kernels/cuda/common/activations.cuh"
#include "kernels/cuda/common/upcoming.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kRoundWarps = 16;
constexpr int kRoundThreads = kRoundWarps * kWarpLanes;
constexpr int kSpanLanes = kSpanColumns / 8;

struct RoundParameters {
  static constexpr char kName[] = "round_inputs";
  Input input;
  const int32_t* column_order;
  uint4* pieces;
  float* token_scales;
  Upcoming upcoming;
};

// Each lane brings eight values from `column` on. The whole warp takes part.
PLIMSOLL_DEVICE void WriteSpans(const RoundParameters& p, int token, int column,
                                const float (&values)[8]) {
  const float scale = WarpReduce<kSpanLanes / 2>(LargestMagnitude(values), Larger{}) / 127;
  const float inverse = scale > 1e-30f ? 1 / scale : 0;
  uint32_t words[2] = {};
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    // Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits.
    words[i / 4] |= (BitCast<uint32_t>(fmaf(values[i], inverse, 0x1.8p23f)) & 0xff) << (i % 4 * 8);
    sum += values[i];
  }
  sum = WarpReduce<2>(sum, Plus{});
  if (column >= RoundUp(p.input.columns, kInt8StepColumns)) return;

  uint4* span = p.pieces + FirstPiece(p.input.tokens, token, column / kInt8StepColumns,
                                      column / kSpanColumns % kStepSpans);
  const int piece = Lane() % kSpanLanes / 2;
  Store(reinterpret_cast<uint2*>(span + piece * kPieceStride) + Lane() % 2,
        uint2{words[0], words[1]});
  auto& facts = *reinterpret_cast<SpanFacts*>(span + kSpanQuantPieces * kPieceStride);
  if (Lane() % 2 == 0) facts.sums[piece] = FloatToF16(sum);
  if (Lane() % 4 == 0) facts.scales[piece / 2] = scale;
}

// A block for each token, and then some that only fetch weights. A token is first scaled as it
// would be for F16, so that sums of 16 values fit that type.
PLIMSOLL_KERNEL(kRoundThreads, 2)
void RoundKernel(const RoundParameters p) {
  const int token = static_cast<int>(blockIdx.x);
  if (token >= p.input.tokens) {
    PrefetchUpcoming(p.upcoming, 0, (token - p.input.tokens) * kRoundThreads + Thread(),
                     (static_cast<int>(gridDim.x) - p.input.tokens) * kRoundThreads);
    return AwaitPriorKernel();
  }
  AwaitPriorKernel();
  const int row = InputRow(p.input, token);
  const TokenScaling scaling = ScalingOfRow(p.input, row, *SharedMemory<float[kRoundWarps]>());
  if (Thread() == 0) p.token_scales[token] = scaling.after;
  for (int first = 8 * kWarpLanes * Warp(); first < p.input.columns; first += 8 * kRoundThreads) {
    const int column = first + 8 * Lane();
    float values[8] = {};
    if (column < p.input.columns) {
      ReadScaled(p.input, row, p.column_order, column, scaling.before, values);
    }
    WriteSpans(p, token, column, values);
  }
}

}  // namespace

void LaunchRoundInputs(Stream& stream, const Input& input, const int32_t* column_order,
                       const Workspace& workspace, const Upcoming& upcoming) {
  const int fetching_blocks = CeilDiv(upcoming.bytes[0], kRoundThreads * kPrefetchBytes);
  Launch<RoundKernel>(
      stream, {{input.tokens + fetching_blocks}, kRoundThreads, sizeof(float[kRoundWarps])},
      RoundParameters{input, column_order, static_cast<uint4*>(workspace.activations),
                      workspace.token_scales, upcoming});
}

}  // namespace plimsoll::cuda
