// What is guessed, and how much of it. scheduler_test.cc has what becomes of the guesses.
#include <numeric>
#include <random>

#include "coordinator/speculation/speculator.h"
#include "tests/coordinator/fake_clients.h"

namespace plimsoll {
namespace {

std::vector<int32_t> Guessed(Drafter& drafter, const std::vector<int32_t>& tokens, int most) {
  std::vector<int32_t> guessed;
  for (const Guess guess : drafter.Continue(tokens, most)) guessed.push_back(guess.token);
  return guessed;
}

TEST(NgramDrafterTest, FollowsTheLongestMatchAndThenTheLatest) {
  NgramDrafter drafter({}, 0);
  EXPECT_THAT(Guessed(drafter, {1, 2, 3}, 2), testing::IsEmpty());
  EXPECT_THAT(Guessed(drafter, {1, 2, 3, 9, 2, 4, 1, 2}, 2), testing::ElementsAre(3, 9));
  EXPECT_THAT(Guessed(drafter, {1, 2, 3, 9, 2, 4, 7, 2}, 2), testing::ElementsAre(4, 7));
  EXPECT_THAT(Guessed(drafter, {5, 6, 5}, 5), testing::ElementsAre(6, 5, 6, 5, 6));
}

TEST(NgramDrafterTest, TakesUpAPredictionAgainJustAfterAnEdit) {
  const std::vector<int32_t> prediction = {10, 11, 12, 13, 14, 15};
  NgramDrafter drafter(prediction, /*prompt_tokens=*/3);
  EXPECT_EQ(Guessed(drafter, {99, 13, 7}, 9), prediction);
  EXPECT_THAT(Guessed(drafter, {99, 13, 7, 10, 11, 99, 13}, 9), testing::ElementsAre(14, 15));
}

// A step of one row takes 10, and each further row 1.
DraftCosts LinearCosts(bool recomputes = false) {
  return {.step = RowSeconds({10, 11, 13, 17, 25, 41, 73}), .recomputes = recomputes};
}

DraftBid BidAt(double acceptance) {
  DraftBid bid{.chances = std::vector(31, acceptance)};
  std::partial_sum(bid.chances.begin(), bid.chances.end(), bid.chances.begin(), std::multiplies());
  return bid;
}

TEST(DraftLengthsTest, GrowWithAcceptanceAndFallWithLoadAndRecomputing) {
  const auto length = [](double acceptance, int sequences, bool recomputes = false) {
    return ChooseDraftLengths(LinearCosts(recomputes), std::vector(sequences, BidAt(acceptance)),
                              63)[0];
  };
  EXPECT_EQ(length(0.1, 1), 0);
  EXPECT_EQ(length(0.7, 1), 4);
  EXPECT_EQ(length(0.999, 1), 31);
  EXPECT_EQ(length(0.7, 32), 0);
  EXPECT_LT(length(0.9, 1, /*recomputes=*/true), length(0.9, 1));
  EXPECT_THAT(ChooseDraftLengths(LinearCosts(), std::vector{BidAt(0.3), BidAt(0.99)}, 5),
              testing::ElementsAre(0, 5));
}

v1::Activity ActivityOf(FakeCluster& cluster) { return cluster.coordinator.Describe().activity(); }

std::shared_ptr<Mailbox> Ask(FakeCluster& cluster, std::vector<int32_t> prediction,
                             int choices = 1) {
  return cluster.coordinator.replica()
      .Submit({.prompt = kPrompt,
               .choices = choices,
               .max_tokens = 200,
               .prediction = std::move(prediction)})
      .value();
}

TEST(SpeculationTest, AGoodPredictionTakesFewStepsAndABadOneCostsLittle) {
  FakeCluster cluster({.plan = {.context = 1024}});
  Start(cluster, 1);
  cluster.workers[0].keeps_steps = true;
  Ask(cluster, PageOracle::Continue(kPrompt, 200));
  cluster.Work();
  EXPECT_LT(cluster.workers[0].steps.size(), 200 / 3);
  const int64_t drafted = ActivityOf(cluster).drafted_tokens();
  EXPECT_EQ(ActivityOf(cluster).accepted_tokens(), drafted);
  Ask(cluster, PageOracle::Continue({7}, 200));
  cluster.Work();
  EXPECT_LT(ActivityOf(cluster).drafted_tokens() - drafted, 20);
}

TEST(SpeculationTest, OneStreamKeepsBothStagesBusy) {
  FakeCluster cluster(Pipeline());
  Start(cluster, 2);
  Ask(cluster, PageOracle::Continue(kPrompt, 200));
  cluster.Work(1);
  FakeWorker& last = cluster.workers[Samples(*cluster.workers[0].load) ? 0 : 1];
  FakeWorker& first = cluster.workers[Samples(*cluster.workers[0].load) ? 1 : 0];
  while (first.Work()) continue;
  first.keeps_steps = last.keeps_steps = true;
  // Each step that ends sends another, although the one after it has not ended.
  for (int step = 1; step <= 3; ++step) {
    ASSERT_TRUE(last.Work() && first.Work());
    EXPECT_EQ(first.steps.back().number(), last.steps.back().number() + 2);
  }
}

TEST(SpeculationTest, NothingIsGuessedUnderLoadOrWhenTurnedOff) {
  for (const auto& [method, choices] :
       {std::pair(Speculation::kAuto, 64), {Speculation::kNone, 1}}) {
    FakeCluster cluster({.plan = {.context = 1024, .concurrency = choices, .speculation = method}});
    Start(cluster, 1);
    const auto mailbox = Ask(cluster, PageOracle::Continue(kPrompt, 200), choices);
    cluster.Work(3);
    EXPECT_GT(ActivityOf(cluster).generated_tokens(), 0);
    EXPECT_EQ(ActivityOf(cluster).drafted_tokens(), 0);
  }
}

TEST(SpeculationTest, AnswersAreTheSameWhateverIsGuessed) {
  const std::vector<int> splits[] = {{1}, {1, 1}, {1, 1, 1}, {2, 1}};
  int64_t accepted = 0, drafted = 0;
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    PlanOptions plan{.context = 128,
                     .stage_widths = splits[seed % 4],
                     .speculation = seed % 8 < 4 ? Speculation::kNgram : Speculation::kDraft};
    if (seed % 3 > 0) plan.draft_tokens = 1 + random() % 9;
    FakeCluster cluster({.plan = plan, .wait_for = 3}, FakeModelWithDrafter());
    Start(cluster, 3);
    for (int round = 0; round < 4; ++round) {
      std::vector<std::pair<std::shared_ptr<Mailbox>, std::vector<int32_t>>> asked;
      for (int i = 0; i <= round; ++i) {
        const std::vector<int32_t> prompt(1 + random() % 40, static_cast<int32_t>(random() % 3));
        std::vector<int32_t> answer = PageOracle::Continue(prompt, 1 + random() % 80);
        std::vector<int32_t> prediction = answer;
        for (int edit = 0; edit < 3; ++edit) prediction[random() % prediction.size()] = edit;
        Job job{.prompt = prompt,
                .max_tokens = static_cast<int>(answer.size()),
                .prediction = prediction};
        if (random() % 2 == 0) {
          job.end_tokens = {answer[random() % answer.size()]};
          answer.erase(std::ranges::find(answer, job.end_tokens[0]) + 1, answer.end());
        }
        asked.emplace_back(cluster.coordinator.replica().Submit(job).value(), answer);
        cluster.Work(static_cast<int>(random() % 5));
      }
      cluster.Work();
      for (const auto& [mailbox, answer] : asked) {
        std::vector<int32_t> tokens;
        for (const SampledToken& sampled : mailbox->sampled) tokens.push_back(sampled.token);
        EXPECT_EQ(tokens, answer);
      }
    }
    const v1::Activity activity = ActivityOf(cluster);
    EXPECT_EQ(activity.used_kv_pages(), 0);
    EXPECT_TRUE(activity.accepted_tokens() > 0 || !plan.draft_tokens);
    accepted += activity.accepted_tokens();
    drafted += activity.drafted_tokens();
  }
  EXPECT_GT(drafted - accepted, 500) << "too few guesses are wrong";
}

}  // namespace
}  // namespace plimsoll
