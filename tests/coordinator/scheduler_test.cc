#include "coordinator/scheduling/scheduler.h"

#include <numeric>
#include <random>
#include <set>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shard/pool_sizes.h"
#include "tests/coordinator/page_oracle.h"

namespace plimsoll {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr StateKind kPaged = StateKind::kPaged;
constexpr StateKind kWindowed = StateKind::kWindowed;

constexpr Limits kRoomy{
    .context = 512, .pools = {{PoolSpec{64}}}, .step_tokens = 32, .sampled_rows = 8, .slots = 8};

std::vector<int32_t> Prompt(int length, int first = 0) {
  std::vector<int32_t> prompt(length);
  std::iota(prompt.begin(), prompt.end(), first);
  return prompt;
}

// A scheduler with a worker behind it, checking every step against the limits and the pages.
class Bench {
 public:
  Bench(const Limits& limits, int stages) { Restart(limits, stages); }

  void Restart(const Limits& limits, int stages) {
    too_long = scheduler.Restart(limits, stages);
    limits_ = limits;
    oracle_ = PageOracle(limits.pools[kWindowed].window);
    in_flight_.clear();
    tables_.clear();
  }

  // Returns each run's sequence and length.
  std::vector<std::pair<SequenceId, int>> Send() {
    const std::vector<ScheduledRun> runs = scheduler.Schedule();
    if (runs.empty()) return {};
    std::vector<std::pair<SequenceId, int>> shape;
    std::set<int> slots;
    int tokens = 0;
    int samples = 0;
    InFlightRun flight{.runs = runs};
    for (const ScheduledRun& run : runs) {
      shape.emplace_back(run.id, run.tokens.size());
      tokens += std::ssize(run.tokens);
      samples += run.samples;
      EXPECT_TRUE(slots.insert(run.slot).second && run.slot < limits_.slots);
      EXPECT_LE(run.first_position + std::ssize(run.tokens), limits_.context);
      NotePages(run, flight);
      EXPECT_LE(run.first_position + std::ssize(run.tokens) + run.wanted_drafts,
                std::ssize(tables_[run.slot]) * kPageTokens);
    }
    EXPECT_LE(tokens, limits_.step_tokens);
    EXPECT_LE(samples, limits_.sampled_rows);
    in_flight_.push_back(std::move(flight));
    return shape;
  }

  bool Finish() {
    if (in_flight_.empty()) return false;
    for (const auto& [page, id] : in_flight_.front().touched)
      EXPECT_GT(scheduler.pools().cache(kPaged)->holders(page), 0);
    const std::vector<int32_t> sampled = oracle_.Run(in_flight_.front().runs);
    in_flight_.pop_front();
    for (const Outcome& outcome : scheduler.Complete(sampled)) {
      (outcome.in_prompt ? scored : answers)[outcome.id].push_back(sampled[outcome.row]);
      cached[outcome.id] = outcome.cached_tokens;
      if (outcome.last) finished.push_back(outcome.id);
    }
    return true;
  }

  void RunToRest() {
    do {
      while (!Send().empty()) continue;
    } while (Finish());
  }

  Scheduler scheduler;
  std::map<SequenceId, std::vector<int32_t>> answers, scored;
  std::map<SequenceId, int> cached;
  std::vector<SequenceId> finished, too_long;

 private:
  struct InFlightRun {
    std::vector<ScheduledRun> runs;
    std::vector<std::pair<EntryId, SequenceId>> touched;
  };

  // A page that a sequence starts to write may not be in use by a step that is still in flight.
  void NotePages(const ScheduledRun& run, InFlightRun& flight) {
    std::vector<EntryId>& table = tables_[run.slot];
    for (const TableUpdate& update : run.tables) {
      if (update.pool != kPaged) continue;
      table.resize(update.first);
      table.insert(table.end(), update.entries.begin(), update.entries.end());
    }
    const int end = run.first_position + static_cast<int>(run.tokens.size());
    for (int index = 0; index * kPageTokens < end; ++index) {
      flight.touched.emplace_back(table.at(index), run.id);
      if (index * kPageTokens < run.first_position) continue;
      for (const InFlightRun& earlier : in_flight_) {
        // Its own runs may be void, after a wrong draft.
        for (const auto& [page, id] : earlier.touched)
          EXPECT_TRUE(page != table[index] || id == run.id);
      }
    }
  }

  Limits limits_;
  PageOracle oracle_;
  std::deque<InFlightRun> in_flight_;
  std::map<int, std::vector<EntryId>> tables_;
};

TEST(SchedulerTest, LongPromptDoesNotStallDecodingOrAShortPrompt) {
  Bench bench(kRoomy, /*stages=*/1);
  bench.scheduler.Add(0, Prompt(3), 100, false);
  bench.scheduler.Add(1, Prompt(400, 10), 5, false);
  EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 3), Pair(1, 29)));
  EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 1), Pair(1, 31)));
  bench.Finish();
  bench.scheduler.Add(2, Prompt(9, 50), 5, false);
  EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 1), Pair(2, 9), Pair(1, 22)));
}

TEST(SchedulerTest, SpreadsDecodesOverAPipeline) {
  Bench bench(kRoomy, /*stages=*/3);
  for (int id = 0; id < 6; ++id) bench.scheduler.Add(id, Prompt(2, id), 10, false);
  EXPECT_EQ(bench.Send().size(), 6);
  EXPECT_THAT(bench.Send(), IsEmpty()) << "a sequence has one decode in flight";
  bench.Finish();
  for (int step = 0; step < 3; ++step) EXPECT_EQ(bench.Send().size(), 2);
}

TEST(SchedulerTest, MoreSequencesThanSampledRowsTakeTurns) {
  Limits limits = kRoomy;
  limits.sampled_rows = 2;
  Bench bench(limits, 1);
  for (int id = 0; id < 6; ++id) bench.scheduler.Add(id, Prompt(2, id), 100, false);
  for (int step = 0; step < 60; ++step) bench.Send(), bench.Finish();
  for (int id = 0; id < 6; ++id) EXPECT_NEAR(bench.answers[id].size(), 20, 2);
}

TEST(SchedulerTest, ReusesAPrefixButRecomputesTheLastToken) {
  Bench bench(kRoomy, 1);
  bench.scheduler.Add(0, Prompt(64), 2, false);
  bench.scheduler.Add(1, Prompt(64), 2, false);
  bench.scheduler.Add(2, Prompt(65), 2, false);
  bench.scheduler.Add(3, Prompt(64, 1), 2, false);
  bench.RunToRest();
  EXPECT_THAT(bench.cached, ElementsAre(Pair(0, 0), Pair(1, 48), Pair(2, 64), Pair(3, 0)));
}

TEST(SchedulerTest, EvictsTheLeastRecentlyUsedPrefix) {
  Limits limits = kRoomy;
  limits.context = 112;
  limits.kv_pages() = 7;
  Bench bench(limits, 1);
  int id = 0;
  for (const int first : {0, 100, 0, 200, 300, 0, 100}) {
    bench.scheduler.Add(id++, Prompt(33, first), 1, false);
    bench.RunToRest();
  }
  EXPECT_EQ(bench.cached[2], 32);
  EXPECT_EQ(bench.cached[5], 32);
  EXPECT_EQ(bench.cached[6], 0);
}

TEST(SchedulerTest, GuaranteedSequencesAreNeverPreempted) {
  Limits limits = kRoomy;
  limits.context = 64;
  limits.kv_pages() = 3 * 4;
  Bench bench(limits, 1);
  for (int id = 0; id < 3; ++id) bench.scheduler.Add(id, Prompt(5 + 25 * id, id), 1000, false);
  for (int step = 0; step < 3; ++step) bench.Send(), bench.Finish();
  EXPECT_EQ(bench.scheduler.running(), 3);
  bench.RunToRest();
  EXPECT_EQ(bench.scheduler.preemptions(), 0);
  EXPECT_EQ(bench.answers[0].size(), 59);
}

TEST(SchedulerTest, PausedSequenceGivesWayAndThenResumes) {
  Limits limits = kRoomy;
  limits.context = 64;
  limits.kv_pages() = 4;
  Bench bench(limits, 1);
  bench.scheduler.Add(0, Prompt(30), 30, false);
  bench.Send();
  bench.scheduler.SetPaused(0, true);
  bench.scheduler.Add(1, Prompt(50, 7), 10, false);
  bench.RunToRest();
  EXPECT_THAT(bench.finished, ElementsAre(1));
  bench.scheduler.SetPaused(0, false);
  bench.RunToRest();
  EXPECT_EQ(bench.answers[0], PageOracle::Continue(Prompt(30), 30));
}

TEST(SchedulerTest, RemovedSequenceKeepsItsPagesOnlyWhileInFlight) {
  Bench bench(kRoomy, 1);
  bench.scheduler.Add(0, Prompt(20), 300, false);
  bench.Send();
  bench.scheduler.Remove(0);
  EXPECT_EQ(bench.scheduler.pools().cache(kPaged)->available(), 62);
  bench.Finish();
  EXPECT_EQ(bench.scheduler.pools().cache(kPaged)->available(), 64);
  EXPECT_THAT(bench.answers, IsEmpty());
}

TEST(SchedulerTest, WhatOutgrowsASmallerContextWaitsForALargerOne) {
  Bench bench(kRoomy, 1);
  bench.scheduler.Add(0, Prompt(40), 100, false);
  bench.scheduler.Add(1, Prompt(39), 100, false);
  Limits smaller = kRoomy;
  smaller.context = 40;
  bench.Restart(smaller, 1);
  bench.RunToRest();
  EXPECT_THAT(bench.too_long, ElementsAre(0));
  EXPECT_EQ(bench.answers[1].size(), 1);
  bench.Restart(kRoomy, 1);
  bench.RunToRest();
  EXPECT_EQ(bench.answers[0], PageOracle::Continue(Prompt(40), 100));
  EXPECT_EQ(bench.answers[1], PageOracle::Continue(Prompt(39), 100));
}

// Runs whole steps until the sequence has finished, and returns how many that took.
int StepsToFinish(Bench& bench, SequenceId id, int most = 2000) {
  int steps = 0;
  for (; steps < most && std::ranges::count(bench.finished, id) == 0; ++steps) {
    while (!bench.Send().empty()) continue;
    bench.Finish();
  }
  return steps;
}

constexpr SequenceId kNobody = -1;

TEST(FairnessTest, RequestWithManyChoicesMakesRoomForAnother) {
  for (const int stages : {1, 3}) {
    Bench bench(kRoomy, stages);
    bench.scheduler.Add(0, Prompt(3), 500, false, /*choices=*/128);
    StepsToFinish(bench, kNobody, 20);
    bench.scheduler.Add(128, Prompt(5, 9), 500, false);
    StepsToFinish(bench, kNobody, 30);
    EXPECT_GE(bench.answers[128].size(), 5) << stages;
  }
}

TEST(FairnessTest, ListOfPromptsCountsAsOneRequest) {
  Bench bench(kRoomy, 1);
  for (int id = 0; id < 128; ++id) bench.scheduler.Add(id, Prompt(3, id), 500, false, 1, "list");
  StepsToFinish(bench, kNobody, 20);
  bench.scheduler.Add(128, Prompt(5, 9), 500, false, 1, "another");
  StepsToFinish(bench, kNobody, 30);
  EXPECT_GE(bench.answers[128].size(), 5);
}

TEST(FairnessTest, TwoRequestsGetEqualSharesWhateverTheirChoices) {
  Limits limits = kRoomy;
  limits.sampled_rows = 4;
  Bench bench(limits, 1);
  bench.scheduler.Add(0, Prompt(3), 500, false, /*choices=*/100);
  StepsToFinish(bench, kNobody, 5);
  bench.scheduler.Add(100, Prompt(3, 9), 500, false, /*choices=*/2);
  StepsToFinish(bench, kNobody, 100);
  int tokens[2] = {};
  for (const auto& [id, answer] : bench.answers) tokens[id / 100] += std::ssize(answer);
  EXPECT_NEAR(tokens[0], tokens[1], 0.25 * tokens[0]);
}

TEST(FairnessTest, SmallRequestIsAnsweredAtOnceBehindAnyLoad) {
  struct Load {
    int requests, prompt, max_tokens, choices;
  };
  Limits limits = kRoomy;
  limits.kv_pages() = 32;  // One context.
  for (const Load load : {Load{1, 3, 500, 128}, Load{50, 3, 500, 1}, Load{50, 505, 7, 1},
                          Load{50, 400, 500, 16}, Load{200, 3, 60, 1}}) {
    Bench bench(limits, 1);
    SequenceId id = 0;
    for (int request = 0; request < load.requests; ++request, id += load.choices) {
      bench.scheduler.Add(id, Prompt(load.prompt, request), load.max_tokens, false, load.choices);
    }
    for (int turn = 0; turn < 40; ++turn, ++id) {
      StepsToFinish(bench, kNobody, 1 + turn % 7);
      bench.scheduler.Add(id, Prompt(4, turn), 1, false);
      ASSERT_LE(StepsToFinish(bench, id), 16) << load.requests << " x " << load.prompt;
    }
  }
}

TEST(FairnessTest, EndlessSmallRequestsStarveNoLargeOne) {
  Limits limits = kRoomy;
  limits.kv_pages() = 32;
  for (const int prompt : {3, 500}) {
    Bench bench(limits, 1);
    SequenceId next = 0;
    const auto keep_line_full = [&] {
      for (; bench.scheduler.waiting() < 20; ++next) {
        bench.scheduler.Add(next, Prompt(20, next % 200), 1 + next % 9, false);
      }
    };
    keep_line_full();
    const SequenceId large = next++;
    bench.scheduler.Add(large, Prompt(prompt), 512, false);
    for (int step = 0; step < 4000 && StepsToFinish(bench, large, 1) > 0; ++step) keep_line_full();
    EXPECT_EQ(bench.answers[large], PageOracle::Continue(Prompt(prompt), 512 - prompt));
  }
}

TEST(FairnessTest, LargeRequestIsNotKeptOutByEveryChoiceOfAnEarlierOne) {
  Limits limits = kRoomy;
  limits.kv_pages() = 32;
  Bench bench(limits, 1);
  bench.scheduler.Add(0, Prompt(3), 200, false, /*choices=*/128);
  bench.scheduler.Add(128, Prompt(500, 9), 12, false);
  StepsToFinish(bench, 128);
  EXPECT_THAT(bench.finished, ElementsAre(0, 128));
}

TEST(FairnessTest, ShorterPromptSharesTheStepsOfALongOne) {
  Bench bench(kRoomy, 1);
  bench.scheduler.Add(0, Prompt(500), 1, false);
  bench.Send(), bench.Finish();
  bench.scheduler.Add(1, Prompt(100, 7), 400, false);
  for (int step = 0; step < 6; ++step) {
    EXPECT_THAT(bench.Send(), ElementsAre(Pair(1, 16), Pair(0, 16)));
    bench.Finish();
  }
}

TEST(SchedulerTest, WhatIsAddedToAShrunkenContextDoesNotEndThere) {
  Bench bench(kRoomy, 1);
  Limits smaller = kRoomy;
  smaller.context = 40;
  bench.Restart(smaller, 1);
  bench.scheduler.Add(0, Prompt(30), 100, false);
  bench.RunToRest();
  EXPECT_THAT(bench.finished, IsEmpty());
  bench.Restart(kRoomy, 1);
  bench.RunToRest();
  EXPECT_EQ(bench.answers[0], PageOracle::Continue(Prompt(30), 100));
}

Limits Windowed(int window, int sequences) {
  Limits limits = kRoomy;
  limits.pools[kWindowed] = {static_cast<int>(WindowPages(window, sequences, limits.step_tokens)),
                             window};
  return limits;
}

TEST(SchedulerTest, WindowsNeedOnlyTheirOwnPagesForWholeSteps) {
  Bench bench(Windowed(40, 2), /*stages=*/3);
  bench.scheduler.Add(0, Prompt(400), 100, false);
  for (int step = 0; step < 12; ++step) {
    EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 32)));
    if (step >= 3) bench.Finish();
  }
  bench.scheduler.Add(1, Prompt(300, 5), 200, false);
  bench.RunToRest();
  EXPECT_EQ(bench.answers[0], PageOracle::Continue(Prompt(400), 100));
  EXPECT_EQ(bench.answers[1], PageOracle::Continue(Prompt(300, 5), 200));
  EXPECT_EQ(bench.scheduler.preemptions(), 0);
}

TEST(SchedulerTest, ShortSequencesShareOneWindow) {
  Bench bench(Windowed(128, 1), 1);
  for (int id = 0; id < 5; ++id) bench.scheduler.Add(id, Prompt(4, id), 500, false);
  EXPECT_EQ(bench.Send().size(), 5);
}

TEST(SchedulerTest, APrefixIsReusedOnlyWhereItsWindowIsStillCached) {
  Bench bench(Windowed(40, 1), 1);
  int id = 0;
  for (const int length : {200, 230, 100}) {
    bench.scheduler.Add(id, Prompt(length), 3, false);
    bench.RunToRest();
    EXPECT_EQ(bench.answers[id++], PageOracle::Continue(Prompt(length), 3));
  }
  EXPECT_THAT(bench.cached, ElementsAre(Pair(0, 0), Pair(1, 192), Pair(2, 0)));
}

Limits Recurrent(int states, int context = 8192) {
  Limits limits{.context = context, .step_tokens = 128, .sampled_rows = 8, .slots = states};
  limits.kv_pages() = 4 * limits.pages_per_slot();
  limits.pools[StateKind::kRecurrent].entries = states;
  return limits;
}

std::vector<int32_t> Joined(std::vector<int32_t> first, const std::vector<int32_t>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST(SchedulerTest, EachTurnOfAChatGoesOnFromASnapshotInTheSmallestPool) {
  for (const bool drops_reasoning : {false, true}) {
    Bench bench(Recurrent(3), 1);
    std::vector<int32_t> prompt = Prompt(300);
    int old_tokens = 0;  // Those that the turn has in common with the one before.
    for (int turn = 0; turn < 10; ++turn) {
      bench.scheduler.Add(turn, prompt, 50 + 41 * turn, false);
      bench.RunToRest();
      const std::vector<int32_t>& answer = bench.answers[turn];
      ASSERT_EQ(answer, PageOracle::Continue(prompt, 50 + 41 * turn));
      EXPECT_LE(old_tokens - bench.cached[turn], drops_reasoning ? 32 : 160) << "turn " << turn;
      if (drops_reasoning) prompt.resize(prompt.size() - 4);
      if (!drops_reasoning) prompt = Joined(prompt, answer);
      old_tokens = static_cast<int>(prompt.size());
      prompt = Joined(prompt, Prompt(70, 100 + turn));
    }
  }
}

TEST(SchedulerTest, TheNextTurnGoesOnFromBeforeALongAnswerAndManyToolCalls) {
  Limits windowed = Windowed(64, /*sequences=*/4);
  windowed.context = 8192;
  windowed.kv_pages() = 4 * windowed.pages_per_slot();
  for (const Limits& limits : {windowed, Recurrent(3)}) {
    for (const int calls : {0, 6}) {
      for (const bool repeats_answers : {false, true}) {
        Bench bench(limits, 1);
        const std::vector<int32_t> turn_start = Prompt(200);
        std::vector<int32_t> prompt = turn_start;
        int id = 0, old_tokens = 0;
        for (; id <= calls; ++id) {
          const int answer = id == calls ? 450 : 40;
          bench.scheduler.Add(id, prompt, answer, false, 1, "", {.follows_tool = id > 0});
          bench.RunToRest();
          ASSERT_EQ(bench.answers[id], PageOracle::Continue(prompt, answer));
          EXPECT_LE(old_tokens - bench.cached[id], 32) << "call " << id;
          old_tokens = static_cast<int>(prompt.size());
          if (repeats_answers) prompt = Joined(prompt, bench.answers[id]);
          prompt = Joined(prompt, Prompt(90, 100 + id));
        }
        bench.scheduler.Add(id, Joined(turn_start, Prompt(50, 9)), 1, false);
        bench.RunToRest();
        EXPECT_GE(bench.cached[id], 200 - 32) << calls << " calls";
      }
    }
  }
}

TEST(SchedulerTest, ChoicesShareTheSnapshotOfALongPrompt) {
  Limits limits = Recurrent(5);
  limits.step_tokens = 300;  // So that a stop falls inside a step.
  Bench bench(limits, 1);
  bench.scheduler.Add(0, Prompt(2500), 5, false, /*choices=*/4);
  bench.RunToRest();
  EXPECT_THAT(bench.cached, ElementsAre(Pair(0, 0), Pair(1, 2480), Pair(2, 2480), Pair(3, 2480)));
  EXPECT_EQ(bench.answers[3], PageOracle::Continue(Prompt(2500), 5));
}

TEST(SchedulerTest, ASnapshotIsTakenWherePromptsBranch) {
  Bench bench(Recurrent(6), 1);
  for (int id = 0; id < 3; ++id) {
    bench.scheduler.Add(id, Joined(Prompt(400), Prompt(200, id)), 2, false);
    bench.RunToRest();
  }
  EXPECT_THAT(bench.cached, ElementsAre(Pair(0, 0), Pair(1, 0), Pair(2, 400)));
}

TEST(SchedulerTest, KeepsTheDraftsThatSamplesConfirmAndTakesBackTheRest) {
  for (const Limits& limits : {kRoomy, Windowed(5, 1), Recurrent(3)}) {
    Bench bench(limits, /*stages=*/2);
    const std::vector<int32_t> answer = PageOracle::Continue(Prompt(28), 20);
    bench.scheduler.Add(0, Prompt(28), 20, false);
    while (bench.answers[0].empty()) bench.Send(), bench.Finish();
    bench.scheduler.Propose(0, {{answer[1], answer[2], answer[3] + 1, answer[4], answer[5]}});
    EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 6)));
    EXPECT_THAT(bench.Send(), IsEmpty()) << "only more drafts can follow a guess";
    bench.scheduler.Propose(0, {{answer[6], answer[7]}});
    EXPECT_THAT(bench.Send(), ElementsAre(Pair(0, 2)));
    bench.Finish();
    bench.Finish();
    EXPECT_EQ(bench.answers[0].size(), 4) << "the second run is void";
    bench.RunToRest();
    EXPECT_EQ(bench.answers[0], answer);
  }
}

// Proposes the true next tokens at every opening.
void ProposeAnswer(Bench& bench, const std::vector<int32_t>& whole, int length) {
  for (const Opening& opening : bench.scheduler.Look().openings) {
    const auto next = whole.begin() + std::ssize(opening.tokens) + std::ssize(opening.unconfirmed);
    bench.scheduler.Propose(opening.id, {{next, next + std::min(length, opening.room)}});
  }
}

TEST(SchedulerTest, DraftsLeaveAConversationItsSnapshots) {
  for (const int states : {3, 6}) {
    Bench bench(Recurrent(states), /*stages=*/2);
    const std::vector<int32_t> whole = Joined(Prompt(300), PageOracle::Continue(Prompt(300), 400));
    bench.scheduler.Add(0, Prompt(300), 400, false);
    int steps = 0;
    do {
      for (ProposeAnswer(bench, whole, 7); !bench.Send().empty(); ++steps)
        ProposeAnswer(bench, whole, 7);
    } while (bench.Finish());
    EXPECT_LT(steps, states > 3 ? 80 : 400);
    bench.scheduler.Add(1, Joined(whole, Prompt(9)), 1, false);
    bench.RunToRest();
    bench.scheduler.Add(2, Joined(Prompt(300), Prompt(9)), 1, false);
    bench.RunToRest();
    EXPECT_EQ(bench.cached[1], 640);
    EXPECT_TRUE(states == 3 || bench.cached[2] == 272);
  }
}

class RandomSchedule {
 public:
  RandomSchedule(int seed, bool windowed, bool recurrent)
      : random_(seed),
        recurrent_(recurrent),
        context_(Below(recurrent ? 300 : 120) + 20),
        window_(windowed ? Below(70) + 1 : 0),
        bench_(NewLimits(), Below(4) + 1) {}

  // Returns how many preemptions there were.
  int64_t Check() {
    for (int turn = 0; turn < 400; ++turn) Act();
    for (const auto& [id, wanted] : wanted_) bench_.scheduler.SetPaused(id, false);
    bench_.RunToRest();
    for (const auto& [id, wanted] : wanted_) {
      EXPECT_EQ(bench_.answers[id], wanted.answer) << "sequence " << id;
      EXPECT_EQ(bench_.scored[id], wanted.scored) << "sequence " << id;
      EXPECT_EQ(std::ranges::count(bench_.finished, id), 1);
    }
    EXPECT_EQ(bench_.scheduler.running() + bench_.scheduler.waiting(), 0);
    for (const StateKind kind : kEveryStateKind) {
      const EntryCache* pool = bench_.scheduler.pools().cache(kind);
      EXPECT_TRUE(pool == nullptr || pool->available() == pool->size()) << "an entry leaked";
    }
    return bench_.scheduler.preemptions();
  }

 private:
  struct Wanted {
    std::vector<int32_t> answer, scored;
  };

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  Limits NewLimits() {
    const int step_tokens = Below(40) + 1;
    Limits limits{.context = context_,
                  .pools = {{PoolSpec{CeilDiv(context_, kPageTokens) + Below(12)}}},
                  .step_tokens = step_tokens,
                  .sampled_rows = Below(std::min(step_tokens, 6)) + 1,
                  .slots = Below(8) + 1};
    if (recurrent_)
      limits.pools[StateKind::kRecurrent].entries = limits.slots + Below(3) * Below(4);
    if (window_ > 0) {
      limits.pools[kWindowed] = {
          std::min<int>(limits.kv_pages(), WindowPages(window_, 1, 0) + Below(8)), window_};
    }
    return limits;
  }

  void Add() {
    // A few shared openings, so that prefixes are found, and evicted.
    const bool is_small = Below(4) == 0;
    std::vector<int32_t> prompt = Prompt(Below(is_small ? 4 : context_ - 2) + 2, Below(3));
    if (Below(2) == 0) prompt[Below(std::ssize(prompt))] = Below(PageOracle::kVocab);
    const bool scores = Below(6) == 0;
    const int max_tokens = Below(is_small ? 6 : 60) + (scores ? 0 : 1);
    const int choices = Below(4) == 0 ? Below(5) + 1 : 1;
    bench_.scheduler.Add(next_id_, prompt, max_tokens, scores, choices);
    for (int choice = 0; choice < choices; ++choice) {
      Wanted& wanted = wanted_[next_id_++];
      wanted.answer =
          PageOracle::Continue(prompt, std::min<int>(max_tokens, context_ - prompt.size()));
      if (scores) wanted.scored.assign(prompt.begin() + 1, prompt.end());
    }
  }

  // The true next tokens, often with a wrong one among them.
  void Propose(SequenceId id, const std::vector<int32_t>& answer, const Outlook& outlook) {
    int64_t first = std::ssize(bench_.answers[id]);
    for (const Opening& opening : outlook.openings) {
      if (opening.id == id) first += std::ssize(opening.unconfirmed);
    }
    std::vector<int32_t> draft(answer.begin() + first, answer.end());
    draft.resize(Below(20) + 1);
    if (Below(3) > 0) draft[Below(std::ssize(draft))] = Below(PageOracle::kVocab);
    bench_.scheduler.Propose(id, {draft, Below(3)});
  }

  void Act() {
    const int action = Below(200);
    const SequenceId any = Below(next_id_ + 1);
    if (action < 8) {
      Add();
    } else if (action < 10) {
      bench_.scheduler.Remove(any);
      wanted_.erase(any);
    } else if (action < 20) {
      bench_.scheduler.SetPaused(any, Below(2) == 0);
    } else if (action < 21) {
      bench_.Restart(NewLimits(), Below(4) + 1);
    } else if (action < 70) {
      const Outlook outlook = bench_.scheduler.Look();
      for (const auto& [id, wanted] : wanted_) {
        if (std::ranges::count(bench_.finished, id) == 0) Propose(id, wanted.answer, outlook);
      }
      bench_.Send();
    } else if (action < 130) {
      bench_.Send();
    } else {
      bench_.Finish();
    }
  }

  std::mt19937 random_;
  const bool recurrent_;
  const int context_;
  const int window_;
  Bench bench_;
  std::map<SequenceId, Wanted> wanted_;
  int next_id_ = 0;
};

TEST(SchedulerTest, NoPageIsLeakedSharedWronglyOrReusedInFlight) {
  for (const auto& [windowed, recurrent] :
       {std::pair(false, false), {true, false}, {false, true}, {true, true}}) {
    int64_t preemptions = 0;
    for (int seed = 0; seed < (recurrent ? 250 : 500) && !HasFailure(); ++seed) {
      SCOPED_TRACE(testing::Message() << "seed " << seed << (windowed ? ", windowed" : "")
                                      << (recurrent ? ", recurrent" : ""));
      preemptions += RandomSchedule(seed, windowed, recurrent).Check();
    }
    EXPECT_GT(preemptions, recurrent ? 100 : 200) << "the schedules are too easy";
  }
}

}  // namespace
}  // namespace plimsoll
