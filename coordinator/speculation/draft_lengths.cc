#include "coordinator/speculation/draft_lengths.h"

#include <algorithm>
#include <functional>

namespace plimsoll {
namespace {

// The costs are estimates, and it is worse to be slower than plain decoding than to miss a small
// gain. So drafts are charged this much more, and long shots are not taken however cheap they seem.
constexpr double kDraftCostMargin = 1.15;
constexpr double kLeastChance = 0.15;

struct DraftRow {
  double chance = 0;
  double rows = 1;  // With those that it is expected to have computed again.
  int bid = 0;
};

}  // namespace

bool DraftsMayPay(const DraftCosts& costs, int sequences) {
  const double seconds = costs.step(sequences);
  return kDraftCostMargin * (costs.step(sequences + 1) - seconds) < seconds / sequences;
}

std::vector<int> ChooseDraftLengths(const DraftCosts& costs, std::span<const DraftBid> bids,
                                    int most_drafts) {
  double rows = 0;
  std::vector<DraftRow> drafts;
  for (int bid = 0; bid < std::ssize(bids); ++bid) {
    const auto& [certain, chances] = bids[bid];
    rows += certain;
    for (int i = 0; i < std::ssize(chances) && chances[i] >= kLeastChance; ++i) {
      const double fails_here = (i > 0 ? chances[i - 1] : 1) - chances[i];
      drafts.push_back({chances[i], 1 + (costs.recomputes ? fails_here * (certain + i) : 0), bid});
    }
  }
  std::ranges::stable_sort(drafts, std::greater(), &DraftRow::chance);

  const double plain_seconds = costs.step(rows);
  auto tokens = static_cast<double>(bids.size());
  double best_rate = tokens / plain_seconds;
  int best_count = 0;
  for (int count = 1; count <= std::min<int64_t>(most_drafts, std::ssize(drafts)); ++count) {
    tokens += drafts[count - 1].chance;
    rows += drafts[count - 1].rows;
    const double added_seconds = costs.step(rows) - plain_seconds + costs.turn_seconds;
    const double rate = tokens / (plain_seconds + kDraftCostMargin * added_seconds);
    if (rate <= best_rate) continue;
    best_rate = rate;
    best_count = count;
  }
  std::vector<int> lengths(bids.size());
  for (int i = 0; i < best_count; ++i) ++lengths[drafts[i].bid];
  return lengths;
}

}  // namespace plimsoll
