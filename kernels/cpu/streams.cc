#include <algorithm>

#include "kernels/cpu/operations.h"
#include "kernels/stream_operations.h"

namespace plimsoll::cpu {
namespace {

constexpr int kStreamTaskColumns = 256;

// Calls work(row, column) for each of `rows` times `columns`.
template <typename Work>
void ForEachColumn(const Context& context, int rows, int columns, const Work& work) {
  const int pieces = CeilDiv(columns, kStreamTaskColumns);
  context.pool.Run(rows * pieces, [&](int index) {
    const int first = index % pieces * kStreamTaskColumns;
    for (int column = first; column < std::min(columns, first + kStreamTaskColumns); ++column) {
      work(index / pieces, column);
    }
  });
}

}  // namespace

void Execute(const Context& context, const StreamsArgs& args) {
  const int64_t hidden = args.hidden;
  if (args.step == StreamsArgs::kSpread || args.step == StreamsArgs::kMix) {
    return ForEachColumn(context, args.num_tokens, args.hidden,
                         [&](int token, int column) { args.Apply(token, column); });
  }
  context.pool.Run(args.num_tokens * args.streams, [&](int row) {
    float* out = args.wide + row * hidden;
    if (args.step == StreamsArgs::kInject) {
      const float* result = args.narrow + row / args.streams * hidden;
      const float factor = 2 * SigmoidOf(args.other[row]);
      for (int i = 0; i < hidden; ++i) out[i] += factor * result[i];
      return;
    }
    const float* x = args.other + row * hidden;
    const float* gain = args.norm.gain + row % args.streams * hidden;
    const float factor = context.kernels.norm_factor(x, args.hidden, args.norm.epsilon) /
                         static_cast<float>(args.streams);
    for (int i = 0; i < hidden; ++i) out[i] = x[i] * factor * gain[i];
  });
}

void Execute(const Context& context, const NgramArgs& args) {
  context.pool.Run(args.batch.num_tokens * args.streams, [&](int row) {
    const int token = row / args.streams, stream = row % args.streams;
    NgramArgs::Sums sums;
    for (int i = 0; i < args.hidden; ++i) args.Add(token, stream, i, sums);
    const NgramArgs::Factors factors = args.FactorsOf(sums);
    for (int i = 0; i < args.hidden; ++i) args.Gate(token, stream, i, factors);
  });
  ForEachColumn(context, args.batch.num_runs, args.streams * args.hidden,
                [&](int run, int channel) { args.Convolve(args.batch.runs[run], channel); });
}

}  // namespace plimsoll::cpu
