// The suite of every back end, on four modelled cards and on a real one, and what it leaves out:
// the sizes at which this back end cuts its work up, and whole layers.
#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda_module.h"
#include "kernels/footprint.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/random_layer.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

using enum TensorType;
using reference::Distance;
using reference::Rows;

// Each allows about four roundings to the narrowest type that the card multiplies in: F32, F16
// (2^-11 each) or BF16 (2^-9, with results up to 4 in size).
constexpr Tolerances kF32Tolerances;
constexpr Tolerances kF16Tolerances = {.float_product = 2e-3, .attention = 2e-3};
constexpr Tolerances kBf16Tolerances = {.float_product = 1e-2, .attention = 1.6e-2};

BackendCase Emulated(const char* name, cuda::DeviceLimits limits, const Tolerances& tolerances) {
  return {.name = name,
          .create = [=] { return cuda::CreateEmulatedBackend(limits); },
          .tolerances = tolerances,
          .samples = 128};
}

BackendCase FirstCard() {
  return {.name = "card",
          .create = []() -> absl::StatusOr<std::unique_ptr<Backend>> {
            ASSIGN_OR_RETURN(const int cards, CountCudaDevices());
            if (cards == 0) return nullptr;
            return CreateCudaBackend(0);
          },
          .tolerances = kBf16Tolerances,
          .skip_reason = "no usable GPU: the NVIDIA driver shows no card"};
}

INSTANTIATE_TEST_SUITE_P(Emulated, BackendSuite,
                         testing::Values(Emulated("sm_61", cuda::kEmulatedPascal, kF32Tolerances),
                                         Emulated("sm_75", cuda::kEmulatedTuring, kF16Tolerances),
                                         Emulated("sm_86", cuda::kEmulatedAmpere, kBf16Tolerances),
                                         Emulated("sm_90", cuda::kEmulatedHopper, kBf16Tolerances)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, BackendSuite, testing::Values(FirstCard()),
                         testing::PrintToStringParamName());

bool IsRealCard(Backend& backend) { return !backend.info().uuid.empty(); }

Rows Project(Rig& rig, const TestMatrix& weight, const Rows& x) {
  const int tokens = static_cast<int>(x.size());
  const int rows = weight.device.rows;
  rig.SetWorkspace(
      {.step_tokens = tokens, .matrix_rows = rows, .matrix_columns = weight.device.columns});
  float* out = rig.Output(tokens * rows);
  rig.backend().Project({rig.Put(x), tokens, weight.device, false, out});
  return rig.GetRows(out, tokens, rows);
}

TEST_P(BackendSuite, ProductsMatchWhereTheyAreCutUp) {
  struct Case {
    TensorType type;
    int rows, columns, tokens;
  };
  constexpr Case kCases[] = {
      {kQ4_K, 391, 2304, 1},  // A warp takes several pairs of rows, in several rounds each.
      {kF16, 391, 1544, 3},   {kQ6_K, 131, 2304, 7},  // The columns are summed in parts.
      {kQ5_0, 40, 2080, 20},  {kQ8_0, 9, 1056, 70},
      {kQ4_0, 19, 4384, 129},                        // Slabs, in both directions.
      {kBF16, 19, 4104, 5},   {kQ5_K, 3, 28672, 4},  // Shared memory holds fewer tokens, or none.
      {kQ4_1, 3, 53248, 1},
  };
  for (const Case& test : kCases) {
    const TestMatrix weight = rig().RandomMatrix(test.type, test.rows, test.columns, true);
    const Rows x = rig().RandomRows(test.tokens, test.columns);
    const Rows expected = weight.Times(x);
    // Without the int8 tier, the tensor cores take F16, and cuBLAS the longest step.
    const ProductThresholds own = *backend().thresholds();
    for (const ProductThresholds& thresholds : {own, {4, 0, 128}}) {
      *backend().thresholds() = thresholds;
      EXPECT_LE(Distance(Project(rig(), weight, x), expected), ProductTolerance(test.type))
          << "case " << &test - kCases << ", int8 up to " << thresholds.most_int8_tokens;
    }
    *backend().thresholds() = own;
  }
}

TEST_P(BackendSuite, TokensOutsideTheRangeOfF16KeepTheirPrecision) {
  constexpr double kSizes[] = {0x1p40, 0x1p-40, 1};
  for (const auto& [type, tokens] : {std::pair{kQ8_0, 3}, {kQ8_0, 6}, {kQ8_0, 129}, {kF16, 6}}) {
    const TestMatrix weight = rig().RandomMatrix(type, 5, 64);
    Rows x = rig().RandomRows(tokens, 64);
    const Rows expected = weight.Times(x);
    for (int t = 0; t < tokens; ++t) {
      for (double& value : x[t]) value *= kSizes[t % 3];
    }
    Rows actual = Project(rig(), weight, x);
    for (int t = 0; t < tokens; ++t) {
      for (double& value : actual[t]) value /= kSizes[t % 3];
    }
    EXPECT_LE(Distance(actual, expected), ProductTolerance(type)) << tokens << " tokens";
  }
}

TEST_P(BackendSuite, ANanReachesItsOwnTokenAndNoOther) {
  const TestMatrix weight = rig().RandomMatrix(kQ8_0, 5, 64);
  for (const int tokens : {3, 6}) {
    Rows x = rig().RandomRows(tokens, 64);
    x[1][40] = std::nan("");
    const Rows out = Project(rig(), weight, x);
    for (int t = 0; t < tokens; ++t) EXPECT_EQ(std::isnan(out[t][4]), t == 1) << "token " << t;
  }
}

TEST_P(BackendSuite, CopiesOutlastTheStagingRing) {
  std::vector<uint32_t> words((cuda::Device::kStagingSlots + 1) * cuda::Device::kStagingBytes / 4);
  std::iota(words.begin(), words.end(), 1);
  EXPECT_TRUE(rig().Get(rig().Put(words), words.size()) == words);
}

TEST_P(BackendSuite, AnUploadMayExceedAStagingSlot) {
  constexpr int kColumns = 4096;
  const int rows = static_cast<int>(cuda::Device::kStagingBytes / RowBytes(kQ6_K, kColumns)) + 40;
  const TestMatrix table = rig().RandomMatrix(kQ6_K, rows, kColumns);
  // Rig uploads the first 32 rows apart, so the slot ends within the middle one of these.
  const std::vector<int32_t> tokens = {32, rows - 8, rows - 1};
  float* out = rig().Output(3 * kColumns);
  backend().Embed({table.device, 0, 1, rig().Put(tokens), 3, out});
  EXPECT_EQ(Distance(rig().GetRows(out, 3, kColumns),
                     {table.values[tokens[0]], table.values[tokens[1]], table.values[tokens[2]]}),
            0);
}

TEST(CudaBackend, RefusesWorkThatItsWorkspaceCannotHold) {
  ASSERT_OK_AND_ASSIGN(const auto backend, cuda::CreateEmulatedBackend());
  backend->Project({.num_tokens = 7, .weight = {.rows = 16, .columns = 32}});
  EXPECT_THAT(backend->Synchronize(), FailsWith(absl::StatusCode::kInternal, "7 tokens"));
}

TEST(CudaBackend, RefusesExpertsThatItsWorkspaceCannotHold) {
  ASSERT_OK_AND_ASSIGN(const auto backend, cuda::CreateEmulatedBackend());
  backend->Experts({.num_tokens = 3, .experts = 8, .active = 2});
  EXPECT_THAT(backend->Synchronize(), FailsWith(absl::StatusCode::kInternal, "2 of 8 experts"));
}

TEST(CudaFootprint, NeverFallsAsAShapeGrows) {
  using Shape = WorkspaceShape;
  for (int Shape::*field :
       {&Shape::step_tokens, &Shape::sampled_rows, &Shape::matrix_rows, &Shape::matrix_columns,
        &Shape::heads, &Shape::head_dim, &Shape::vocab, &Shape::experts, &Shape::active_experts,
        &Shape::expert_width, &Shape::hidden}) {
    Shape shape = {8, 2, 96, 64, 2, 16, 300, 4, 2, 32, 64};
    for (int64_t before = 0; shape.*field < 300000; shape.*field += 1 + shape.*field / 7) {
      const int64_t bytes = cuda::WorkspaceBytes(shape);
      EXPECT_LE(std::exchange(before, bytes), bytes);
    }
  }
}

// Small for the model of a card, and real for a real one.
LayerShape LayerFor(Backend& backend, TensorType type, TensorType kv_type) {
  LayerShape shape = IsRealCard(backend) ? kRealLayer : LayerShape{256, {5, 64, 5}, 256};
  if (!IsRealCard(backend) && InfoOf(type).block_values == 256) shape.heads = {4, 64, 4};
  shape.type = type;
  shape.kv_type = kv_type;
  shape.step_tokens = 150;
  shape.slots = 3;
  shape.context = 200;
  return shape;
}

Rows RunStep(Rig& rig, RandomLayer& layer, const std::vector<Piece>& pieces) {
  layer.SetStep(rig, pieces);
  const int tokens = layer.down.num_tokens, hidden = layer.down.weight.rows;
  const std::vector<float> x = RandomFloats(rig.random(), tokens * hidden);
  rig.backend().CopyIn(layer.residual, x.data(), std::ssize(x) * 4);
  layer.Run(rig.backend());
  return rig.GetRows(layer.residual, tokens, hidden);
}

TEST_P(BackendSuite, ALayerAgreesWithTheCpuInEveryTier) {
  // Both sides round the inputs of four products in a row to 8 bits, or not, as they see fit.
  const double tolerance = 4 * tolerances().quantized_product;
  for (const auto& [type, kv_type] : {std::pair{kQ4_K, kF16}, {kQ5_1, kQ8_0}, {kBF16, kBF16}}) {
    ASSERT_OK_AND_ASSIGN(auto cpu_backend, CreateCpuBackend({}));
    Rig cpu(std::move(cpu_backend));
    cpu.random() = rig().random();
    const LayerShape shape = LayerFor(backend(), type, kv_type);
    RandomLayer expected(cpu, shape), actual(rig(), shape);
    cpu.SetWorkspace(shape.workspace());
    rig().SetWorkspace(shape.workspace());
    const std::vector<Piece> steps[] = {{{0, 0, 140}, {1, 0, 1}},
                                        {{2, 0, 20}, {0, 140, 1}},
                                        {{0, 141, 1}},
                                        {{1, 1, 2}, {2, 20, 1}}};
    for (const std::vector<Piece>& step : steps) {
      EXPECT_LE(Distance(RunStep(rig(), actual, step), RunStep(cpu, expected, step)), tolerance)
          << InfoOf(type).name << ", step " << &step - steps;
    }
  }
}

// Heads so wide that blocks share them, a window that starts inside a tile, and products with
// column orders that are summed in parts.
TEST_P(BackendSuite, AllOptionsTogetherAgreeWithTheCpu) {
  ASSERT_OK_AND_ASSIGN(auto cpu_backend, CreateCpuBackend({}));
  Rig cpu(std::move(cpu_backend));
  const LayerShape shape = {.hidden = 1024,
                            .heads = {2, 160, 2},
                            .ffn_width = 32,
                            .type = kQ4_1,
                            .step_tokens = 90,
                            .context = 110,
                            .window = 21,
                            .head_norms = true,
                            .column_orders = true};
  RandomLayer expected(cpu, shape), actual(rig(), shape);
  cpu.SetWorkspace(shape.workspace());
  rig().SetWorkspace(shape.workspace());
  for (const Piece& piece : {Piece{0, 0, 90}, {0, 90, 1}, {0, 91, 3}, {0, 94, 10}}) {
    EXPECT_LE(Distance(RunStep(rig(), actual, {piece}), RunStep(cpu, expected, {piece})),
              4 * tolerances().quantized_product)
        << piece.num_tokens << " tokens";
  }
}

// One rig's mixture, and its answers to random tokens.
class Mixture {
 public:
  Mixture(Rig& rig, const MixtureShape& shape, int most_tokens)
      : rig_(rig), hidden_(shape.hidden), args_(PutRandomExperts(rig, shape)) {
    args_.x = args_.out = rig.Output(int64_t{most_tokens} * hidden_);
    rig.SetWorkspace(shape.workspace(most_tokens));
  }

  Rows Run(const std::vector<float>& x, bool replayed = false) {
    Backend& backend = rig_.backend();
    args_.num_tokens = static_cast<int>(x.size()) / hidden_;
    backend.CopyIn(args_.out, x.data(), std::ssize(x) * 4);
    const auto work = [&] {
      backend.Experts(args_);
      return absl::OkStatus();
    };
    EXPECT_OK(replayed ? backend.Replay(args_.num_tokens, work) : work());
    return rig_.GetRows(args_.out, args_.num_tokens, hidden_);
  }

 private:
  Rig& rig_;
  int hidden_;
  ExpertsArgs args_;
};

void ExpectExpertsLikeTheCpus(Rig& rig, const MixtureShape& shape,
                              const std::vector<int>& token_counts, double tolerance) {
  ASSERT_OK_AND_ASSIGN(auto cpu_backend, CreateCpuBackend({}));
  Rig cpu(std::move(cpu_backend));
  cpu.random() = rig.random();
  Mixture expected(cpu, shape, token_counts.back()), actual(rig, shape, token_counts.back());
  for (const int tokens : token_counts) {
    const std::vector<float> x = RandomFloats(rig.random(), tokens * shape.hidden);
    EXPECT_LE(Distance(actual.Run(x), expected.Run(x)), tolerance)
        << InfoOf(shape.type).name << ", width " << shape.width << ", " << tokens << " tokens";
  }
}

TEST_P(BackendSuite, ExpertsOfEveryTypeAgreeWithTheCpu) {
  for (const TensorTypeInfo& info : kTensorTypes) {
    const int side = RoundUp(136, std::max(8, info.block_values));
    ExpectExpertsLikeTheCpus(rig(), {side, side, 3, 2, info.type}, {1, 4},
                             2 * ProductTolerance(info.type));
  }
}

TEST_P(BackendSuite, ExpertsAgreeWithTheCpuWhereTheyAreCutUp) {
  const double tolerance = 2 * tolerances().quantized_product;
  // The most experts and choices, and side by side they take a warp several rounds.
  ExpectExpertsLikeTheCpus(rig(), {32, 288, kMaxExperts, kMaxActiveExperts, kQ4_0}, {1}, tolerance);
  // The router's threads go round twice.
  ExpectExpertsLikeTheCpus(rig(), {2080, 32, 9, 2, kQ8_0}, {2, 10}, tolerance);
  // Too wide for one token's inputs to fit in 48 KiB of shared memory.
  if (!IsRealCard(backend()) && backend().info().compute_capability == 61) {
    ExpectExpertsLikeTheCpus(rig(), {32, 2464, 16, 16, kQ4_0}, {1}, tolerance);
  }
}

TEST_P(BackendSuite, ExpertLayersOfRealSizeAgreeWithTheCpu) {
  if (!IsRealCard(backend())) GTEST_SKIP() << "too large for the model of a card";
  for (const MixtureShape& shape : {kQwen3Mixture, kMixtralMixture}) {
    ExpectExpertsLikeTheCpus(rig(), shape, {1, 2, 8, 40}, 2 * tolerances().quantized_product);
  }
}

// The model sorts an expert's tokens in another order each time, and so does a card.
TEST_P(BackendSuite, ReplayedExpertsRouteAnewAndGiveTheSameBits) {
  const MixtureShape shape =
      IsRealCard(backend()) ? kQwen3Mixture : MixtureShape{64, 32, 6, 2, kQ8_0};
  Mixture mixture(rig(), shape, 20);
  for (const int tokens : {1, 20}) {
    for (int round = 0; round < (IsRealCard(backend()) ? 50 : 3); ++round) {
      const std::vector<float> x = RandomFloats(rig().random(), tokens * shape.hidden);
      ASSERT_TRUE(mixture.Run(x, /*replayed=*/true) == mixture.Run(x)) << tokens << " tokens";
    }
  }
}

// On a card this is the test of kernels that overlap: a race shows as a difference. Six tokens of
// float weights put cuBLAS into the graph.
TEST_P(BackendSuite, AReplayedStepGivesTheSameBitsAtAnyPosition) {
  for (const auto& variant : {std::pair(kQ4_K, 1), {kQ4_K, 6}, {kF16, 6}}) {
    const TensorType type = variant.first;
    const int tokens = variant.second;
    const LayerShape shape = LayerFor(backend(), type, kF16);
    RandomLayer layer(rig(), shape);
    rig().SetWorkspace(shape.workspace());
    RunStep(rig(), layer, {{0, 0, 150}});
    layer.SetStep(rig(), {{0, 0, tokens}});
    const std::vector<float> x = RandomFloats(rig().random(), tokens * shape.hidden);
    const auto result_of = [&](const auto& run) {
      backend().CopyIn(layer.residual, x.data(), std::ssize(x) * 4);
      run();
      return rig().Get(layer.residual, x.size());
    };
    for (int first = 0; first < 140; first += IsRealCard(backend()) ? 1 : 139) {
      std::vector<int32_t> positions(tokens);
      std::iota(positions.begin(), positions.end(), first);
      const plimsoll::Run run = {0, tokens, first, 0};
      backend().CopyIn(const_cast<int32_t*>(layer.qkv.batch.positions), positions.data(),
                       tokens * 4);
      backend().CopyIn(const_cast<plimsoll::Run*>(layer.qkv.batch.runs), &run, sizeof(run));
      const auto twice = [&] {
        layer.Run(backend());
        layer.Run(backend());
        return absl::OkStatus();
      };
      ASSERT_TRUE(result_of([&] { EXPECT_OK(twice()); }) ==
                  result_of([&] { EXPECT_OK(backend().Replay(1, twice)); }))
          << InfoOf(type).name << ", " << tokens << " tokens at " << first;
    }
  }
}

TEST_P(BackendSuite, ReadingThroughChangesNothing) {
  const std::vector<float> values = RandomFloats(rig().random(), 1001 * kDeviceAlignment / 4);
  const float* device = rig().Put(values);
  backend().ReadThrough(reinterpret_cast<const std::byte*>(device), std::ssize(values) * 4);
  EXPECT_EQ(rig().Get(device, values.size()), values);
}

TEST_P(BackendSuite, StepsOfAnySizeTakeNoDeviceMemory) {
  for (const TensorType type : {kQ4_K, kF16}) {
    const LayerShape shape = LayerFor(backend(), type, kF16);
    RandomLayer layer(rig(), shape);
    rig().SetWorkspace(shape.workspace());
    for (const int tokens : {1, 5, 17, 131}) {
      layer.SetStep(rig(), {{0, 0, tokens}});
      ASSERT_OK_AND_ASSIGN(const MemoryInfo before, backend().Memory());
      layer.Run(backend());
      ASSERT_OK(backend().Synchronize());
      ASSERT_OK_AND_ASSIGN(const MemoryInfo after, backend().Memory());
      EXPECT_GE(after.free_bytes, before.free_bytes) << InfoOf(type).name << ", " << tokens;
    }
  }
}

}  // namespace
}  // namespace plimsoll
