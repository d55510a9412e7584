#include "worker/compute/step_halves.h"

#include <random>
#include <utility>

#include "gtest/gtest.h"

namespace plimsoll {
namespace {

std::vector<plimsoll::Run> RunsOfLengths(const std::vector<int>& lengths) {
  std::vector<plimsoll::Run> runs;
  int first = 0;
  for (const int length : lengths) {
    const int slot = static_cast<int>(runs.size());
    runs.push_back({std::exchange(first, first + length), length, 7 * slot, slot});
  }
  return runs;
}

// The slot and position of each token, if the runs follow each other from token 0.
void AddTokensOf(std::span<const plimsoll::Run> runs, std::vector<std::pair<int, int>>& tokens) {
  const size_t before = tokens.size();
  for (const plimsoll::Run& run : runs) {
    EXPECT_EQ(run.first_token, tokens.size() - before);
    EXPECT_GT(run.num_tokens, 0);
    for (int i = 0; i < run.num_tokens; ++i) tokens.emplace_back(run.slot, run.first_position + i);
  }
}

TEST(StepHalves, OnlyALongStepWithAPromptIsCut) {
  std::vector<plimsoll::Run> halves;
  EXPECT_EQ(CutRuns(RunsOfLengths({255}), {}, halves).token, 0);
  EXPECT_EQ(CutRuns(RunsOfLengths(std::vector(64, 4)), {}, halves).token, 0);
  EXPECT_EQ(CutRuns(RunsOfLengths({1, 1, 510}), {}, halves).token, 256);
  EXPECT_EQ(CutRuns(RunsOfLengths({250, 9, 253}), {}, halves).token, 250);
}

TEST(StepHalves, TogetherTheyAreTheStep) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int> lengths(1 + random() % 12);
    for (int& length : lengths) length = 1 + static_cast<int>(random() % (random() % 2 ? 3 : 150));
    lengths[random() % lengths.size()] += 256;
    const std::vector<plimsoll::Run> runs = RunsOfLengths(lengths);
    std::vector<plimsoll::Run> halves;
    const StepCut cut = CutRuns(runs, {}, halves);
    ASSERT_EQ(cut.runs_before + cut.runs_after, halves.size());
    std::vector<std::pair<int, int>> whole, joined;
    AddTokensOf(runs, whole);
    AddTokensOf(std::span(halves).first(cut.runs_before), joined);
    EXPECT_EQ(joined.size(), cut.token);
    AddTokensOf(std::span(halves).last(cut.runs_after), joined);
    EXPECT_EQ(joined, whole);
    EXPECT_NEAR(cut.token, whole.size() / 2.0, 96);
  }
}

}  // namespace
}  // namespace plimsoll
