#include <algorithm>
#include <cmath>

#include "kernels/check/trials.h"
#include "kernels/row_operations.h"
#include "kernels/stream_operations.h"

namespace plimsoll {
namespace {

Trial HeadProductTrial(Fixture& fixture, TensorType type, int tokens) {
  constexpr int kHeads = 3, kHeadRows = 24;
  const int columns = std::max(96, InfoOf(type).block_values);
  ProjectHeadsArgs args{
      tokens,
      kHeads,
      fixture.RandomMatrix(type, kHeads * kHeadRows, columns),
      {fixture.RandomFloats(tokens * kHeads * (columns + 8)), kHeads * (columns + 8), columns + 8},
      {fixture.Output(tokens * kHeads * kHeadRows), kHeads * kHeadRows, kHeadRows}};
  args.weight.bias = nullptr;
  return OneOperation(fixture, &Backend::ProjectHeads, args, args.out.data, tokens,
                      kHeads * kHeadRows);
}

Turning TurningFor(Fixture& fixture, RopePairs pairs) {
  return {pairs, 8, fixture.Put<float>({1, 0.1f, 0.01f, 0.001f}), 1.1f};
}

// A long prompt is only cached. Then come a chunk beside a lone token, and a decode step.
Trial RowAttentionTrial(Fixture& fixture, const RowAttentionKind& kind) {
  constexpr int kHeads = Fixture::kShape.heads, kCached = 70, kTokens = 6;
  const int width = std::max(kind.key_dim, kind.first_value + kind.value_dim);
  const int64_t page_bytes = kPageTokens * RowBytes(kind.kv_type, width);
  const RowCache cache = RowCache::Of(fixture.Take(2 * TwoSequences::kPagesPerSlot * page_bytes),
                                      page_bytes, kind.kv_type, 1, width);
  float* rows = fixture.RandomFloats((kCached + kTokens) * width);
  const int split = kind.first_value > 0 ? kind.first_value : kind.value_dim;
  const FinishHeadsArgs finish{
      .rope = TurningFor(fixture, kind.first_value > 0 ? RopePairs::kHalves : RopePairs::kAdjacent),
      .count = 2,
      .parts = {
          {.x = {rows, width}, .dim = split, .norm = fixture.RandomNorm(split), .cache = cache},
          {.x = {rows + split, width},
           .dim = width - split,
           .turns = true,
           .cache = cache,
           .first_column = split}}};
  const AttendRowsArgs attend{.queries = {fixture.RandomFloats(kTokens * kHeads * kind.key_dim),
                                          kHeads * kind.key_dim, kind.key_dim},
                              .heads = kHeads,
                              .group_size = kHeads,
                              .scale = 1 / std::sqrt(static_cast<float>(kind.key_dim)),
                              .cache = cache,
                              .key_dim = kind.key_dim,
                              .first_value = kind.first_value,
                              .value_dim = kind.value_dim,
                              .out = {fixture.Output(kTokens * kHeads * kind.value_dim),
                                      kHeads * kind.value_dim, kind.value_dim}};
  TwoSequences sequences(fixture);
  const std::vector<Batch> steps = {sequences.Step(0, kCached), sequences.Step(3, 1),
                                    sequences.Step(1, 1)};
  Backend* backend = &fixture.backend();
  const auto run = [=] {
    FinishHeadsArgs next_finish = finish;
    AttendRowsArgs next = attend;
    for (const Batch& batch : steps) {
      next.batch = next_finish.batch = batch;
      backend->FinishHeads(next_finish);
      for (int i = 0; i < finish.count; ++i)
        next_finish.parts[i].x.data += batch.num_tokens * width;
      if (batch.num_tokens == kCached) continue;
      backend->AttendRows(next);
      next.queries.data = next.queries.At(batch.num_tokens, 0);
      next.out.data = next.out.At(batch.num_tokens, 0);
    }
  };
  return {run,
          [=] { return CopyOut(*backend, attend.out.data, kTokens * attend.out.token_stride); },
          kind.value_dim};
}

// The results are the numbers of the groups that a prompt's last tokens choose, in order.
Trial KeyIndexTrial(Fixture& fixture) {
  constexpr int kHeads = 4, kDim = 32, kGroup = 4, kBudget = 3, kTokens = 26, kChoosing = 8;
  constexpr int kPageBytes = 2 * kDim * (kPageTokens + kPageTokens / kGroup);
  const auto cache = [](std::byte* pages) {
    return RowCache::Of(pages, kPageBytes, TensorType::kF16, 1, kDim);
  };
  const RowCache tokens = cache(fixture.Take(2 * TwoSequences::kPagesPerSlot * kPageBytes));
  const ChooseKeysArgs args{
      TwoSequences(fixture).Step(0, kTokens),
      {fixture.RandomFloats(kTokens * kHeads * kDim), kHeads * kDim, kDim},
      kHeads,
      tokens,
      cache(tokens.StripOf(0, 1)),
      fixture.RandomNorm(kDim),
      TurningFor(fixture, RopePairs::kHalves),
      {kGroup, kBudget, fixture.Put(std::vector<int32_t>(kTokens * kBudget))}};
  const FinishHeadsArgs store{
      .batch = args.batch,
      .count = 1,
      .parts = {{.x = {fixture.RandomFloats(kTokens * kDim), kDim}, .dim = kDim, .cache = tokens}}};
  Backend* backend = &fixture.backend();
  const auto read = [=]() -> absl::StatusOr<std::vector<float>> {
    ASSIGN_OR_RETURN(std::vector<int32_t> chosen,
                     CopyOut(*backend, args.choice.chosen + (kTokens - kChoosing) * kBudget,
                             kChoosing * kBudget));
    for (auto row = chosen.begin(); row != chosen.end(); row += kBudget)
      std::sort(row, row + kBudget);
    return std::vector<float>(chosen.begin(), chosen.end());
  };
  const auto run = [=] {
    backend->FinishHeads(store);
    backend->ChooseKeys(args);
  };
  return {run, read, kBudget};
}

// Each step's result goes into the next, with n-grams over two steps between them.
Trial StreamsTrial(Fixture& fixture) {
  constexpr int kStreams = 4, kHidden = 264, kWidth = kStreams * kHidden, kTokens = 5, kTaps = 3;
  float* narrow = fixture.RandomFloats(kTokens * kHidden);
  float *streams = fixture.Output(kTokens * kWidth), *normed = fixture.Output(kTokens * kWidth);
  const float* gates = fixture.RandomFloats(kTokens * kWidth);
  const RmsNorm norm = fixture.RandomNorm(kWidth);
  const NgramArgs ngrams{.streams = kStreams,
                         .hidden = kHidden,
                         .x = streams,
                         .keys = fixture.RandomFloats(kTokens * kWidth),
                         .values = fixture.RandomFloats(kTokens * kHidden),
                         .key_gain = norm.gain,
                         .query_gain = fixture.RandomNorm(kWidth).gain,
                         .filter_gain = fixture.RandomNorm(kWidth).gain,
                         .epsilon = norm.epsilon,
                         .filters = fixture.RandomFloats(kWidth * kTaps, 0.5f),
                         .taps = kTaps,
                         .dilation = 2,
                         .states = fixture.Output(2 * 4 * kWidth)};
  TwoSequences sequences(fixture);
  std::vector<Batch> steps = {sequences.Step(3, 0), sequences.Step(2, 0)};
  steps[0].page_table = fixture.Put<int32_t>({1, 1});
  steps[1].page_table = fixture.Put<int32_t>({1, 0});
  Backend* backend = &fixture.backend();
  const auto run = [=] {
    const auto apply = [&](StreamsArgs::Step step, float* wide, const float* other) {
      backend->Streams({step, kTokens, kStreams, kHidden, wide, narrow, other, norm});
    };
    apply(StreamsArgs::kSpread, streams, nullptr);
    NgramArgs next = ngrams;
    for (const Batch& batch : steps) {
      next.batch = batch;
      backend->Ngram(next);
      next.x += batch.num_tokens * kWidth;
      next.keys += batch.num_tokens * kWidth;
      next.values += batch.num_tokens * kHidden;
    }
    apply(StreamsArgs::kNormalize, normed, streams);
    apply(StreamsArgs::kMix, normed, gates);
    apply(StreamsArgs::kInject, streams, gates);
  };
  return {run, [=] { return CopyOut(*backend, streams, kTokens * kWidth); }, kHidden};
}

}  // namespace

void AddRowCases(const KernelUse& use, std::vector<KernelCase>& cases) {
  if (use.has_key_index) cases.push_back({"index of sparse attention", 1e-6, KeyIndexTrial});
  if (use.has_streams) cases.push_back({"residual streams and n-grams", 1e-3, StreamsTrial});
  for (const TensorType type : use.head_products) {
    for (const int tokens : {1, 19}) {
      cases.push_back({fmt::format("{} product by heads, {} at a time", InfoOf(type).name, tokens),
                       0.04,
                       [=](Fixture& fixture) { return HeadProductTrial(fixture, type, tokens); }});
    }
  }
  for (const RowAttentionKind& kind : use.row_attention) {
    cases.push_back({fmt::format("attention over {} rows, with keys of {} and values of {}",
                                 InfoOf(kind.kv_type).name, kind.key_dim, kind.value_dim),
                     kind.kv_type == TensorType::kQ4_0 ? 0.25 : 0.04,
                     [=](Fixture& fixture) { return RowAttentionTrial(fixture, kind); }});
  }
}

}  // namespace plimsoll
