// Qkv and Attend. A page's bytes are the back end's own, so each is checked through the other.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/arithmetic.h"
#include "kernels/footprint.h"
#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

using enum TensorType;
using reference::Distance;
using reference::Heads;
using reference::Rows;
using reference::Vector;

// One layer's cache on the device, and what it ought to hold.
class Layer {
 public:
  Layer(Rig& rig, TensorType type, const Heads& shape, int slots, int positions, int window = 0)
      : rig_(rig),
        shape_(shape),
        window_(window),
        cache_(rig.NewCache(type, shape, slots, positions)) {}

  // Runs Qkv with the matrices, norm and RoPE of `args`, and returns the queries.
  Rows RunQkv(const std::vector<Piece>& pieces, const Rows& x, QkvArgs args) {
    const int tokens = static_cast<int>(x.size());
    rig_.SetWorkspace({.step_tokens = tokens,
                       .matrix_rows = std::max(args.query.rows, args.key.rows),
                       .matrix_columns = args.query.columns,
                       .heads = shape_.heads,
                       .head_dim = shape_.head_dim});
    args.batch = rig_.NewBatch(cache_, pieces);
    args.x = rig_.Put(x);
    args.cache = cache_.device;
    args.queries = rig_.Output(tokens * args.query.rows);
    args.keys = rig_.Output(tokens * args.key.rows);
    args.values = rig_.Output(tokens * args.value.rows);
    rig_.backend().Qkv(args);
    return rig_.GetRows(args.queries, tokens, args.query.rows);
  }

  void Remember(const std::vector<Piece>& pieces, const Rows& keys, const Rows& values) {
    int token = 0;
    for (const Piece& piece : pieces) {
      for (int i = 0; i < piece.num_tokens; ++i, ++token) {
        keys_[piece.slot].push_back(keys[token]);
        values_[piece.slot].push_back(values[token]);
      }
    }
  }

  // Appends these very keys and values. Token t's input picks column t of each matrix, and the
  // norm's epsilon is so large that the norm changes nothing.
  void Append(const std::vector<Piece>& pieces, const Rows& keys, const Rows& values) {
    const int columns = RoundUp(static_cast<int>(keys.size()), 8);
    const auto transposed = [&](const Rows& rows, int width) {
      std::vector<float> weights(width * columns);
      for (size_t t = 0; t < rows.size(); ++t) {
        for (int i = 0; i < width; ++i) weights[i * columns + t] = static_cast<float>(rows[t][i]);
      }
      const auto bytes = std::as_bytes(std::span(weights));
      return rig_.PutMatrix(kF32, columns, {bytes.begin(), bytes.end()}).device;
    };
    Rows x(keys.size(), Vector(columns));
    for (size_t t = 0; t < x.size(); ++t) x[t][t] = 1;
    RunQkv(pieces, x,
           {.norm = {rig_.Put(std::vector<float>(columns, 0x1p12f)), 0x1p24f},
            .query = transposed({}, shape_.width()),
            .key = transposed(keys, shape_.kv_width()),
            .value = transposed(values, shape_.kv_width()),
            .rope_dims = 2,
            .rope_frequencies = rig_.Put(std::vector<float>{0})});
    Remember(pieces, keys, values);
  }

  // What the cache is expected to hold in place of what it was given.
  void ExpectSaturation(double largest) {
    for (auto& [slot, rows] : values_) {
      for (Vector& row : rows) {
        for (double& value : row) value = std::clamp(value, -largest, largest);
      }
    }
  }

  // The error of Attend, for the tokens last written, on random queries of this size.
  double AttendError(const std::vector<Piece>& pieces, float query_rms) {
    const Batch batch = rig_.NewBatch(cache_, pieces);
    if (window_ > 0) SpoilPagesBeforeTheWindow(pieces);
    const Rows queries = rig_.RandomRows(batch.num_tokens, shape_.width(), query_rms);
    const float scale = 1 / std::sqrt(static_cast<float>(shape_.head_dim));
    const int stride = shape_.width() + 8;
    float* out = rig_.Output(batch.num_tokens * stride);
    rig_.backend().Attend({batch, rig_.Put(queries), shape_.heads, shape_.group_size,
                           shape_.group_offset, scale, window_, cache_.device, out, stride});
    Rows expected;
    for (const Piece& piece : pieces) {
      for (int i = 0; i < piece.num_tokens; ++i) {
        const int end = piece.first_position + i + 1;
        const size_t length = window_ > 0 ? std::min(end, window_) : end;
        expected.push_back(reference::Attend(shape_, scale, queries[expected.size()],
                                             {&keys_[piece.slot][end - length], length},
                                             {&values_[piece.slot][end - length], length}));
      }
    }
    return Distance(rig_.GetRows(out, batch.num_tokens, shape_.width(), stride), expected);
  }

 private:
  void SpoilPagesBeforeTheWindow(const std::vector<Piece>& pieces) {
    const KvCache& cache = cache_.device;
    const std::vector<uint8_t> nans(KvPageBytes(cache.type, cache.kv_heads, cache.head_dim), 0xff);
    for (const Piece& piece : pieces) {
      const int count = (piece.first_position + 1 - window_) / kPageTokens;
      if (count <= 0) continue;
      const int32_t* table = cache_.page_table + piece.slot * cache_.pages_per_slot;
      for (const int32_t page : rig_.Get(table, count)) {
        rig_.backend().CopyIn(cache.pages + page * nans.size(), nans.data(), std::ssize(nans));
      }
    }
  }

  Rig& rig_;
  Heads shape_;
  int window_;
  TestCache cache_;
  std::map<int, Rows> keys_, values_;  // By slot.
};

TEST_P(BackendSuite, AnF16CacheSaturates) {
  constexpr double kLargest = 65504;
  for (const int tokens : {1, 6}) {
    Layer layer(rig(), kF16, {1, 8}, 1, 16);
    const std::vector<Piece> step = {{0, 0, tokens}};
    layer.Append(step, Rows(tokens, Vector(8)), Rows(tokens, {1e5, -1e9, 65520, 1, 0, 0, 0, 0}));
    layer.ExpectSaturation(kLargest);
    EXPECT_LE(layer.AttendError(step, 1), kLargest * tolerances().attention) << tokens << " tokens";
  }
}

std::vector<int> PositionsOf(const std::vector<Piece>& pieces) {
  std::vector<int> positions;
  for (const Piece& piece : pieces) {
    for (int i = 0; i < piece.num_tokens; ++i) positions.push_back(piece.first_position + i);
  }
  return positions;
}

// Rows that a cache of this type holds exactly, with scales that differ from block to block.
Rows ExactRows(Rig& rig, TensorType type, int rows, int width) {
  const int extreme = type == kQ4_0 ? 8 : 127;
  Rows result(rows, Vector(width));
  for (Vector& row : result) {
    for (int first = 0; first < width; first += 32) {
      const double step = (type == kQ4_0 ? 0.25 : 1.0 / 64) / (rig.random()() % 2 == 0 ? 1 : -2);
      const int count = std::min(32, width - first);
      std::uniform_int_distribution<int> level(1 - extreme, extreme - 1);
      for (int i = 0; i < count; ++i) row[first + i] = level(rig.random()) * step;
      row[first + rig.random()() % count] = extreme * step;
    }
  }
  return result;
}

double ExactStepError(Rig& rig, Layer& layer, TensorType type, const Heads& shape,
                      const std::vector<Piece>& pieces) {
  const int tokens = static_cast<int>(PositionsOf(pieces).size());
  const Rows keys = ExactRows(rig, type, tokens, shape.kv_width());
  layer.Append(pieces, keys, ExactRows(rig, type, tokens, shape.kv_width()));
  return layer.AttendError(pieces, 2);
}

TEST_P(BackendSuite, AttendMatchesForEveryKvTypeAndGrouping) {
  constexpr Heads kShapes[] = {
      {.heads = 2, .head_dim = 8},
      {.heads = 3, .head_dim = 40, .group_size = 2, .group_offset = 1},
      {.heads = 9, .head_dim = 32, .group_size = 7, .group_offset = 6},
      {.heads = 6, .head_dim = 64, .group_size = 3},
      {.heads = 2, .head_dim = 96, .group_size = 5, .group_offset = 2},
      {.heads = 4, .head_dim = 128, .group_size = 4},
      {.heads = 1, .head_dim = 256},
      {.heads = 1, .head_dim = 328},
      {.heads = 2, .head_dim = 512, .group_size = 2},
  };
  const std::vector<Piece> steps[] = {
      {{2, 0, 33}, {0, 0, 1}},
      {{2, 33, 1}},
      {{0, 1, 1}, {1, 0, 16}, {2, 34, 5}},
      {{1, 16, 1}, {2, 39, 1}, {0, 2, 1}},
  };
  for (const TensorType type : kKvTypes) {
    for (const Heads& shape : kShapes) {
      if (shape.head_dim % InfoOf(type).block_values != 0) continue;
      Layer layer(rig(), type, shape, 3, 40);
      for (const std::vector<Piece>& pieces : steps) {
        EXPECT_LE(ExactStepError(rig(), layer, type, shape, pieces), tolerances().attention)
            << InfoOf(type).name << ", head size " << shape.head_dim << ", step "
            << &pieces - steps;
      }
    }
  }
}

TEST_P(BackendSuite, AttendMatchesOverALongContext) {
  constexpr Heads kShape = {.heads = 2, .head_dim = 32, .group_size = 2};
  for (const TensorType type : {kF16, kQ8_0}) {
    Layer layer(rig(), type, kShape, 2, 600);
    EXPECT_LE(ExactStepError(rig(), layer, type, kShape, {{1, 0, 130}}), tolerances().attention);
    for (int first = 130; first < 586; first += 57) {
      const Rows keys = ExactRows(rig(), type, 57, 32);
      layer.Append({{1, first, 57}}, keys, ExactRows(rig(), type, 57, 32));
    }
    for (const std::vector<Piece>& pieces :
         {std::vector<Piece>{{1, 586, 1}}, {{0, 0, 1}, {1, 587, 1}}, {{1, 588, 9}}}) {
      EXPECT_LE(ExactStepError(rig(), layer, type, kShape, pieces), tolerances().attention)
          << InfoOf(type).name << ", position " << pieces.back().first_position;
    }
  }
}

TEST_P(BackendSuite, AttendKeepsToItsWindow) {
  constexpr Heads kShape = {.heads = 4, .head_dim = 64, .group_size = 2};
  const std::vector<Piece> steps[] = {{{1, 0, 50}},
                                      {{1, 50, 1}},
                                      {{0, 0, 20}, {1, 51, 130}},
                                      {{1, 181, 1}, {0, 20, 1}},
                                      {{1, 182, 4}},
                                      {{1, 186, 40}, {0, 21, 1}},
                                      {{1, 226, 1}}};
  for (const auto& [type, window] :
       {std::pair{kF16, 1}, {kF16, 16}, {kQ8_0, 3}, {kBF16, 37}, {kQ4_0, 150}}) {
    Layer layer(rig(), type, kShape, 2, 227, window);
    for (const std::vector<Piece>& pieces : steps) {
      EXPECT_LE(ExactStepError(rig(), layer, type, kShape, pieces), tolerances().attention)
          << "window " << window << ", step " << &pieces - steps;
    }
  }
}

// At position 0 attention returns the value as the cache holds it.
TEST_P(BackendSuite, TheCacheRoundsValuesToNearest) {
  constexpr Heads kShape = {.heads = 2, .head_dim = 64};
  // For values under 1 in size. Q4_0 has a level fewer on one side, so it may miss by a whole step.
  const std::pair<TensorType, double> limits[] = {
      {kF16, 0x1p-12}, {kBF16, 0x1p-9}, {kQ8_0, 0.5 / 127 + 0x1p-11}, {kQ4_0, 0.125}};
  const std::vector<Piece> pieces = {{0, 0, 1}, {1, 0, 1}};
  for (const auto& [type, limit] : limits) {
    Layer layer(rig(), type, kShape, 2, 1);
    Rows values = rig().RandomRows(2, kShape.kv_width(), 0.57f);
    std::fill_n(values[1].begin(), 32, 0);
    layer.Append(pieces, rig().RandomRows(2, kShape.kv_width()), values);
    EXPECT_LE(layer.AttendError(pieces, 1), limit + tolerances().attention) << InfoOf(type).name;
  }
}

TEST_P(BackendSuite, QkvProjectsRotatesAndStores) {
  struct Case {
    TensorType query, key, value;
    int head_dim, rope_dims;
    RopePairs pairs;
    int tokens;
    bool head_norms = false;
    bool shuffled = false;
    float magnitude = 1;
  };
  using enum RopePairs;
  constexpr Case kCases[] = {
      {kF32, kF32, kF32, 8, 8, kAdjacent, 3},
      {kF16, kF16, kF16, 24, 12, kHalves, 33},
      {kBF16, kBF16, kBF16, 16, 16, kHalves, 2},
      {kQ4_K, kQ4_K, kQ6_K, 32, 32, kAdjacent, 1},
      {kQ4_0, kQ8_0, kF16, 24, 10, kAdjacent, 4},
      {kF16, kQ5_K, kQ5_1, 64, 64, kHalves, 5},
      {kQ5_0, kQ4_1, kQ8_0, 16, 6, kHalves, 9},
      {kQ4_K, kBF16, kQ6_K, 8, 8, kAdjacent, 130},
      {kF32, kF32, kF32, 24, 12, kHalves, 1, true, false, 1.25f},
      {kF16, kF16, kF16, 128, 128, kHalves, 33, true},
      {kQ4_0, kQ4_0, kQ4_1, 32, 32, kHalves, 1, false, true},
      {kQ4_1, kQ4_1, kQ4_1, 64, 64, kHalves, 9, true, true},
      {kQ2_K, kQ3_K, kIQ4_XS, 32, 32, kAdjacent, 2},
      {kF16, kF16, kF16, 24, 10, kAdjacent, 2, false, false, 0.75f},
  };
  constexpr int kHidden = 256;
  constexpr double kF16Rounding = 4e-3;
  for (const Case& test : kCases) {
    SCOPED_TRACE(&test - kCases);
    const Heads shape = {.heads = 3, .head_dim = test.head_dim, .group_size = 2};
    const bool biased = test.pairs == kHalves;
    const auto matrix = [&](TensorType type, int rows) {
      const TestMatrix plain = rig().RandomMatrix(type, rows, kHidden, biased);
      return test.shuffled ? rig().Shuffled(plain) : plain;
    };
    const TestMatrix query = matrix(test.query, shape.width());
    const TestMatrix key = matrix(test.key, shape.kv_width());
    const TestMatrix value = matrix(test.value, shape.kv_width());
    const std::optional<TestNorm> query_norm =
        test.head_norms ? std::optional(rig().RandomNorm(test.head_dim)) : std::nullopt;
    const std::optional<TestNorm> key_norm =
        test.head_norms ? std::optional(rig().RandomNorm(test.head_dim)) : std::nullopt;
    const TestNorm norm = rig().RandomNorm(kHidden);
    // So few bits that a float holds every angle exactly.
    std::vector<float> frequencies(test.rope_dims / 2);
    for (size_t i = 0; i < frequencies.size(); ++i) frequencies[i] = (32.0f - i) / 64;
    Layer layer(rig(), kF16, shape, 2, test.tokens + 6);
    for (const std::vector<Piece>& pieces :
         {std::vector<Piece>{{1, 0, 6}, {0, 0, 2}}, {{1, 6, test.tokens}}}) {
      const std::vector<int> positions = PositionsOf(pieces);
      const Rows x = rig().RandomRows(static_cast<int>(positions.size()), kHidden, 2);
      Rows queries = query.Times(norm.Of(x)), keys = key.Times(norm.Of(x));
      if (test.head_norms) {
        queries = reference::NormalizeHeads(queries, query_norm->gain, norm.device.epsilon);
        keys = reference::NormalizeHeads(keys, key_norm->gain, norm.device.epsilon);
      }
      for (size_t t = 0; t < x.size(); ++t) {
        reference::Rotate(queries[t], test.head_dim, test.pairs, frequencies, positions[t],
                          test.magnitude);
        reference::Rotate(keys[t], test.head_dim, test.pairs, frequencies, positions[t],
                          test.magnitude);
      }
      const QkvArgs args = {.norm = norm.device,
                            .query = query.device,
                            .key = key.device,
                            .value = value.device,
                            .query_gain = query_norm ? query_norm->device.gain : nullptr,
                            .key_gain = key_norm ? key_norm->device.gain : nullptr,
                            .rope_pairs = test.pairs,
                            .rope_dims = test.rope_dims,
                            .rope_frequencies = rig().Put(frequencies),
                            .rope_magnitude = test.magnitude};
      EXPECT_LE(Distance(layer.RunQkv(pieces, x, args), queries), ProductTolerance(test.query));
      layer.Remember(pieces, keys, value.Times(norm.Of(x)));
      EXPECT_LE(layer.AttendError(pieces, 1), ProductTolerance(test.key) +
                                                  ProductTolerance(test.value) + kF16Rounding +
                                                  tolerances().attention);
    }
  }
}

}  // namespace
}  // namespace plimsoll
