// Attention over rows, and the index of sparse attention, at lengths where their work is divided.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/row_operations.h"
#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

// Quarters, which every product here keeps exact.
reference::Rows CoarseRows(Rig& rig, int rows, int width) {
  reference::Rows values = rig.RandomRows(rows, width);
  for (auto& row : values) {
    for (auto& value : row) value = std::round(4 * value) / 4;
  }
  return values;
}

void CacheRows(Rig& rig, const Batch& batch, const RowCache& cache, const reference::Rows& rows) {
  const HeadsView x{rig.Put(rows), cache.heads * cache.width, cache.width};
  rig.backend().FinishHeads(
      {.batch = batch,
       .count = 1,
       .parts = {{.x = x, .heads = cache.heads, .dim = cache.width, .cache = cache}}});
}

TEST_P(BackendSuite, AttendsOverRowsInPartsAndToChosenGroups) {
  constexpr int kHeads = 19, kKeyDim = 32, kValueDim = 16, kWidth = 48, kLong = 300, kShort = 33;
  constexpr int kGroupSize = 20, kOffset = 18, kGroup = 4, kBudget = 40;
  rig().SetWorkspace({.step_tokens = kShort + 1, .heads = kHeads, .row_width = kWidth});
  const TestCache pages = rig().NewCache(TensorType::kF16, {1, kWidth}, 2, kLong);
  const RowCache cache =
      RowCache::Of(pages.device.pages, 2 * kPageTokens * 2 * kWidth, TensorType::kF16, 2, kWidth);
  const reference::Rows rows = CoarseRows(rig(), kLong + kShort, 2 * kWidth);
  CacheRows(rig(), rig().NewBatch(pages, {{0, 0, kLong}, {1, 0, kShort}}), cache, rows);
  std::vector<int32_t> chosen(kBudget);
  for (int i = 0; i < kBudget; ++i) chosen[i] = i * 7 % (kLong / kGroup - 1);

  // The lone token of a long sequence, and then a prompt beside it.
  for (const auto& [budget, prompt] : {std::pair{0, 0}, {kBudget, 0}, {0, kShort}}) {
    std::vector<Piece> pieces = {{0, kLong - 2, 1}};
    if (prompt > 0) pieces.push_back({1, 0, prompt});
    const reference::Rows queries = CoarseRows(rig(), (1 + prompt) * kHeads, kKeyDim);
    const HeadsView view{rig().Put(queries), kHeads * kKeyDim, kKeyDim};
    const KeyChoice choice{kGroup, budget, rig().Put(chosen)};
    backend().AttendRows({rig().NewBatch(pages, pieces), view, kHeads, kGroupSize, kOffset, 0.2f,
                          cache, kKeyDim, kKeyDim, kValueDim, choice, view});
    const reference::Rows results = rig().GetRows(view.data, (1 + prompt) * kHeads, kKeyDim);
    for (int row = 0; row < std::ssize(results); row += row < kHeads ? 1 : 11) {
      const int token = row / kHeads, first = (row % kHeads + kOffset) / kGroupSize * kWidth;
      std::vector<double> sums(kValueDim);
      double total = 0;
      for (int key = 0; key < (token == 0 ? kLong - 1 : token); ++key) {
        if (budget > 0 && key < kLong - kGroup && std::ranges::count(chosen, key / kGroup) == 0)
          continue;
        const auto cached = rows[token == 0 ? key : kLong + key].begin() + first;
        const double weight = std::exp(
            0.2 * std::inner_product(queries[row].begin(), queries[row].end(), cached, 0.0));
        total += weight;
        for (int i = 0; i < kValueDim; ++i) sums[i] += weight * cached[kKeyDim + i];
      }
      for (int i = 0; i < kValueDim; ++i) {
        ASSERT_NEAR(results[row][i], sums[i] / total, tolerances().attention)
            << row << " " << budget;
      }
    }
  }
}

TEST_P(BackendSuite, ChoosesTheBestGroupsOfALongSequence) {
  constexpr int kDim = 8, kHeads = 2, kLength = 1100, kBudget = 20;
  rig().SetWorkspace({.step_tokens = 1, .heads = kHeads, .row_width = kDim});
  const TestCache pages = rig().NewCache(TensorType::kF16, {1, kDim}, 1, kLength);
  const RowCache tokens =
      RowCache::Of(pages.device.pages, 2 * kPageTokens * 2 * kDim, TensorType::kF16, 1, kDim);
  // With groups of one token and no norm, the two caches can be the same.
  const reference::Rows keys = CoarseRows(rig(), kLength, kDim),
                        queries = CoarseRows(rig(), kHeads, kDim);
  CacheRows(rig(), rig().NewBatch(pages, {{0, 0, kLength}}), tokens, keys);
  const KeyChoice choice{1, kBudget, rig().Put(std::vector<int32_t>(kBudget))};
  backend().ChooseKeys({rig().NewBatch(pages, {{0, kLength - 1, 1}}),
                        {rig().Put(queries), 0, kDim},
                        kHeads,
                        tokens,
                        tokens,
                        {},
                        {},
                        choice});

  std::vector<int32_t> expected(kLength), actual = rig().Get(choice.chosen, kBudget);
  std::iota(expected.begin(), expected.end(), 0);
  std::ranges::stable_sort(expected, {}, [&](int key) {
    double score = 0;
    for (const auto& query : queries)
      score +=
          std::max(0.0, std::inner_product(query.begin(), query.end(), keys[key].begin(), 0.0));
    return -score;
  });
  expected.resize(kBudget);
  std::ranges::sort(expected);
  std::ranges::sort(actual);
  EXPECT_EQ(actual, expected);
}

}  // namespace

}  // namespace plimsoll
