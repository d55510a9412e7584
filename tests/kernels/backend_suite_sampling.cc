// Each rule of SampleArgs.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <set>

#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

using reference::Rows;
using reference::Vector;

// `history` is read and updated.
std::vector<SampleResult> Sample(Rig& rig, const Rows& logits,
                                 const std::vector<SampleSettings>& settings,
                                 const std::vector<LogitBias>& biases = {},
                                 std::vector<uint16_t>* history = nullptr,
                                 const std::vector<uint32_t>& masks = {}) {
  const int rows = static_cast<int>(logits.size());
  const int vocab = static_cast<int>(logits[0].size());
  rig.SetWorkspace({.step_tokens = rows, .sampled_rows = rows, .vocab = vocab});
  const SampleArgs args = {.logits = rig.Put(logits),
                           .num_rows = rows,
                           .vocab = vocab,
                           .settings = rig.Put(settings),
                           .biases = rig.Put(biases),
                           .history = history != nullptr ? rig.Put(*history) : nullptr,
                           .results = rig.Put(std::vector<SampleResult>(rows)),
                           .masks = rig.Put(masks)};
  rig.backend().Sample(args);
  if (history != nullptr) *history = rig.Get(args.history, history->size());
  return rig.Get(args.results, rows);
}

// Samples from the same logits at positions 0, 1, 2 and so on.
std::vector<int> SampleMany(Rig& rig, const Vector& logits, SampleSettings settings, int count) {
  constexpr int kBatch = 64;
  std::vector<int> tokens;
  while (std::ssize(tokens) < count) {
    std::vector<SampleSettings> rows;
    for (int i = 0; i < kBatch; ++i, ++settings.position) rows.push_back(settings);
    for (const SampleResult& result : Sample(rig, Rows(kBatch, logits), rows)) {
      tokens.push_back(result.token);
    }
  }
  return tokens;
}

TEST_P(BackendSuite, GreedyTakesTheLowestIdAmongTheLargest) {
  Rows logits = rig().RandomRows(3, 2503);
  logits[0][2502] = 5;
  logits[1][1700] = logits[1][41] = logits[1][2100] = 5;
  logits[2].assign(2503, -7);
  const std::vector<SampleResult> results = Sample(rig(), logits, std::vector<SampleSettings>(3));
  EXPECT_EQ(results[0].token, 2502);
  EXPECT_EQ(results[1].token, 41);
  EXPECT_EQ(results[2].token, 0);
}

TEST_P(BackendSuite, ALogitThatIsNotFiniteSpoilsOnlyItsRow) {
  Rows logits = rig().RandomRows(4, 77);
  logits[0][76] = std::numeric_limits<double>::quiet_NaN();
  logits[1][0] = std::numeric_limits<double>::infinity();
  logits[2][30] = -std::numeric_limits<double>::infinity();
  logits[3][9] = 100;
  for (const float temperature : {0.0f, 1.0f}) {
    const std::vector<SampleResult> results =
        Sample(rig(), logits, std::vector<SampleSettings>(4, {.temperature = temperature}));
    for (int row = 0; row < 4; ++row) EXPECT_EQ(results[row].token, row < 3 ? -1 : 9);
  }
}

TEST_P(BackendSuite, PenaltiesAndBiasesApplyInOrderAndTheHistoryGrows) {
  const Rows logits = {{4, 2.1, 0}, {-1, -1.9, -9}, {4, 3, 0}, {4, 3, 0},
                       {4, 3, 0},   {4, 2.9, 0},    {4, 3, 0}};
  const std::vector<SampleSettings> settings = {
      {.history_row = 6, .repetition_penalty = 2},
      {.history_row = 1, .repetition_penalty = 2},
      {.history_row = 2, .presence_penalty = 5, .frequency_penalty = 5},
      {.history_row = 3, .presence_penalty = 0.5f, .frequency_penalty = 0.2f},
      {.history_row = 4},
      {.history_row = 5, .repetition_penalty = 2, .first_bias = 1, .num_biases = 2},
      {.repetition_penalty = 9},
  };
  const uint16_t first_entries[] = {7, 1, kInPrompt, 3, kInPrompt | kCountMask, 1, kInPrompt};
  std::vector<uint16_t> history;
  for (const uint16_t entry : first_entries) history.insert(history.end(), {entry, 0, 0});
  std::vector<uint16_t> expected = history;
  const std::vector<SampleResult> results =
      Sample(rig(), logits, settings, {{2, 100}, {2, -1}, {0, 1}}, &history);

  const int winners[] = {1, 1, 0, 1, 0, 0, 0};
  for (int row = 0; row < 7; ++row) {
    EXPECT_EQ(results[row].token, winners[row]) << "row " << row;
    const bool saturated = row == 4;
    if (row < 6 && !saturated) ++expected[settings[row].history_row * 3 + winners[row]];
  }
  EXPECT_EQ(history, expected);
}

TEST_P(BackendSuite, FiltersKeepTiesAndApplyInOrder) {
  // Probabilities of about 0.16, 0.26, 0.10, 0.16, 0.21, 0.12 and 0.
  const Vector logits = {0.5, 1, 0, 0.5, 0.75, 0.25, -20};
  const std::pair<SampleSettings, std::set<int>> cases[] = {
      {{.temperature = 1, .top_k = 1}, {1}},
      {{.temperature = 1, .top_k = 3}, {0, 1, 3, 4}},
      {{.temperature = 1, .top_k = 99}, {0, 1, 2, 3, 4, 5}},
      {{.temperature = 1, .top_p = 1e-6f}, {1}},
      {{.temperature = 1, .top_p = 0.5f}, {0, 1, 3, 4}},
      {{.temperature = 1, .top_k = 2, .top_p = 0.5f}, {1}},
      {{.temperature = 1, .min_p = 0.7f}, {1, 4}},
      {{.temperature = 2, .min_p = 0.7f}, {0, 1, 3, 4}},
      {{.temperature = 1, .min_p = 1}, {1}},
      {{.temperature = 1e-6f}, {1}},
  };
  for (const auto& test : cases) {
    const std::vector<int> tokens = SampleMany(rig(), logits, test.first, 64);
    EXPECT_TRUE(std::set(tokens.begin(), tokens.end()) == test.second) << "case " << &test - cases;
  }
}

TEST_P(BackendSuite, AMaskActsBeforeTheFiltersAndLeavesLogprobsAlone) {
  constexpr int kRows = 24, kVocab = 1003;
  const Rows logits = rig().RandomRows(kRows, kVocab, 3);
  Rows lowered = logits;
  std::vector<uint32_t> masks(size_t{kRows} * MaskWords(kVocab));
  std::vector<SampleSettings> settings;
  for (int row = 0; row < kRows; ++row) {
    // From one token, which is fewer than top_k, to half of them.
    const int spacing = std::array{kVocab, 300, 33, 2}[row % 4];
    const int mask_row = kRows - 1 - row;
    for (int token = 0; token < kVocab; ++token) {
      const bool is_allowed = (kVocab - 1 - token) % spacing == 0;
      masks[mask_row * MaskWords(kVocab) + token / 32] |= uint32_t{is_allowed} << (token % 32);
      if (!is_allowed) lowered[row][token] = -1e4f;
    }
    settings.push_back({.seed = 5,
                        .position = row,
                        .temperature = row < 4 ? 0.f : 2.f,
                        .top_k = row % 3 == 0 ? 10 : 0,
                        .top_p = row % 5 < 2 ? 0.9f : 1.f,
                        .top_logprobs = 1,
                        .mask_row = mask_row});
  }
  const std::vector<SampleResult> masked = Sample(rig(), logits, settings, {}, nullptr, masks);
  for (SampleSettings& row : settings) row.mask_row = -1;
  const std::vector<SampleResult> expected = Sample(rig(), lowered, settings);
  for (int row = 0; row < kRows; ++row) {
    EXPECT_EQ(masked[row].token, expected[row].token) << "row " << row;
    EXPECT_EQ(masked[row].top_tokens[0],
              std::ranges::max_element(logits[row]) - logits[row].begin());
  }
}

TEST_P(BackendSuite, SeededSamplesAndLogprobsMatchTheReference) {
  constexpr int kRows = 48, kVocab = 3001;
  Random& random = rig().random();
  Rows logits = rig().RandomRows(kRows, kVocab, 3);
  logits[1][2000] = logits[1][17] = logits[1][900] = 6;
  std::vector<uint16_t> history(kRows * kVocab);
  for (uint16_t& entry : history) entry = random() % 9 == 0 ? random() & (kInPrompt | 3) : 0;
  std::vector<LogitBias> biases;
  for (int i = 0; i < kMaxLogitBiases; ++i) biases.push_back({i * 10, i % 2 == 0 ? 1.5f : -100});
  std::vector<SampleSettings> settings;
  for (int row = 0; row < kRows; ++row) {
    settings.push_back({.seed = random(),
                        .position = row * 1000,
                        .temperature = row % 7 * 0.3f,
                        .top_k = (row & 1) != 0 ? row * row : 0,
                        .top_p = (row & 2) != 0 ? row / 50.0f : 1,
                        .min_p = (row & 4) != 0 ? row / 100.0f : 0,
                        .history_row = (row & 8) != 0 ? row : -1,
                        .repetition_penalty = 1.3f,
                        .presence_penalty = -0.5f,
                        .frequency_penalty = 0.25f,
                        .num_biases = row % 3 == 0 ? kMaxLogitBiases : 0,
                        .top_logprobs = kMaxTopLogprobs - row % (kMaxTopLogprobs + 2)});
  }
  const std::vector<uint16_t> before = history;
  const std::vector<SampleResult> results = Sample(rig(), logits, settings, biases, &history);

  for (int row = 0; row < kRows; ++row) {
    SCOPED_TRACE(row);
    const SampleSettings& rules = settings[row];
    const SampleResult& result = results[row];
    const std::span seen(&before[row * kVocab], rules.history_row < 0 ? 0 : kVocab);
    ASSERT_EQ(result.token,
              reference::Sample(reference::Adjust(logits[row], rules, seen, biases), rules));
    if (rules.top_logprobs < 0) continue;
    const Vector logprobs = reference::LogSoftmax(logits[row]);
    const std::vector<int> ranking = reference::Ranking(logits[row]);
    EXPECT_NEAR(result.logprob, logprobs[result.token], tolerances().logprob);
    for (int i = 0; i < rules.top_logprobs; ++i) {
      EXPECT_EQ(result.top_tokens[i], ranking[i]);
      EXPECT_NEAR(result.top_logprobs[i], logprobs[ranking[i]], tolerances().logprob);
    }
  }
}

TEST_P(BackendSuite, FrequenciesMatchTheIntendedDistribution) {
  const Vector logits = {0.5, 2, -1, 1.25, 0, 1.5, -0.5, 1, 0.25};
  for (const SampleSettings& settings :
       {SampleSettings{.seed = 1, .temperature = 1.5f},
        SampleSettings{.seed = 2, .temperature = 0.7f, .top_k = 7, .top_p = 0.9f}}) {
    const std::vector<int> tokens = SampleMany(rig(), logits, settings, GetParam().samples);
    const Vector logprobs = reference::LogSoftmax(reference::Adjust(logits, settings, {}, {}));
    for (int token = 0; token < std::ssize(logits); ++token) {
      const double chance = std::exp(logprobs[token]);
      const double mean = chance * static_cast<double>(tokens.size());
      EXPECT_NEAR(std::ranges::count(tokens, token), mean, 4 * std::sqrt(mean * (1 - chance)))
          << "token " << token << ", seed " << settings.seed;
    }
  }
}

}  // namespace
}  // namespace plimsoll
