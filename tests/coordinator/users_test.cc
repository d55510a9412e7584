// The limits of API keys, and their shares of the scheduler.
#include <random>

#include "coordinator/scheduling/scheduler.h"
#include "coordinator/users/api_keys.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

constexpr absl::Time kOpening = absl::UnixEpoch();

TEST(AccountTest, ThePromptsOfOneRequestCountOnce) {
  Account account("ada", {.concurrency = 1});
  EXPECT_OK(account.Open("list", kOpening));
  EXPECT_OK(account.Open("list", kOpening));
  account.Close("list", true);
  EXPECT_THAT(account.Open("other", kOpening),
              FailsWith(absl::StatusCode::kResourceExhausted, "'ada'"));
  account.Close("list", true);
  EXPECT_OK(account.Open("other", kOpening));
  EXPECT_EQ(account.usage().requests, 1);
}

TEST(AccountTest, AnOverdraftIsWaitedOutAndIdleTimeSavesOneMinutesWorth) {
  Account account("ada", {.tokens_per_minute = 600});
  account.Charge(1, 0, 0, kOpening);
  const absl::Time later = kOpening + absl::Hours(1);
  account.Charge(100, 0, 805, later);
  EXPECT_EQ(RetrySecondsOf(account.Open("a", later)), 31);
  EXPECT_FALSE(account.Open("a", later + absl::Seconds(30)).ok());
  EXPECT_OK(account.Open("a", later + absl::Seconds(31)));
}

TEST(ApiKeysTest, ANameKeepsItsAccountAndAnEmptyListAdmitsNobody) {
  const ApiKeys keys({{"ada", {KeyDigest("old")}}});
  const std::shared_ptr<Account> account = keys.Find("bearer old");
  ASSERT_NE(account, nullptr);
  keys.Replace({{"ada", {KeyDigest("new")}, {.share = 3}}});
  EXPECT_EQ(keys.Find("Bearer new"), account);
  EXPECT_EQ(account->policy().share, 3);
  for (const char* wrong : {"", "new", "Bearer ", "Bearer old", "Digest new"}) {
    EXPECT_EQ(keys.Find(wrong), nullptr) << wrong;
  }
  keys.Replace({});
  EXPECT_TRUE(keys.are_required());
}

TEST(ApiKeysTest, NoClientsSaltReachesAnotherKeysCache) {
  const Account ab("ab", {.cache_salt = "ab"});
  const Account a("a", {.cache_salt = "a"});
  EXPECT_NE(CacheSaltOf(&a, "b"), CacheSaltOf(&ab, ""));
}

class SharedScheduler {
 public:
  explicit SharedScheduler(int pages, int slots = 8) {
    scheduler.Restart({.context = 512,
                       .pools = {{PoolSpec{pages}}},
                       .step_tokens = 32,
                       .sampled_rows = 8,
                       .slots = slots},
                      1);
  }

  void Add(const Tenancy& tenancy, int requests, int prompt, int answer) {
    for (int i = 0; i < requests; ++i) {
      const auto id = static_cast<int>(owners_.size());
      scheduler.Add(id, std::vector<int32_t>(prompt, id), answer, false, 1, "", {}, tenancy);
      owners_.push_back(tenancy.key);
    }
  }

  // The tokens that each key was served.
  std::map<std::string, int> Run(int steps) {
    std::map<std::string, int> tokens;
    for (int step = 0; step < steps; ++step) {
      for (const ScheduledRun& run : scheduler.Schedule()) {
        tokens[owners_[run.id]] += static_cast<int>(run.tokens.size());
      }
      if (const auto samples = scheduler.expected_samples()) {
        scheduler.Complete(std::vector<int32_t>(*samples));
      }
    }
    return tokens;
  }

  Scheduler scheduler;

 private:
  std::vector<std::string> owners_;
};

TEST(TenantsTest, BackloggedKeysAreServedByTheirShares) {
  for (const auto& [prompt, answer] : {std::pair(100, 1), {4, 30}}) {
    SharedScheduler shared(256);
    shared.Add({"light", 1}, 200, prompt, answer);
    shared.Run(50);
    shared.Add({"heavy", 3}, 200, prompt, answer);
    auto tokens = shared.Run(500);
    EXPECT_NEAR(1.0 * tokens["heavy"] / tokens["light"], 3, 0.3) << prompt;
  }
}

TEST(TenantsTest, ANewcomerTakesItsShareOfTheSlotsAndNoMore) {
  SharedScheduler shared(256);
  shared.Add({"first"}, 20, 4, 400);
  shared.Run(100);
  shared.Add({"second"}, 20, 4, 400);
  shared.Run(20);
  EXPECT_THAT(shared.Run(100),
              testing::ElementsAre(testing::Pair("first", 400), testing::Pair("second", 400)));
  EXPECT_EQ(shared.scheduler.preemptions(), 4);
}

TEST(TenantsTest, AClientThatStopsReadingEarnsNobodyCredit) {
  for (const std::string late : {"newcomer", "stalled"}) {
    SharedScheduler shared(256, /*slots=*/1);
    shared.Add({"stalled"}, late == "stalled" ? 100 : 1, 4, 10);
    const int stalled = shared.scheduler.waiting();
    shared.Run(2);
    for (int id = 0; id < stalled; ++id) shared.scheduler.SetPaused(id, true);
    shared.Add({"steady"}, 200, 4, 10);
    shared.Run(500);
    if (late == "stalled") {
      for (int id = 0; id < stalled; ++id) shared.scheduler.SetPaused(id, false);
    } else {
      shared.Add({late}, 100, 4, 10);
    }
    auto tokens = shared.Run(300);
    EXPECT_NEAR(tokens["steady"], tokens[late], 30) << late;
  }
}

TEST(TenantsTest, EveryRequestEndsInATightPool) {
  std::mt19937 random(1);
  for (int round = 0; round < 30; ++round) {
    SharedScheduler shared(32, 1 + static_cast<int>(random() % 8));
    for (int i = 0; i < 30; ++i) {
      const int key = static_cast<int>(random() % 3);
      shared.Add({std::to_string(key), 1 + key * key}, 1, 1 + static_cast<int>(random() % 300),
                 1 + static_cast<int>(random() % 200));
      shared.Run(static_cast<int>(random() % 20));
    }
    shared.Run(10000);
    EXPECT_EQ(shared.scheduler.running() + shared.scheduler.waiting(), 0) << round;
  }
}

}  // namespace
}  // namespace plimsoll
