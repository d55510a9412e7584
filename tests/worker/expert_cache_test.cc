#include "worker/offload/expert_cache.h"

#include <random>
#include <set>

#include "gtest/gtest.h"
#include "shard/overlap.h"

namespace plimsoll {
namespace {

// Nine tokens in ten choose among a few experts, which the cache does not start with, and then
// among a few others.
TEST(ExpertCache, FollowsTheExpertsInUseAtABoundedCost) {
  constexpr int kParts = 64, kInRam = 56, kCached = 12;
  ExpertCache cache(kParts, {kInRam, kCached});
  std::mt19937 random(1);
  for (const int first_hot : {0, 20}) {
    int misses = 0, admissions = 0, late_misses = 0;
    for (int token = 0; token < 600; ++token) {
      std::vector<int> uses(kParts);
      for (int i = 0; i < 4; ++i)
        uses[random() % 10 > 0 ? first_hot + random() % 10 : random() % kParts] = 1;
      for (int part = 0; part < kParts; ++part) {
        if (uses[part] > 0 && cache.SlotOf(part) < 0) ++(token < 400 ? misses : late_misses);
      }
      cache.NoteStep(uses, 1);
      if (const auto admission = cache.ChooseAdmission(uses)) {
        ASSERT_LT(admission->slot, kCached);
        ASSERT_LT(admission->part, kInRam);
        cache.Admit(*admission);
        ++admissions;
      }
    }
    EXPECT_LT(late_misses, 200 * 4 / 10);
    EXPECT_LE(admissions, (misses + late_misses) / kMissesPerAdmission + 2);
  }
  std::multiset<int> slots;
  for (int part = 0; part < kParts; ++part) slots.insert(cache.SlotOf(part));
  for (int slot = 0; slot < cache.slots(); ++slot) EXPECT_EQ(slots.count(slot), 1);
  EXPECT_EQ(cache.SlotOf(kInRam), kCached);
}

}  // namespace
}  // namespace plimsoll
