#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <fstream>

#include "tests/support/status_matchers.h"
#include "worker/tuning/tier_timing.h"
#include "worker/tuning/tuning_file.h"

namespace plimsoll {
namespace {

constexpr ProductThresholds kUsualTiers{4, kAnyTokens, kAnyTokens};

// For each size, the tier that takes `seconds` where the others take 1.
std::vector<TierSeconds> TimingsWonBy(const std::vector<int>& tiers, double seconds) {
  std::vector<TierSeconds> timings;
  for (const int tier : tiers) {
    timings.push_back({4 << timings.size(), {1, 1, 1, 1}});
    timings.back().seconds[tier] = seconds;
  }
  return timings;
}

TEST(BestThresholds, FollowTheFastestTier) {
  EXPECT_EQ(BestThresholds(TimingsWonBy({0, 0, 1, 1, 2, 3, 3}, 0.8), kUsualTiers),
            (ProductThresholds{8, 32, 64}));
  EXPECT_EQ(BestThresholds(TimingsWonBy({2, 2, 2}, 0.8), kUsualTiers),
            (ProductThresholds{2, 2, kAnyTokens}));
}

TEST(BestThresholds, IgnoreWhatCouldBeNoise) {
  EXPECT_EQ(BestThresholds(TimingsWonBy({0, 0, 2, 2, 3}, 0.97), kUsualTiers), kUsualTiers);
  EXPECT_EQ(BestThresholds({}, kUsualTiers), kUsualTiers);
}

TEST(BestThresholds, LeaveSizesThatWereNotTimedWithTheirTier) {
  std::vector<TierSeconds> timings = TimingsWonBy({0, 0, 3, 3}, 0.5);
  timings.back().seconds.fill(INFINITY);
  EXPECT_EQ(BestThresholds(timings, kUsualTiers), (ProductThresholds{8, kAnyTokens, kAnyTokens}));
}

TEST(TuningFile, KeepsEverythingAndIsNeverHalfBelieved) {
  const std::filesystem::path folder = testing::TempDir() + "tuning" + std::to_string(getpid());
  const TuningFile file(folder / "card.txt");
  const Tuning tuning{.rates = {{{TensorType::kQ4_K, {8.1e11, 2.5e14}}}, {7e11, 4e13}, 3.1e-5},
                      .thresholds = {{"512,Q4_K:8x256", {2, 64, kAnyTokens}}},
                      .retry_at = 77};
  ASSERT_OK(file.Write(tuning));
  EXPECT_EQ(file.Read().rates, tuning.rates);
  EXPECT_EQ(file.Read().thresholds, tuning.thresholds);
  EXPECT_EQ(file.Read().retry_at, 77);

  for (uintmax_t size = std::filesystem::file_size(folder / "card.txt"); size-- > 0;) {
    std::filesystem::resize_file(folder / "card.txt", size);
    const Tuning cut = file.Read();
    EXPECT_TRUE(cut.rates.empty());
    EXPECT_TRUE(cut.thresholds.empty() || cut.thresholds == tuning.thresholds);
  }
  std::ofstream(folder / "card.txt") << "Q4_K -1 nan\nattention 1e9 1e9\n";
  EXPECT_TRUE(file.Read().rates.empty());
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace plimsoll
