// The sampler with a block for each slice of a row, in three kernels. The first makes the scores
// and finds each slice's best. The second, which then knows the row's best, lists the tokens of
// each slice that could still win. The third does with those few what sample.cu does with all, and
// so picks the same token.
#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/sampling/row_scores.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kMostSlices = kWarpLanes;
constexpr int kLeastSliceTokens = kSampleThreads;
// The best of a slice with a logit that is not finite. It beats all others.
constexpr uint64_t kSpoiled = ~uint64_t{0};

struct alignas(16) Slice {
  uint64_t best;  // Of the scores.
  // These three are of the logits, and only if log-probabilities are asked for.
  uint64_t likeliest[kMaxTopLogprobs];
  float largest_logit;
  float exponentials;  // The sum of exp(logit - largest_logit).
  // From the second kernel.
  uint64_t unlisted_weight;
  int listed;
};

struct SlicedRows {
  SampleArgs args;
  int slices;
  int slice_tokens;  // A multiple of 4.
  Slice* summaries;  // [rows, slices]
  float* scores;     // [rows, slices * slice_tokens]
  int32_t* lists;    // The same. A slice's list starts where its scores do.

  // The grids are (rows, slices), and (rows) for the last kernel.
  PLIMSOLL_DEVICE static int Row() { return static_cast<int>(blockIdx.x); }
  PLIMSOLL_DEVICE static int OwnSlice() { return static_cast<int>(blockIdx.y); }

  PLIMSOLL_DEVICE Slice& Summary(int slice) const { return summaries[Row() * slices + slice]; }
  PLIMSOLL_DEVICE float* RowScores() const { return scores + Row() * slices * slice_tokens; }
  PLIMSOLL_DEVICE int32_t* List(int slice) const {
    return lists + (Row() * slices + slice) * slice_tokens;
  }
  PLIMSOLL_DEVICE ScoreRange OwnScores() const {
    const int begin = OwnSlice() * slice_tokens;
    return {RowScores(), begin, min(begin + slice_tokens, args.vocab)};
  }

  // Combines value_of(summary) over the row's slices. For a whole warp.
  template <typename T, typename Value, typename Combine>
  PLIMSOLL_DEVICE T OverSlices(T nothing, Value value_of, Combine combine) const {
    return WarpReduce(Lane() < slices ? value_of(Summary(Lane())) : nothing, combine);
  }
  PLIMSOLL_DEVICE uint64_t BestOfRow() const {
    return OverSlices(
        uint64_t{0}, [](const Slice& slice) { return slice.best; }, Larger{});
  }
};

struct ScoreSlicesParameters : SlicedRows {
  static constexpr char kName[] = "score_slices";
};
struct SieveSlicesParameters : SlicedRows {
  static constexpr char kName[] = "sieve_slices";
};
struct PickTokenParameters : SlicedRows {
  static constexpr char kName[] = "pick_token";
};

PLIMSOLL_KERNEL(kSampleThreads, 1)
void ScoreSlicesKernel(const ScoreSlicesParameters p) {
  AwaitPriorKernel();
  const SampleSettings settings = p.args.settings[p.Row()];
  const ScoreRange scores = p.OwnScores();
  Slice& summary = p.Summary(p.OwnSlice());
  uint64_t best = kSpoiled;
  if (scores.CopyLogits(p.args, p.Row())) {
    if (settings.top_logprobs >= 0) {
      best = Best(scores);
      const float exponentials = scores.SumOfExponentials(ScoreOf(best));
      if (Thread() == 0) {
        summary.largest_logit = ScoreOf(best);
        summary.exponentials = exponentials;
      }
      Rank(scores, best, settings.top_logprobs,
           [&](int rank, uint64_t candidate) { summary.likeliest[rank] = candidate; });
    }
    scores.Adjust(p.args, settings);
    best = Best(scores);
  }
  if (Thread() == 0) summary.best = best;
}

PLIMSOLL_KERNEL(kSampleThreads, 1)
void SieveSlicesKernel(const SieveSlicesParameters p) {
  AwaitPriorKernel();
  const SampleSettings settings = p.args.settings[p.Row()];
  // A spoiled row's best is NaN, so it ends here too.
  const Draw draw(settings, p.args.vocab, ScoreOf(p.BestOfRow()));
  if (draw.IsGreedy()) return;
  const ScoreRange scores = p.OwnScores();
  int32_t* list = p.List(p.OwnSlice());
  Slice& summary = p.Summary(p.OwnSlice());
  if (!draw.has_top_k && settings.top_p >= 1) {
    const int winner = draw.Winner(scores, -INFINITY);
    if (Thread() != 0) return;
    list[0] = winner;
    summary.listed = winner >= 0 ? 1 : 0;
    summary.unlisted_weight = 0;
    return;
  }

  // The row's top k are among their slices' top k. Without top_k, a token is left out if a whole
  // vocabulary of its like would weigh less than top_p cuts off. The 4 is room for rounding.
  SharedTallies& shared = Tallies();
  if (Thread() == 0) shared.listed = 0;
  __syncthreads();
  const float lowest = draw.has_top_k ? draw.LowestOfTopK(scores) : -INFINITY;
  const float faintest = draw.has_top_k
                             ? -INFINITY
                             : logf((1 - settings.top_p) / static_cast<float>(4 * p.args.vocab));
  uint64_t unlisted_weight = 0;
  scores.ForEach([&](float score, int token) {
    if (score < lowest || score == -INFINITY) return;
    if (draw.Tempered(score) < faintest) {
      unlisted_weight += draw.Weight(score);
    } else {
      list[atomicAdd(&shared.listed, 1u)] = token;
    }
  });
  unlisted_weight = BlockReduce(unlisted_weight, Plus{}, shared.candidates);
  if (Thread() != 0) return;
  summary.listed = static_cast<int>(shared.listed);
  summary.unlisted_weight = unlisted_weight;
}

// The likeliest logits of all the slices, one for each thread.
struct LikeliestLogits {
  uint64_t candidate;

  PLIMSOLL_DEVICE LikeliestLogits(const SlicedRows& rows, int count)
      : candidate(Lane() < rows.slices && Warp() < count ? rows.Summary(Lane()).likeliest[Warp()]
                                                         : 0) {}

  template <typename Visitor>
  PLIMSOLL_DEVICE void ForEach(Visitor visit) const {
    if (candidate != 0) visit(ScoreOf(candidate), TokenOf(candidate));
  }
};
static_assert(kMaxTopLogprobs <= kSampleWarps);

// The tokens on all the slices' lists. Each list has an equal number of warps.
struct ListedScores {
  const float* scores;
  const int32_t* list;
  int first, count, stride;

  PLIMSOLL_DEVICE explicit ListedScores(const SlicedRows& rows)
      : scores(rows.RowScores()), stride(kSampleWarps / rows.slices * kWarpLanes) {
    const int slice = Thread() / stride;
    list = rows.List(min(slice, rows.slices - 1));
    first = Thread() % stride;
    count = slice < rows.slices ? rows.Summary(slice).listed : 0;
  }

  template <typename Visitor>
  PLIMSOLL_DEVICE void ForEach(Visitor visit) const {
#pragma unroll 4
    for (int i = first; i < count; i += stride) visit(scores[list[i]], list[i]);
  }
};

PLIMSOLL_DEVICE float LogSumOfRow(const SlicedRows& rows) {
  const float largest = rows.OverSlices(
      -INFINITY, [](const Slice& slice) { return slice.largest_logit; }, Larger{});
  const auto rescaled = [=](const Slice& slice) {
    return slice.exponentials * expf(slice.largest_logit - largest);
  };
  return largest + logf(rows.OverSlices(0.0f, rescaled, Plus{}));
}

PLIMSOLL_KERNEL(kSampleThreads, 1)
void PickTokenKernel(const PickTokenParameters p) {
  AwaitPriorKernel();
  const SampleSettings settings = p.args.settings[p.Row()];
  const uint64_t best = p.BestOfRow();
  int token = -1;
  float log_sum = 0;
  if (best != kSpoiled) {
    if (settings.top_logprobs >= 0) {
      log_sum = LogSumOfRow(p);
      const LikeliestLogits logits(p, settings.top_logprobs);
      WriteTopLogprobs(logits, Best(logits), settings.top_logprobs, log_sum,
                       p.args.results[p.Row()]);
    }
    token = TokenOf(best);
    if (const Draw draw(settings, p.args.vocab, ScoreOf(best)); !draw.IsGreedy()) {
      const ListedScores scores(p);
      const uint64_t unlisted_weight = p.OverSlices(
          uint64_t{0}, [](const Slice& slice) { return slice.unlisted_weight; }, Plus{});
      token = draw.Winner(scores, draw.Lowest(scores, unlisted_weight));
    }
  }
  if (Thread() == 0) WriteSample(p.args, p.Row(), token, log_sum);
}

// A slice for each multiprocessor. Its pointers are yet to be set.
SlicedRows CutIntoSlices(const DeviceLimits& limits, const SampleArgs& args) {
  const int most = std::min(kMostSlices, CeilDiv(args.vocab, kLeastSliceTokens));
  const int wanted = std::clamp(limits.multiprocessors / args.num_rows, 1, most);
  const int slice_tokens = RoundUp(CeilDiv(args.vocab, wanted), 4);
  return {args, CeilDiv(args.vocab, slice_tokens), slice_tokens};
}

}  // namespace

bool ShouldSampleInSlices(const DeviceLimits& limits, const SampleArgs& args,
                          const Workspace& workspace) {
  const SlicedRows rows = CutIntoSlices(limits, args);
  const int64_t slice_bytes = int64_t{sizeof(Slice)} + int64_t{8} * rows.slice_tokens;
  return rows.slices > 1 && slice_bytes * rows.slices * args.num_rows <= workspace.scratch_bytes;
}

void LaunchSampleInSlices(Stream& stream, const SampleArgs& args, const Workspace& workspace) {
  SlicedRows rows = CutIntoSlices(stream.limits(), args);
  const int all_slices = args.num_rows * rows.slices;
  rows.summaries = static_cast<Slice*>(workspace.scratch);
  rows.scores = reinterpret_cast<float*>(rows.summaries + all_slices);
  rows.lists = reinterpret_cast<int32_t*>(rows.scores + all_slices * rows.slice_tokens);
  const LaunchShape by_slice{{args.num_rows, rows.slices}, kSampleThreads, sizeof(SharedTallies)};
  Launch<ScoreSlicesKernel>(stream, by_slice, ScoreSlicesParameters{rows});
  Launch<SieveSlicesKernel>(stream, by_slice, SieveSlicesParameters{rows});
  Launch<PickTokenKernel>(stream, {{args.num_rows}, kSampleThreads, sizeof(SharedTallies)},
                          PickTokenParameters{rows});
}

}  // namespace plimsoll::cuda
