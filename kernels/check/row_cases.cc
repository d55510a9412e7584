#include <algorithm>
#include <cmath>

#include "kernels/check/trials.h"
#include "kernels/row_operations.h"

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

}  // namespace

void AddRowCases(const KernelUse& use, std::vector<KernelCase>& cases) {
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
