// Attention and sampling where several blocks share a row, against their twins; and padded steps.
#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "kernels/footprint.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/random_layer.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

// Its scratch is 8 MiB, so that it does not limit how work is divided.
constexpr WorkspaceShape kRoomyWorkspace = {.step_tokens = 16,
                                            .sampled_rows = 2,
                                            .matrix_rows = 2048,
                                            .matrix_columns = 2048,
                                            .vocab = 40000};

template <typename Work>
auto WithoutPaths(Backend& backend, const PathSet& off, const Work& work) {
  backend.paths()->off = off;
  const auto result = work();
  backend.paths()->off = {};
  return result;
}

// Every two bytes are a small float, which serves as a value, as a scale or as quants.
TestCache FilledCache(Rig& rig, TensorType type, const reference::Heads& shape, int slots,
                      int positions) {
  const TestCache cache = rig.NewCache(type, shape, slots, positions);
  const int64_t bytes =
      slots * cache.pages_per_slot * KvPageBytes(type, shape.kv_heads(), shape.head_dim);
  const float rms = type == TensorType::kQ8_0 ? 1.0f / 64 : type == TensorType::kQ4_0 ? 0.2f : 1;
  std::vector<uint16_t> halves;
  for (const float value : RandomFloats(rig.random(), bytes / 2, rms)) {
    halves.push_back(type == TensorType::kBF16 ? FloatToBf16(value) : FloatToF16(value));
  }
  rig.backend().CopyIn(cache.device.pages, halves.data(), bytes);
  return cache;
}

TEST_P(BackendSuite, DividedAttentionAgreesWithThePlainKernel) {
  using enum TensorType;
  struct Case {
    TensorType type;
    reference::Heads shape;
    int window;
    std::vector<Piece> pieces;
  };
  const Case cases[] = {
      // One long stream among short ones, of which one verifies a draft.
      {kF16, {4, 128, 2}, 0, {{0, 70, 1}, {1, 600, 1}, {2, 0, 1}, {3, 130, 3}}},
      // Tiles of over 16 rows, and then two tiles that are cut at the same places.
      {kQ8_0, {5, 128, 6, 1}, 0, {{0, 280, 3}}},
      {kBF16, {1, 64, 8, 3}, 0, {{0, 570, 9}}},
      {kQ4_0, {2, 64, 2}, 200, {{0, 400, 2}, {1, 50, 16}}},
      // Heads in two and in four parts.
      {kQ4_0, {2, 256, 2}, 0, {{0, 150, 1}, {1, 60, 9}}},
      {kF16, {1, 200, 4, 2}, 0, {{0, 290, 9}}},
      {kQ8_0, {2, 512, 2}, 90, {{0, 120, 2}}},
      {kF16, {1, 512, 8, 7}, 0, {{0, 140, 3}}},
  };
  rig().SetWorkspace(kRoomyWorkspace);
  for (const Case& test : cases) {
    const reference::Heads& shape = test.shape;
    int positions = 0;
    for (const Piece& piece : test.pieces) {
      positions = std::max(positions, piece.first_position + piece.num_tokens);
    }
    const TestCache cache =
        FilledCache(rig(), test.type, shape, static_cast<int>(test.pieces.size()), positions);
    const Batch batch = rig().NewBatch(cache, test.pieces);
    AttendArgs args{.batch = batch,
                    .queries = rig().Put(rig().RandomRows(batch.num_tokens, shape.width(), 2)),
                    .heads = shape.heads,
                    .group_size = shape.group_size,
                    .group_offset = shape.group_offset,
                    .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                    .window = test.window,
                    .cache = cache.device,
                    .out_stride = shape.width(),
                    .sinks = rig().Put(std::vector<float>(shape.heads, 6))};
    const auto attend = [&] {
      args.out = rig().Output(batch.num_tokens * shape.width());
      backend().Attend(args);
      return rig().GetRows(args.out, batch.num_tokens, shape.width());
    };
    const PathSet fast = Only(KernelPath::kAttentionTiles) | Only(KernelPath::kAttentionSplit);
    const reference::Rows divided = attend();
    EXPECT_LE(reference::Distance(divided, WithoutPaths(backend(), fast, attend)),
              tolerances().attention)
        << "case " << &test - cases;
    EXPECT_TRUE(attend() == divided) << "case " << &test - cases << ", in another order of blocks";
  }
}

// The batch as a graph of `rows` sees it.
Batch Padded(Rig& rig, Batch batch, int rows) {
  const auto padded = [&]<typename T>(const T* device, int count, T padding) {
    std::vector<T> values = rig.Get(device, count);
    values.resize(rows, padding);
    return rig.Put(values);
  };
  batch.runs = padded(batch.runs, batch.num_runs, plimsoll::Run{});
  batch.positions = padded(batch.positions, batch.num_tokens, 0);
  batch.slots = padded(batch.slots, batch.num_tokens, kPaddingSlot);
  batch.num_tokens = batch.num_runs = rows;
  return batch;
}

TEST_P(BackendSuite, PaddingLeavesNoStateAndChangesNoResult) {
  constexpr int kTokens = 9, kRows = 16, kHidden = 64;
  const PathSet tiles = Only(KernelPath::kAttentionTiles);
  for (const auto& [kv_type, off] :
       {std::pair{TensorType::kF16, PathSet()},
        {TensorType::kQ8_0, tiles},
        {TensorType::kF16, tiles | Only(KernelPath::kAttentionSplit)}}) {
    const LayerShape shape{kHidden, {2, 32, 2}, 32, TensorType::kQ8_0, kv_type, kRows, 3, 32};
    RandomLayer layer(rig(), shape);
    rig().SetWorkspace(shape.workspace());
    std::vector<float> x = RandomFloats(rig().random(), kTokens * kHidden);
    x.resize(kRows * kHidden, std::nanf(""));
    const int64_t cache_bytes = 6 * KvPageBytes(kv_type, 1, 32);
    const auto run = [&] {
      backend().CopyIn(layer.residual, x.data(), std::ssize(x) * 4);
      layer.Run(backend());
      return std::pair(rig().GetRows(layer.residual, kTokens, kHidden),
                       rig().Get(layer.cache.device.pages, cache_bytes));
    };
    layer.SetStep(rig(), {{2, 20, 1}, {0, 0, 5}, {1, 14, 3}});
    const Batch batch = layer.qkv.batch;
    const auto [expected, expected_cache] = WithoutPaths(backend(), off, run);
    layer.SetStep(rig(), {{0, 0, kRows}});
    layer.qkv.batch = layer.attend.batch = Padded(rig(), batch, kRows);
    const auto [actual, cache] = WithoutPaths(backend(), off, run);
    EXPECT_LE(reference::Distance(actual, expected), 1e-5) << InfoOf(kv_type).name;
    EXPECT_TRUE(cache == expected_cache) << InfoOf(kv_type).name;
  }
}

// Rows that are flat, peaked or full of ties, under each filter, alone and together.
void ExpectSlicesLikeOneBlock(Rig& rig, int rows, int vocab, int first_case, int cases) {
  const SampleSettings kinds[] = {
      {.temperature = 0.8f, .top_k = 40, .top_p = 0.9f, .num_biases = 2, .top_logprobs = 20},
      {.temperature = 1, .top_p = 0.95f, .history_row = 0, .repetition_penalty = 1.5f},
      {.temperature = 1.5f, .top_logprobs = 0},
      {.history_row = 0, .presence_penalty = 9, .top_logprobs = 2},
      {.temperature = 9, .top_k = vocab / 2, .min_p = 0.1f},
      {.temperature = 2, .top_k = 40, .mask_row = 0},
      {.temperature = 1, .top_p = 0.999f, .mask_row = 0},
  };
  std::vector<uint32_t> mask(MaskWords(vocab));
  for (const int token : {vocab / 2, vocab / 2 + 1, vocab - 1})
    mask[token / 32] |= 1u << token % 32;
  rig.SetWorkspace(kRoomyWorkspace);
  for (int test = first_case; test < first_case + cases; ++test) {
    SCOPED_TRACE(test);
    reference::Rows logits = rig.RandomRows(rows, vocab, test % 3 == 1 ? 9 : 2);
    if (test % 2 == 0)
      std::ranges::for_each(logits[0], [](double& x) { x = std::round(4 * x) / 4; });
    std::vector<uint16_t> history(rows * vocab);
    for (uint16_t& entry : history) entry = rig.random()() % 3 == 0 ? 1 : 0;
    std::vector<SampleSettings> settings(rows, kinds[test % std::size(kinds)]);
    for (int row = 0; row < rows; ++row) {
      settings[row].seed = rig.random()();
      if (settings[row].history_row == 0) settings[row].history_row = row;
    }
    SampleArgs args{.logits = rig.Put(logits),
                    .num_rows = rows,
                    .vocab = vocab,
                    .settings = rig.Put(settings),
                    .biases = rig.Put<LogitBias>({{3, 4}, {vocab - 2, 5}}),
                    .masks = rig.Put(mask)};
    const auto sample = [&] {
      args.history = rig.Put(history);
      args.results = rig.Put(std::vector<SampleResult>(rows));
      rig.backend().Sample(args);
      return std::pair(rig.Get(args.results, rows), rig.Get(args.history, history.size()));
    };
    const auto [expected, expected_history] =
        WithoutPaths(rig.backend(), Only(KernelPath::kSampleSlices), sample);
    rig.backend().paths()->taken = {};
    const auto [results, new_history] = sample();
    ASSERT_TRUE((rig.backend().paths()->taken & Only(KernelPath::kSampleSlices)).any());
    EXPECT_TRUE(new_history == expected_history);
    for (int row = 0; row < rows; ++row) {
      EXPECT_EQ(results[row].token, expected[row].token);
      EXPECT_NEAR(results[row].logprob, expected[row].logprob, 1e-5);
      for (int i = 0; i < settings[row].top_logprobs; ++i) {
        EXPECT_EQ(results[row].top_tokens[i], expected[row].top_tokens[i]);
        EXPECT_NEAR(results[row].top_logprobs[i], expected[row].top_logprobs[i], 1e-5);
      }
    }
  }
}

TEST_P(BackendSuite, SamplingInSlicesPicksWhatOneBlockPicks) {
  ExpectSlicesLikeOneBlock(rig(), 1, 5003, 0, 14);
}

TEST(CudaSampler, TheMostSlicesPickWhatOneBlockPicks) {
  ASSERT_OK_AND_ASSIGN(auto backend, cuda::CreateEmulatedBackend({86, 82, 99 << 10, 6 << 20}));
  Rig rig(std::move(backend));
  ExpectSlicesLikeOneBlock(rig, 2, 33001, 0, 3);
}

TEST_P(BackendSuite, ALogitThatIsNotFiniteSpoilsItsRowFromAnySlice) {
  rig().SetWorkspace(kRoomyWorkspace);
  for (const float bad : {std::nanf(""), INFINITY, -INFINITY}) {
    std::vector<float> logits = RandomFloats(rig().random(), 5003);
    logits[4000] = bad;
    const SampleArgs args{.logits = rig().Put(logits),
                          .num_rows = 1,
                          .vocab = 5003,
                          .settings = rig().Put<SampleSettings>({{.temperature = 1, .top_k = 5}}),
                          .results = rig().Put(std::vector<SampleResult>(1))};
    backend().Sample(args);
    EXPECT_EQ(rig().Get(args.results, 1)[0].token, -1);
  }
}

}  // namespace
}  // namespace plimsoll
