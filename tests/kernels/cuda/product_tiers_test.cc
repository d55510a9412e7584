// The int8 product where it is cut up and where its inputs are hard, and the twins of the paths
// that the shared suite takes by default.
#include <cmath>
#include <utility>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/weight_order.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/random_layer.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

using enum KernelPath;
using enum TensorType;
using reference::Distance;
using reference::Rows;

bool HasTensorCores(Backend& backend) { return backend.info().compute_capability >= 75; }

// Forgets it too.
bool HasTaken(Backend& backend, KernelPath path) {
  return (std::exchange(backend.paths()->taken, {}) & Only(path)).any();
}

// With room for the parts of several tiles.
void LendRoomyWorkspace(Rig& rig, int tokens) {
  rig.SetWorkspace({.step_tokens = tokens, .matrix_rows = 512, .matrix_columns = 1536});
}

Rows ProductOf(Rig& rig, const TestMatrix& weight, const Rows& x) {
  const int tokens = static_cast<int>(x.size()), rows = weight.device.rows;
  LendRoomyWorkspace(rig, tokens);
  float* out = rig.Output(tokens * rows);
  rig.backend().Project({rig.Put(x), tokens, weight.device, false, out});
  return rig.GetRows(out, tokens, rows);
}

// Of the difference, as a share of the expected values'.
double RelativeSize(const Rows& actual, const Rows& expected) {
  double difference = 0, size = 0;
  for (size_t t = 0; t < expected.size(); ++t) {
    for (size_t i = 0; i < expected[t].size(); ++i) {
      difference += std::pow(actual[t][i] - expected[t][i], 2);
      size += std::pow(expected[t][i], 2);
    }
  }
  return std::sqrt(difference / size);
}

TEST_P(BackendSuite, TheTwinsOfTheInt8ProductMatchForEveryType) {
  constexpr int kTokens[] = {7, 20, 33, 70};
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.block_values == 1) continue;
    const int columns = RoundUp(160, info.block_values);
    const TestMatrix weight = rig().RandomMatrix(info.type, 37, columns, /*with_bias=*/true);
    const Rows x = rig().RandomRows(kTokens[(&info - kTensorTypes) % 4], columns);
    for (const KernelPath twin : {kMatmul, kBlas}) {
      if (twin == kMatmul && !HasTensorCores(backend())) continue;
      *backend().thresholds() = {4, 0, twin == kMatmul ? kAnyTokens : 0};
      // Neither rounds its inputs to 8 bits, so this is a few roundings to F16 at most.
      EXPECT_LE(Distance(ProductOf(rig(), weight, x), weight.Times(x)), 4e-3) << info.name;
      EXPECT_TRUE(HasTaken(backend(), twin));
    }
  }
}

// Two tiles of tokens and five of rows, of three types, make whole waves and a last one in parts.
TEST_P(BackendSuite, Int8TilesOfSeveralMatricesMatchAndRepeatTheirBits) {
  constexpr int kTokens = 150, kColumns = 768;
  const TestMatrix matrices[] = {rig().RandomMatrix(kQ4_K, 131, kColumns, /*with_bias=*/true),
                                 rig().RandomMatrix(kQ6_K, 9, kColumns),
                                 rig().RandomMatrix(kQ8_0, 195, kColumns, /*with_bias=*/true)};
  if (!HasTensorCores(backend())) return;
  const TestNorm norm = rig().RandomNorm(kColumns);
  const Rows x = rig().RandomRows(kTokens, kColumns, 3);
  LendRoomyWorkspace(rig(), kTokens);
  ProjectNormedArgs args{rig().Put(x), kTokens, norm.device, 3};
  std::vector<Rows> results[2];
  for (std::vector<Rows>& result : results) {
    for (int i = 0; i < args.count; ++i) {
      args.matrices[i] = matrices[i].device;
      args.outs[i] = rig().Output(kTokens * args.matrices[i].rows);
    }
    backend().ProjectNormed(args);
    for (int i = 0; i < args.count; ++i) {
      result.push_back(rig().GetRows(args.outs[i], kTokens, args.matrices[i].rows));
    }
  }
  EXPECT_TRUE(HasTaken(backend(), kInt8Matmul));
  for (int i = 0; i < args.count; ++i) {
    EXPECT_LE(Distance(results[0][i], matrices[i].Times(norm.Of(x))),
              tolerances().quantized_product);
  }
  EXPECT_TRUE(results[0] == results[1]);
}

TEST_P(BackendSuite, AGateIsAppliedAfterItsPartsAreAdded) {
  constexpr int kRows = 50, kColumns = 1056;
  const TestMatrix gate = rig().RandomMatrix(kQ5_1, kRows, kColumns, /*with_bias=*/true);
  const TestMatrix up = rig().RandomMatrix(kQ5_1, kRows, kColumns, /*with_bias=*/true);
  const TestNorm norm = rig().RandomNorm(kColumns);
  for (const int tokens : {16, 17, 49, 128}) {
    const Rows x = rig().RandomRows(tokens, kColumns);
    float* out = rig().Output(tokens * kRows);
    LendRoomyWorkspace(rig(), tokens);
    backend().GateUp(
        {rig().Put(x), tokens, norm.device, gate.device, up.device, Activation::kSilu, out});
    EXPECT_LE(Distance(rig().GetRows(out, tokens, kRows),
                       reference::Gate(gate.Times(norm.Of(x)), up.Times(norm.Of(x)))),
              4 * tolerances().quantized_product)
        << tokens << " tokens";
  }
}

// As in Gemma: a few channels are hundreds of times the rest in every token, and one token has
// a value beyond F16.
TEST_P(BackendSuite, OutliersCostNoMoreThanOnTheCpu) {
  constexpr int kTokens = 24, kRows = 40, kColumns = 1536, kOutliers[] = {77, 443, 1365};
  ASSERT_OK_AND_ASSIGN(auto cpu_backend, CreateCpuBackend({}));
  Rig cpu(std::move(cpu_backend));
  for (const TensorType type : {kQ4_K, kQ6_K, kQ8_0}) {
    cpu.random() = rig().random();
    const TestMatrix weight = rig().RandomMatrix(type, kRows, kColumns);
    const TestMatrix same_on_cpu = cpu.RandomMatrix(type, kRows, kColumns);
    const Rows ordinary = rig().RandomRows(kTokens, kColumns);
    Rows x = ordinary;
    for (int t = 0; t < kTokens; ++t) {
      for (const int column : kOutliers) x[t][column] = t % 2 == 0 ? 300 : -60;
    }
    x[0][kOutliers[1]] = 8e5;
    const Rows exact = weight.Times(x), actual = ProductOf(rig(), weight, x);
    EXPECT_LE(RelativeSize({actual[0]}, {exact[0]}), 1e-3) << InfoOf(type).name;

    // The other tokens' errors, beside what the ordinary channels add to the result.
    const auto error_of = [&](Rows result) {
      Rows share = weight.Times(ordinary);
      for (int t = 0; t < kTokens; ++t) {
        for (int i = 0; i < kRows; ++i) {
          result[t][i] = share[t][i] + (t > 0 ? result[t][i] - exact[t][i] : 0);
        }
      }
      return RelativeSize(result, share);
    };
    EXPECT_LE(error_of(actual), 1.05 * error_of(ProductOf(cpu, same_on_cpu, x)))
        << InfoOf(type).name;
  }
}

TEST_P(BackendSuite, ExpertsInInt8AgreeWithTheirTwin) {
  if (!HasTensorCores(backend())) return;
  // The first gives each expert more than one tile.
  for (const auto& [shape, tokens] : {std::pair{MixtureShape{96, 160, 2, 2, kQ4_1}, 140},
                                      {MixtureShape{256, 256, 3, 2, kQ6_K}, 9},
                                      {MixtureShape{160, 32, 5, 2, kMXFP4}, 9}}) {
    ExpertsArgs args = PutRandomExperts(rig(), shape);
    args.x = rig().Put(rig().RandomRows(tokens, shape.hidden));
    args.num_tokens = tokens;
    args.accumulate = false;
    args.gate.first.bias = rig().Put(rig().RandomRows(shape.experts, shape.width, 0.3f));
    args.up.first.bias = rig().Put(rig().RandomRows(shape.experts, shape.width, 0.3f));
    args.down.first.bias = rig().Put(rig().RandomRows(shape.experts, shape.hidden, 0.3f));
    args.clamping = {1.5f, 1.702f};
    rig().SetWorkspace(shape.workspace(tokens));
    std::vector<Rows> results;
    for (const KernelPath path : {kExpertsInInt8, kExpertsOnTensorCores}) {
      backend().paths()->off = path == kExpertsInInt8 ? PathSet() : Only(kExpertsInInt8);
      args.out = rig().Output(tokens * shape.hidden);
      backend().Experts(args);
      results.push_back(rig().GetRows(args.out, tokens, shape.hidden));
      EXPECT_TRUE(HasTaken(backend(), path));
    }
    EXPECT_LE(Distance(results[0], results[1]), 2 * tolerances().quantized_product)
        << InfoOf(shape.type).name;
  }
}

// A warp has over 32 pairs of rows in the first shape, and each head's pairs are in several blocks.
TEST_P(BackendSuite, ATokenHasTheSameBitsWithoutFusedHeadsOrPrefetching) {
  for (LayerShape shape : {LayerShape{32, {36, 160, 18}, 32, kQ4_0, kF16},
                           LayerShape{64, {3, 64, 3}, 64, kQ8_0, kQ8_0}}) {
    shape.head_norms = true;
    shape.column_orders = shape.type == kQ8_0;
    shape.context = 3;
    RandomLayer layer(rig(), shape);
    rig().SetWorkspace(shape.workspace());
    const std::vector<float> x = RandomFloats(rig().random(), shape.hidden);
    const auto decode = [&](const PathSet& off) {
      *backend().paths() = {.off = off};
      backend().CopyIn(layer.residual, x.data(), std::ssize(x) * 4);
      for (int position = 0; position < shape.context; ++position) {
        layer.SetStep(rig(), {{0, position, 1}});
        layer.Run(backend());
      }
      return rig().Get(layer.residual, x.size());
    };
    const PathSet both = Only(kHeadsInMatvec) | Only(kPrefetch);
    const std::vector<float> fused = decode({});
    EXPECT_EQ(backend().paths()->taken & both, both);
    EXPECT_EQ(fused, decode(both));
  }
}

TEST(WeightOrder, GivesWhatFollowedLastTime) {
  std::byte weights[3];
  const ProjectArgs first{.weight = {&weights[0]}}, other{.weight = {&weights[2]}};
  const GateUpArgs second{.gate = {&weights[1]}};
  const AttendArgs without_weights;
  cuda::WeightOrder order;
  const auto next_after = [&](Operation operation) {
    return order.Advance(operation).value_or(Matrix{}).data;
  };
  EXPECT_EQ(next_after(&first), nullptr);
  EXPECT_EQ(next_after(&without_weights), nullptr);
  EXPECT_EQ(next_after(&second), nullptr);
  EXPECT_EQ(next_after(&first), &weights[1]);
  EXPECT_EQ(next_after(&first), &weights[1]);
  EXPECT_EQ(next_after(&other), nullptr);
  EXPECT_EQ(next_after(&first), &weights[2]);
}

}  // namespace
}  // namespace plimsoll
