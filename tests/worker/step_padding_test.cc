#include "worker/compute/step_padding.h"

#include "gtest/gtest.h"

namespace plimsoll {
namespace {

constexpr int kNewDriver = 13000, kOldDriver = 12020;

TEST(StepPadding, GraphsReachAsFarAsAStepAndTheDriverAllow) {
  EXPECT_EQ(cuda::GraphTokens(cuda::GraphCount(kNewDriver, 4096) - 1), 256);
  EXPECT_EQ(cuda::GraphTokens(cuda::GraphCount(kNewDriver, 64) - 1), 64);
  EXPECT_EQ(cuda::GraphCount(kNewDriver, 15), 8);
  EXPECT_EQ(cuda::GraphCount(kOldDriver, 256), 4);
}

TEST(StepPadding, AStepTakesTheNextGraphIfThatCostsLittle) {
  const auto decode = [](int sequences, bool is_mixture = false, int graphs = cuda::kMostGraphs) {
    return PaddedRows({sequences, sequences, sequences}, graphs, is_mixture).value_or(0);
  };
  for (int sequences = 1; sequences <= 128; ++sequences) {
    EXPECT_EQ(decode(sequences), sequences <= 8 ? sequences : RoundUp(sequences, 16));
  }
  EXPECT_EQ(decode(129), 0);
  EXPECT_EQ(decode(250), 256);
  EXPECT_EQ(decode(257), 0);
  EXPECT_EQ(decode(9, false, 8), 0);
  EXPECT_EQ(decode(5, true), 5);
  EXPECT_EQ(decode(9, true), 0);
  EXPECT_EQ(decode(30, true), 32);
}

TEST(StepPadding, AVerifyingStepIsReplayedAndAPromptIsNot) {
  EXPECT_EQ(PaddedRows({.tokens = 10, .runs = 2, .samples = 10}, cuda::kMostGraphs, false), 16);
  EXPECT_EQ(PaddedRows({.tokens = 10, .runs = 2, .samples = 2}, cuda::kMostGraphs, false),
            std::nullopt);
}

TEST(MostGraphRows, LeaveOutStepsThatUnpackWeightsInSlabs) {
  const DeviceInfo pascal{.compute_capability = 61}, ampere{.compute_capability = 86};
  PathSwitches paths;
  EXPECT_EQ(MostGraphRows(pascal, {32, 0, 0}, paths), 8);
  EXPECT_EQ(MostGraphRows(ampere, {4, kAnyTokens, 128}, paths), kAnyTokens);
  EXPECT_EQ(MostGraphRows(ampere, {4, 32, 64}, paths), 64);
  EXPECT_EQ(MostGraphRows({.compute_capability = 86, .driver_cuda_version = 12020}, {2}, paths), 2);
  paths.off = Only(KernelPath::kInt8Matmul) | Only(KernelPath::kMatmul);
  EXPECT_EQ(MostGraphRows(ampere, {4, kAnyTokens, 128}, paths), 4);
}

}  // namespace
}  // namespace plimsoll
