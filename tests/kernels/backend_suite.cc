// The fixture, memory, and the matrix operations.
#include "tests/kernels/backend_suite.h"

#include <algorithm>
#include <cmath>

#include "kernels/blocks.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {

void BackendSuite::SetUp() {
  ASSERT_OK_AND_ASSIGN(std::unique_ptr<Backend> created, GetParam().create());
  if (created == nullptr) GTEST_SKIP() << GetParam().skip_reason;
  rig_.emplace(std::move(created));
}

void BackendSuite::TearDown() {
  if (!rig_) return;
  EXPECT_TRUE(rig_->GuardsIntact());
}

double BackendSuite::ProductTolerance(TensorType type) const {
  return TakesInt8Inputs(type) ? tolerances().quantized_product : tolerances().float_product;
}

namespace {

using enum TensorType;
using reference::Distance;
using reference::Rows;

// On both sides of each change of kernel.
constexpr int kTokenCounts[] = {1, 2, 3, 4, 5, 9, 33, 130};

// More than 256, and no multiple of more than it has to be.
int AwkwardColumns(const TensorTypeInfo& info) {
  return RoundUp(257, std::max(8, info.block_values));
}

Rows Project(Rig& rig, const TestMatrix& weight, const Rows& x, const Rows& residual = {}) {
  const int tokens = static_cast<int>(x.size());
  const int rows = weight.device.rows;
  rig.SetWorkspace(
      {.step_tokens = tokens, .matrix_rows = rows, .matrix_columns = weight.device.columns});
  float* out = residual.empty() ? rig.Output(tokens * rows) : rig.Put(residual);
  rig.backend().Project({rig.Put(x), tokens, weight.device, !residual.empty(), out});
  return rig.GetRows(out, tokens, rows);
}

TEST_P(BackendSuite, MemoryIsZeroedAlignedAndCopied) {
  ASSERT_OK_AND_ASSIGN(const MemoryInfo memory, backend().Memory());
  EXPECT_GT(memory.free_bytes, 0);
  EXPECT_LE(memory.free_bytes, memory.total_bytes);
  EXPECT_THAT(backend().Allocate(int64_t{1} << 46),
              FailsWith(absl::StatusCode::kResourceExhausted, ""));

  ASSERT_OK_AND_ASSIGN(const DeviceBuffer buffer, backend().Allocate(5000));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % kDeviceAlignment, 0u);
  EXPECT_TRUE(rig().Get(buffer.get(), 5000) == std::vector<std::byte>(5000));

  int32_t* numbers = rig().Put(std::vector<int32_t>{1, 2, 3, 4});
  backend().Zero(numbers + 1, 2 * sizeof(int32_t));
  EXPECT_EQ(rig().Get(numbers, 4), (std::vector<int32_t>{1, 0, 0, 4}));
}

TEST_P(BackendSuite, EmbedReadsItsOwnRowsAndZeroesTheRest) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    const int columns = AwkwardColumns(info);
    const TestMatrix table = rig().RandomMatrix(info.type, 37, columns);
    float* out = rig().Output(6 * columns);
    backend().Embed({table.device, 100, 0.5f,
                     rig().Put(std::vector<int32_t>{136, 99, 100, 137, 117, 132}), 6, out});
    const reference::Vector zeros(columns);
    const Rows& rows = table.values;
    const Rows halves = rig().GetRows(out, 6, columns);
    EXPECT_EQ(Distance(reference::Add(halves, halves),
                       {rows[36], zeros, rows[0], zeros, rows[17], rows[32]}),
              0)
        << info.name;
  }
}

TEST_P(BackendSuite, ProjectMatchesForEveryTypeAndTokenCount) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    const int columns = AwkwardColumns(info);
    const TestMatrix weight = rig().RandomMatrix(info.type, 37, columns);
    for (const int tokens : kTokenCounts) {
      const Rows x = rig().RandomRows(tokens, columns);
      EXPECT_LE(Distance(Project(rig(), weight, x), weight.Times(x)), ProductTolerance(info.type))
          << info.name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, ProjectAddsBiasAndResidualAtTheSmallestAndOddShapes) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    const int columns = std::max(8, info.block_values);
    for (const auto& [rows, tokens] : {std::pair{1, 1}, {3, 33}, {70, 2}, {17, 7}, {5, 130}}) {
      const TestMatrix weight = rig().RandomMatrix(info.type, rows, columns, /*with_bias=*/true);
      const Rows x = rig().RandomRows(tokens, columns);
      const Rows residual = rig().RandomRows(tokens, rows);
      EXPECT_LE(
          Distance(Project(rig(), weight, x, residual), reference::Add(weight.Times(x), residual)),
          ProductTolerance(info.type))
          << info.name << ", " << rows << " rows, " << tokens << " tokens";
    }
  }
}

// With nothing lost to the rounding of inputs, one wrong bit of one weight shows.
TEST_P(BackendSuite, ProjectIsExactOnInputsThatEightBitsHold) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.block_values == 1) continue;
    const int columns = AwkwardColumns(info);
    const TestMatrix weight = rig().RandomMatrix(info.type, 33, columns);
    for (const int tokens : {1, 2, 15}) {
      Rows x = rig().RandomRows(tokens, columns, 70);
      for (reference::Vector& row : x) {
        for (int i = 0; i < columns; ++i) row[i] = (i % 32 == 5 ? 127 : std::round(row[i])) / 64;
      }
      std::fill_n(x[0].begin() + 32, 32, 0);  // As beside a tensor-parallel cut.
      EXPECT_LE(Distance(Project(rig(), weight, x), weight.Times(x)), tolerances().float_product)
          << info.name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, ProjectDoesNotOverflowOnExtremeQuants) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.block_values == 1) continue;
    std::vector<std::byte> bytes;
    VisitBlock(info.type, [&](auto tag) {
      using Block = typename decltype(tag)::Block;
      for (const int filler : {0x00, 0x7f, 0x80, 0xff}) {
        Block block;
        std::memset(static_cast<void*>(&block), filler, sizeof(block));
        if constexpr (requires { block.scale; }) block.scale = FloatToF16(0x1p-10f);
        if constexpr (requires { block.offset; }) block.offset = 0;
        if constexpr (requires { block.minimum; }) block.minimum = 0;
        if constexpr (Block::kType == kMXFP4) block.exponent = 120;
        if constexpr (Block::kType == kFP8) block.factor = 0x1p-10f;
        if constexpr (Block::kType == kIQ1_M) block.codes[3] = (block.codes[3] & 0xfff) | 0x2000;
        if constexpr (Block::kType == kQ6_K) std::fill_n(block.groups, 16, filler | 3);
        const auto view = std::as_bytes(std::span(&block, 1));
        bytes.insert(bytes.end(), view.begin(), view.end());
      }
    });
    const TestMatrix weight = rig().PutMatrix(info.type, info.block_values, bytes);
    for (const int tokens : {2, 6}) {
      Rows x;
      for (int t = 0; t < tokens; ++t) x.emplace_back(info.block_values, t % 2 == 0 ? 1 : -1);
      const Rows expected = weight.Times(x);
      const double size = Distance(expected, Rows(tokens, reference::Vector(4)));
      EXPECT_LE(Distance(Project(rig(), weight, x), expected), size * tolerances().float_product)
          << info.name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, GateUpMatchesWithLikeAndMixedTypes) {
  constexpr int kRows = 43, kColumns = 256;
  constexpr int kTypes = std::size(kTensorTypes);
  for (int i = 0; i < 2 * kTypes; ++i) {
    const bool mixed = i >= kTypes;
    const TensorTypeInfo& gate_info = kTensorTypes[i % kTypes];
    const TensorTypeInfo& up_info = kTensorTypes[(mixed ? i + 2 : i) % kTypes];
    const int tokens = kTokenCounts[i % std::size(kTokenCounts)];
    const Activation activation = i % 3 == 1 ? Activation::kGeluTanh : Activation::kSilu;
    TestMatrix gate = rig().RandomMatrix(gate_info.type, kRows, kColumns, mixed);
    TestMatrix up = rig().RandomMatrix(up_info.type, kRows, kColumns, mixed);
    if (i % 5 == 3) gate = rig().Shuffled(gate);
    if (i % 5 >= 3) up = rig().Shuffled(up);
    const TestNorm norm = rig().RandomNorm(kColumns);
    const Rows x = rig().RandomRows(tokens, kColumns, 2);
    float* out = rig().Output(tokens * kRows);
    rig().SetWorkspace({.step_tokens = tokens, .matrix_rows = kRows, .matrix_columns = kColumns});
    backend().GateUp({rig().Put(x), tokens, norm.device, gate.device, up.device, activation, out});
    // Each factor's error is multiplied by the other factor.
    EXPECT_LE(Distance(rig().GetRows(out, tokens, kRows),
                       reference::Gate(gate.Times(norm.Of(x)), up.Times(norm.Of(x)), activation)),
              2 * (ProductTolerance(gate_info.type) + ProductTolerance(up_info.type)))
        << gate_info.name << " and " << up_info.name << ", " << tokens << " tokens";
  }
}

TEST_P(BackendSuite, ProjectFollowsAColumnOrder) {
  for (const TensorType type : {kQ4_0, kQ4_1}) {
    const TestMatrix weight = rig().Shuffled(rig().RandomMatrix(type, 37, 288, /*with_bias=*/true));
    for (const int tokens : kTokenCounts) {
      const Rows x = rig().RandomRows(tokens, 288);
      EXPECT_LE(Distance(Project(rig(), weight, x), weight.Times(x)), ProductTolerance(type))
          << InfoOf(type).name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, AddNormedAddsToWhatIsThere) {
  for (const auto& [tokens, hidden] : {std::pair{1, 8}, {3, 264}, {33, 1160}}) {
    const TestNorm norm = rig().RandomNorm(hidden);
    const Rows x = rig().RandomRows(tokens, hidden, 3), residual = rig().RandomRows(tokens, hidden);
    float* out = rig().Put(residual);
    backend().AddNormed({rig().Put(x), tokens, hidden, norm.device, out});
    EXPECT_LE(Distance(rig().GetRows(out, tokens, hidden), reference::Add(norm.Of(x), residual)),
              tolerances().float_product);
  }
}

TEST_P(BackendSuite, LogitsComeFromTheChosenRowsAndKeepToTheirStride) {
  constexpr int kVocab = 75, kStride = 81, kTokens = 131;
  int next_count = 0;
  for (const TensorTypeInfo& info : kTensorTypes) {
    const int columns = AwkwardColumns(info);
    const int count = kTokenCounts[next_count++ % std::size(kTokenCounts)];
    const TestMatrix head = rig().RandomMatrix(info.type, kVocab, columns);
    const TestNorm norm = rig().RandomNorm(columns);
    const Rows x = rig().RandomRows(kTokens, columns, 3);
    std::vector<int32_t> rows;
    Rows chosen;
    for (int i = 0; i < count; ++i) chosen.push_back(x[rows.emplace_back((7 + 50 * i) % kTokens)]);
    float* out = rig().Output(count * kStride + 1) + 1;
    rig().SetWorkspace({.step_tokens = kTokens,
                        .sampled_rows = count,
                        .matrix_rows = 8,
                        .matrix_columns = columns,
                        .vocab = kStride});
    backend().Logits(
        {rig().Put(x), rig().Put(rows), count, norm.device, head.device, out, kStride});
    EXPECT_LE(Distance(rig().GetRows(out, count, kVocab, kStride), head.Times(norm.Of(chosen))),
              ProductTolerance(info.type))
        << info.name << ", " << count << " rows";
  }
}

TEST_P(BackendSuite, ReplayReadsWhatMemoryHoldsEachTime) {
  const TestMatrix weight = rig().RandomMatrix(kQ8_0, 9, 64);
  float* input = rig().Output(64);
  float* out = rig().Output(9);
  rig().SetWorkspace({.step_tokens = 1, .matrix_rows = 9, .matrix_columns = 64});
  for (int round = 0; round < 3; ++round) {
    const std::vector<float> x = RandomFloats(rig().random(), 64);
    backend().CopyIn(input, x.data(), 64 * sizeof(float));
    ASSERT_OK(backend().Replay(1, [&] {
      backend().Zero(out, 9 * sizeof(float));
      backend().Project({input, 1, weight.device, true, out});
      return absl::OkStatus();
    }));
    EXPECT_LE(Distance(rig().GetRows(out, 1, 9), weight.Times(reference::ToRows(x, 64))),
              tolerances().quantized_product);
  }
}

}  // namespace
}  // namespace plimsoll
