// Several residual streams, and the n-grams that are added to them.

#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/stream_operations.h"

namespace plimsoll::cuda {
namespace {

constexpr int kStreamWarps = 8;
constexpr int kStreamThreads = kStreamWarps * kWarpLanes;
using StreamSlots = float[kStreamWarps];

struct StreamsParameters {
  static constexpr char kName[] = "streams";
  StreamsArgs args;
};

// Grid: (tokens, streams) to normalise, and otherwise (tokens, columns / kStreamThreads).
PLIMSOLL_KERNEL(kStreamThreads, 1)
void StreamsKernel(const StreamsParameters p) {
  AwaitPriorKernel();
  const StreamsArgs& args = p.args;
  if (args.step != StreamsArgs::kNormalize) {
    const int column = static_cast<int>(blockIdx.y) * kStreamThreads + Thread();
    if (column < args.hidden) args.Apply(blockIdx.x, column);
    return;
  }
  const int64_t first = (int64_t{blockIdx.x} * args.streams + blockIdx.y) * args.hidden;
  const float* gain = args.norm.gain + int64_t{blockIdx.y} * args.hidden;
  float squares = 0;
  for (int i = Thread(); i < args.hidden; i += kStreamThreads) {
    squares += args.other[first + i] * args.other[first + i];
  }
  squares = BlockReduce(squares, Plus{}, *SharedMemory<StreamSlots>());
  const float size = sqrtf(squares / static_cast<float>(args.hidden) + args.norm.epsilon) *
                     static_cast<float>(args.streams);
  for (int i = Thread(); i < args.hidden; i += kStreamThreads) {
    args.wide[first + i] = args.other[first + i] / size * gain[i];
  }
}

struct NgramGateParameters {
  static constexpr char kName[] = "gate_ngrams";
  NgramArgs args;
};

// Grid: (tokens, streams).
PLIMSOLL_KERNEL(kStreamThreads, 1)
void NgramGateKernel(const NgramGateParameters p) {
  AwaitPriorKernel();
  const NgramArgs& args = p.args;
  const int stream = static_cast<int>(blockIdx.y);
  NgramArgs::Sums sums;
  for (int i = Thread(); i < args.hidden; i += kStreamThreads)
    args.Add(blockIdx.x, stream, i, sums);
  StreamSlots& slots = *SharedMemory<StreamSlots>();
  sums.keys = BlockReduce(sums.keys, Plus{}, slots);
  sums.queries = BlockReduce(sums.queries, Plus{}, slots);
  sums.values = BlockReduce(sums.values, Plus{}, slots);
  sums.product = BlockReduce(sums.product, Plus{}, slots);
  const NgramArgs::Factors factors = args.FactorsOf(sums);
  for (int i = Thread(); i < args.hidden; i += kStreamThreads)
    args.Gate(blockIdx.x, stream, i, factors);
}

struct NgramFilterParameters {
  static constexpr char kName[] = "convolve_ngrams";
  NgramArgs args;
};

// Grid: (runs, channels / 32).
PLIMSOLL_KERNEL(kWarpLanes, 1)
void NgramFilterKernel(const NgramFilterParameters p) {
  AwaitPriorKernel();
  const Run run = p.args.batch.runs[blockIdx.x];
  const int channel = static_cast<int>(blockIdx.y) * kWarpLanes + Thread();
  if (run.num_tokens > 0 && channel < p.args.streams * p.args.hidden) p.args.Convolve(run, channel);
}

}  // namespace

void LaunchStreams(Stream& stream, const StreamsArgs& args) {
  const int pieces =
      args.step == StreamsArgs::kNormalize ? args.streams : CeilDiv(args.hidden, kStreamThreads);
  Launch<StreamsKernel>(stream, {{args.num_tokens, pieces}, kStreamThreads, sizeof(StreamSlots)},
                        StreamsParameters{args});
}

void LaunchNgram(Stream& stream, const NgramArgs& args) {
  Launch<NgramGateKernel>(
      stream, {{args.batch.num_tokens, args.streams}, kStreamThreads, sizeof(StreamSlots)},
      NgramGateParameters{args});
  Launch<NgramFilterKernel>(
      stream, {{args.batch.num_runs, CeilDiv(args.streams * args.hidden, kWarpLanes)}, kWarpLanes},
      NgramFilterParameters{args});
}

}  // namespace plimsoll::cuda
