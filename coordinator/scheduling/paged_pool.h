// The KV pages of layers that see the whole sequence.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_PAGED_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_PAGED_POOL_H_

#include <algorithm>
#include <utility>
#include <vector>

#include "coordinator/scheduling/state_pool.h"

namespace plimsoll {

class PagedPool final : public StatePool {
 public:
  PagedPool(int entries, int slots) : StatePool(entries), tables_(slots) {}

  int LongestCached(const Newcomer& /*newcomer*/, int pages) const override { return pages; }

  int EntriesToAdmit(const Newcomer& newcomer) const override {
    int entries = newcomer.pages;
    for (int i = 0; i < newcomer.cached_pages; ++i) {
      if (cache_.holders(CachedPage(newcomer, i)) > 0) --entries;
    }
    return entries;
  }

  void Admit(int slot, const Newcomer& newcomer) override {
    for (int i = 0; i < newcomer.cached_pages; ++i) {
      cache_.Hold(tables_[slot].pages.emplace_back(CachedPage(newcomer, i)));
    }
    Grow(slot, newcomer.pages);
  }

  // Last first, so that a prefix is evicted from its end.
  void Release(int slot) override {
    const std::vector<EntryId> pages = std::exchange(tables_[slot], {}).pages;
    std::for_each(pages.rbegin(), pages.rend(), [this](EntryId page) { cache_.Release(page); });
  }

  int HeldBy(int slot) const override { return static_cast<int>(tables_[slot].pages.size()); }
  int Shortfall(int slot, int pages) const override { return std::max(0, pages - HeldBy(slot)); }
  void Grow(int slot, int pages) override {
    while (HeldBy(slot) < pages) tables_[slot].pages.push_back(cache_.Take());
  }

  void Commit(int /*slot*/, int /*position*/) override {}
  int Reach(int slot, const RunSpan& run) const override {
    return std::min(run.end, HeldBy(slot) * kPageTokens);
  }
  TableUpdate Extend(int slot, const RunSpan& /*run*/) override {
    Table& table = tables_[slot];
    const int first = std::exchange(table.sent, HeldBy(slot));
    return {StateKind::kPaged, first, {table.pages.begin() + first, table.pages.end()}};
  }
  // What lies past a sequence's end is never read, and is written over.
  void Truncate(int /*slot*/, int /*position*/) override {}

  // A page may be shared as soon as its tokens are scheduled: workers run steps in order, and
  // within a step each layer writes all keys and values before it attends.
  void Publish(int slot, int index, PrefixId parent, PageTokens tokens) override {
    cache_.Publish(tables_[slot].pages[index], parent, tokens);
  }

 private:
  struct Table {
    std::vector<EntryId> pages;
    int sent = 0;  // To the workers.
  };

  EntryId CachedPage(const Newcomer& newcomer, int index) const {
    return cache_.Find(newcomer.prefixes[index], TokensOfPage(newcomer.tokens, index))->entry;
  }

  std::vector<Table> tables_;  // [slots]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_PAGED_POOL_H_
