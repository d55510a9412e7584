// Kernels that change each value by itself.
#include "base/arithmetic.h"
#include "kernels/convert_value.h"
#include "kernels/cuda/common/activations.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kGateThreads = 256;

PLIMSOLL_DEVICE int ColumnOfThread() {
  return static_cast<int>(blockIdx.y) * kGateThreads + Thread();
}

struct GateParameters {
  static constexpr char kName[] = "gate";
  GateArgs args;
};

// Both kernels' grid: (tokens, width / kGateThreads).
PLIMSOLL_KERNEL(kGateThreads, 1)
void GateKernel(const GateParameters p) {
  AwaitPriorKernel();
  const GateArgs& args = p.args;
  const int64_t token = blockIdx.x;
  const int column = ColumnOfThread();
  if (column >= args.width) return;
  float factor = args.gate[token * args.gate_stride + (args.is_one_gate ? 0 : column)];
  if (args.function == GateFunction::kSigmoid) {
    factor = 1 / (1 + expf(-factor));
  } else if (args.function != GateFunction::kIdentity) {
    factor = Gated(args.function == GateFunction::kSilu ? Activation::kSilu : Activation::kGeluTanh,
                   factor, 1);
  }
  args.out[token * args.out_stride + column] =
      args.x[token * args.x_stride + column] * factor * args.scale;
}

struct SoftCapParameters {
  static constexpr char kName[] = "soft_cap";
  Output logits;
  int width;
  float cap;
};

PLIMSOLL_KERNEL(kGateThreads, 1)
void SoftCapKernel(const SoftCapParameters p) {
  AwaitPriorKernel();
  if (ColumnOfThread() >= p.width) return;
  float& logit = p.logits.data[int64_t{blockIdx.x} * p.logits.stride + ColumnOfThread()];
  // An infinite logit must stay wrong, so that the sampler reports it.
  if (fabsf(logit) < INFINITY) logit = p.cap * tanhf(logit / p.cap);
}

constexpr int kConvertThreads = 128;
constexpr int kConvertedByThread = 8;

struct ConvertParameters {
  static constexpr char kName[] = "convert";
  ConvertArgs args;
};

// Grid: (rows, width / (kConvertThreads * kConvertedByThread)). All of a thread's loads come before
// its stores, so that they are in flight together.
PLIMSOLL_KERNEL(kConvertThreads, 1)
void ConvertKernel(const ConvertParameters p) {
  AwaitPriorKernel();
  const int first = static_cast<int>(blockIdx.y) * kConvertThreads * kConvertedByThread + Thread();
  float values[kConvertedByThread];
#pragma unroll
  for (int i = 0; i < kConvertedByThread; ++i) {
    const int column = first + i * kConvertThreads;
    values[i] = ValueToConvert(p.args, blockIdx.x, column < p.args.width ? column : 0);
  }
#pragma unroll
  for (int i = 0; i < kConvertedByThread; ++i) {
    const int column = first + i * kConvertThreads;
    if (column < p.args.width) WriteConverted(p.args, blockIdx.x, column, values[i]);
  }
}

}  // namespace

void LaunchConvert(Stream& stream, const ConvertArgs& args) {
  const int blocks = CeilDiv(args.width, kConvertThreads * kConvertedByThread);
  Launch<ConvertKernel>(stream, {{args.rows, blocks}, kConvertThreads}, ConvertParameters{args});
}

void LaunchGate(Stream& stream, const GateArgs& args) {
  Launch<GateKernel>(stream, {{args.num_tokens, CeilDiv(args.width, kGateThreads)}, kGateThreads},
                     GateParameters{args});
}

void LaunchSoftCap(Stream& stream, const LogitsArgs& args) {
  Launch<SoftCapKernel>(
      stream, {{args.num_rows, CeilDiv(args.head.rows, kGateThreads)}, kGateThreads},
      SoftCapParameters{{args.out, args.out_stride}, args.head.rows, args.soft_cap});
}

}  // namespace plimsoll::cuda
