// The module's loader, against a stand-in driver, and the faults that the block model must notice.
#include "tests/kernels/cuda/intrinsics_model.h"
// The rest needs the model's names.
#include "kernels/cuda/common/kernel.cuh"
#include "kernels/cuda_module.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/fake_driver.h"
#include "tests/support/status_matchers.h"

namespace plimsoll::cuda {
namespace {

using enum absl::StatusCode;

constexpr bool kBuiltWithCuda = PLIMSOLL_CUDA_MAJOR != 0;

TEST(CudaLoader, ADriverWithNoCardIsNoError) {
  SetFakeDriver({.start_result = 100});
  EXPECT_EQ(CountCudaDevices().value_or(-1), 0);
  EXPECT_THAT(CreateCudaBackend(0), FailsWith(kNotFound, "no cuda:0"));
}

TEST(CudaLoader, ABrokenDriverIsQuoted) {
  SetFakeDriver({.start_result = 803});
  EXPECT_THAT(CountCudaDevices(), FailsWith(kFailedPrecondition, "own words (error 803)"));
}

TEST(CudaLoader, AnOldDriverOrABuildWithoutCudaIsNamed) {
  SetFakeDriver({.cards = 1, .cuda_version = 11040});
  EXPECT_THAT(CountCudaDevices(),
              FailsWith(kFailedPrecondition, kBuiltWithCuda
                                                 ? "CUDA 11.4 at most, and this build uses CUDA 1"
                                                 : "this build has no CUDA support"));
}

// The stand-in cannot open a card, so an answer from the CUDA runtime shows that the module was
// found, that its libraries were, and that its entry point ran.
TEST(CudaLoader, TheModuleLoads) {
  if (!kBuiltWithCuda) GTEST_SKIP() << "this build has no CUDA";
  SetFakeDriver({.cards = 2, .cuda_version = 99000});
  EXPECT_EQ(CountCudaDevices().value_or(-1), 2);
  EXPECT_THAT(CreateCudaBackend(2), FailsWith(kNotFound, "shows 2 cards"));
  EXPECT_THAT(CreateCudaBackend(1), FailsWith(kUnavailable, "cuda:1: CUDA failed while opening"));
}

TEST(CudaLoader, MachineCodeServesItsOwnGenerationAndPtxTheLaterOnes) {
  EXPECT_TRUE(HasCodeFor("sm_75, sm_80, sm_90", 86));
  EXPECT_TRUE(HasCodeFor("sm_75, sm_80, sm_90", 89));
  EXPECT_TRUE(HasCodeFor("sm_75, sm_80, sm_90", 120));
  EXPECT_TRUE(HasCodeFor("sm_61", 86));
  EXPECT_FALSE(HasCodeFor("sm_75, sm_90", 86));
  EXPECT_FALSE(HasCodeFor("sm_86, sm_90", 80));
  EXPECT_FALSE(HasCodeFor("sm_75", 61));
  EXPECT_FALSE(HasCodeFor("", 86));
}

constexpr int kThreads = 64;

struct Probe {
  void (*body)(float* out);
  float* out;
};

void ProbeKernel(Probe probe) {
  AwaitPriorKernel();
  probe.body(probe.out);
}

// What each thread of one block leaves in out[Thread()].
std::vector<float> RunBlock(void (*body)(float* out), DeviceLimits limits = kEmulatedHopper) {
  std::vector<float> out(kThreads, 7);
  const Probe probe{body, out.data()};
  model::RunGrid(limits, {EntryOf<ProbeKernel, Probe>(), "probe", sizeof(probe)},
                 {{}, kThreads, kThreads * sizeof(float)}, &probe);
  return out;
}

template <bool kBarrier>
void SwapBetweenWarps(float* out) {
  SharedMemory<float>()[Thread()] = 1;
  if (kBarrier) __syncthreads();
  out[Thread()] = SharedMemory<float>()[Thread() ^ kWarpLanes];
}

template <bool kAwait>
void ReadCopy(float* out) {
  if (Thread() != 0) return;
  CopyAsync(SharedMemory<float>(), out);
  if (kAwait) AwaitCopies();
  out[4] = *SharedMemory<float>();
  AwaitCopies();
}

TEST(BlockModel, ReadingTooEarlyGivesNan) {
  EXPECT_THAT(RunBlock(SwapBetweenWarps<true>), testing::Each(1));
  EXPECT_THAT(RunBlock(SwapBetweenWarps<false>), testing::Contains(testing::IsNan()));
  EXPECT_EQ(RunBlock(ReadCopy<true>)[4], 7);
  EXPECT_THAT(RunBlock(ReadCopy<false>)[4], testing::IsNan());
}

TEST(BlockModelDeathTest, WhatACardForbidsIsFatal) {
  const auto lone_barrier = [](float* /*out*/) {
    if (Warp() == 0) __syncthreads();
  };
  const auto lone_shuffle = [](float* /*out*/) {
    if (Lane() != 3) ShuffleXor(1, 1);
  };
  const auto bf16_mma = [](float* /*out*/) {
    float sums[4] = {};
    Mma<BlockBF16>(sums, {0, 0, 0, 0}, 0, 0);
  };
  EXPECT_DEATH(RunBlock(lone_barrier), "only some threads");
  EXPECT_DEATH(RunBlock(lone_shuffle), "only some lanes");
  EXPECT_DEATH(RunBlock([](float* out) { Load<float4>(out + 1); }), "misaligned");
  EXPECT_DEATH(RunBlock([](float* /*out*/) { SharedMemory<float>()[kThreads] = 0; }), "past its");
  EXPECT_DEATH(RunBlock(bf16_mma, kEmulatedTuring), "lacks its mma");
}

}  // namespace
}  // namespace plimsoll::cuda
