// The sampler with one block for each row. It serves steps whose rows fill the card by themselves,
// and is the twin of sample_slices.cu.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/sampling/row_scores.cuh"

namespace plimsoll::cuda {
namespace {

struct SampleParameters {
  static constexpr char kName[] = "sample";
  SampleArgs args;
  int first_row;
  float* scores;  // [rows of this launch, vocab rounded up to 4]
};

PLIMSOLL_KERNEL(kSampleThreads, 1)
void SampleKernel(const SampleParameters p) {
  AwaitPriorKernel();
  const SampleArgs& args = p.args;
  const int row = p.first_row + static_cast<int>(blockIdx.x);
  const SampleSettings settings = args.settings[row];
  const ScoreRange scores{p.scores + int64_t{blockIdx.x} * RoundUp(args.vocab, 4), 0, args.vocab};
  int token = -1;
  float log_sum = 0;
  if (scores.CopyLogits(args, row)) {
    if (settings.top_logprobs >= 0) {
      const uint64_t best = Best(scores);
      log_sum = ScoreOf(best) + logf(scores.SumOfExponentials(ScoreOf(best)));
      WriteTopLogprobs(scores, best, settings.top_logprobs, log_sum, args.results[row]);
    }
    scores.Adjust(args, settings);
    const uint64_t best = Best(scores);
    const Draw draw(settings, args.vocab, ScoreOf(best));
    token = draw.IsGreedy() ? TokenOf(best) : draw.Winner(scores, draw.Lowest(scores, 0));
  }
  if (Thread() == 0) WriteSample(args, row, token, log_sum);
}

}  // namespace

void LaunchSample(Stream& stream, const SampleArgs& args, const Workspace& workspace) {
  const int64_t rows_that_fit = workspace.scratch_bytes / 4 / RoundUp(args.vocab, 4);
  const int rows_at_once = static_cast<int>(std::min<int64_t>(rows_that_fit, args.num_rows));
  for (int row = 0; row < args.num_rows; row += rows_at_once) {
    const Grid blocks{std::min(rows_at_once, args.num_rows - row)};
    Launch<SampleKernel>(stream, {blocks, kSampleThreads, sizeof(SharedTallies)},
                         SampleParameters{args, row, static_cast<float*>(workspace.scratch)});
  }
}

}  // namespace plimsoll::cuda
