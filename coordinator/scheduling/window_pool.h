// The KV pages of windowed layers. A sequence holds only those that its next token can see, and
// those of the step being scheduled.
//
// A cached prefix is of use only where its whole window is still cached. A chat's next request goes
// on from the end of this prompt, from the end of the answer, or from where the turn began. Pages
// that lie between those windows are therefore the first to be given up.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "coordinator/scheduling/state_pool.h"
#include "shard/pool_sizes.h"

namespace plimsoll {

class WindowPool final : public StatePool {
 public:
  WindowPool(const PoolSpec& pool, int slots)
      : StatePool(pool.entries), window_(pool.window), tables_(slots) {}

  // Backwards, so that a hit looks up only one window. A miss moves the end to before it.
  int LongestCached(const Newcomer& newcomer, int pages) const override {
    for (int index = pages; index > FirstPageSeenFrom(pages * kPageTokens);) {
      if (!Find(newcomer, --index)) pages = index;
    }
    return pages;
  }

  int EntriesToAdmit(const Newcomer& newcomer) const override {
    const Table table = CachedTable(newcomer);
    const auto is_unheld = [this](EntryId page) { return cache_.holders(page) == 0; };
    return static_cast<int>(std::ranges::count_if(table.pages, is_unheld)) +
           ShortfallOf(table, newcomer.pages);
  }

  void Admit(int slot, const Newcomer& newcomer) override {
    Table& table = tables_[slot] = CachedTable(newcomer);
    table.turn_pages = newcomer.turn_pages;
    table.lasting_pages = LastingPages(newcomer.prompt_tokens);
    for (const EntryId page : table.pages) cache_.Hold(page);
    for (int index = FirstPageSeenFrom(table.turn_pages * kPageTokens); index < table.turn_pages;
         ++index) {
      if (const auto hit = Find(newcomer, index)) cache_.Touch(hit->entry);
    }
  }

  // Oldest first, since a conversation goes on from its end.
  void Release(int slot) override {
    const Table table = std::exchange(tables_[slot], {});
    for (const EntryId page : table.pages) cache_.Release(page);
  }

  int HeldBy(int slot) const override { return static_cast<int>(tables_[slot].pages.size()); }
  int Shortfall(int slot, int pages) const override { return ShortfallOf(tables_[slot], pages); }
  void Grow(int slot, int pages) override {
    for (int left = Shortfall(slot, pages); left > 0; --left) {
      tables_[slot].pages.push_back(cache_.Take());
    }
  }

  // Lets go of the pages that no later token can see. Steps in flight may still read them, but
  // workers run steps in order, so a later step can overwrite them.
  void Commit(int slot, int position) override {
    Table& table = tables_[slot];
    for (; !table.pages.empty() && table.first < FirstPageSeenFrom(position); ++table.first) {
      cache_.Release(table.pages.front(), IsExpendable(table, table.first));
      table.pages.pop_front();
    }
  }

  int Reach(int slot, const RunSpan& run) const override {
    const int64_t pages = int64_t{tables_[slot].end()} + cache_.available();
    return static_cast<int>(std::min<int64_t>(run.end, pages * kPageTokens));
  }

  TableUpdate Extend(int slot, const RunSpan& run) override {
    Table& table = tables_[slot];
    while (table.end() * kPageTokens < run.end) table.pages.push_back(cache_.Take());
    const int first = std::max(table.first, std::exchange(table.sent_end, table.end()));
    return {StateKind::kWindowed,
            first,
            {table.pages.begin() + (first - table.first), table.pages.end()}};
  }

  // The window has not slid past what is certain. Pages that only the drafts needed are others'
  // again.
  void Truncate(int slot, int position) override {
    Table& table = tables_[slot];
    const int kept_end = std::max(position / kPageTokens + 1, table.first + MostPages());
    for (; table.end() > kept_end; table.pages.pop_back()) cache_.Release(table.pages.back());
    table.sent_end = std::min(table.sent_end, table.end());
  }

  void Publish(int slot, int index, PrefixId parent, PageTokens tokens) override {
    const Table& table = tables_[slot];
    if (index >= table.first && index < table.end()) {
      cache_.Publish(table.pages[index - table.first], parent, tokens);
    }
  }

 private:
  // Consecutive entries of a sequence's page table.
  struct Table {
    int first = 0;
    std::deque<EntryId> pages;
    int sent_end = 0;       // Of those that the workers know.
    int turn_pages = 0;     // As in Newcomer.
    int lasting_pages = 0;  // Of its prompt.

    int end() const { return first + static_cast<int>(pages.size()); }
  };

  int FirstPageSeenFrom(int position) const {
    return std::max(0, position + 1 - window_) / kPageTokens;
  }

  bool IsExpendable(const Table& table, int index) const {
    if (index >= table.lasting_pages) return true;
    return table.turn_pages > 0 && index >= table.turn_pages &&
           index < FirstPageSeenFrom(table.lasting_pages * kPageTokens);
  }

  std::optional<EntryCache::Hit> Find(const Newcomer& newcomer, int index) const {
    return cache_.Find(newcomer.prefixes[index], TokensOfPage(newcomer.tokens, index));
  }

  Table CachedTable(const Newcomer& newcomer) const {
    Table table{.first = FirstPageSeenFrom(newcomer.cached_pages * kPageTokens)};
    while (table.end() < newcomer.cached_pages)
      table.pages.push_back(Find(newcomer, table.end())->entry);
    return table;
  }

  // It slides as it grows, so it never needs more than one window.
  int MostPages() const {
    return static_cast<int>(WindowPages(window_, /*sequences=*/1, /*step_tokens=*/0));
  }
  int ShortfallOf(const Table& table, int pages) const {
    return std::max(0, std::min(pages, table.first + MostPages()) - table.end());
  }

  int window_;
  std::vector<Table> tables_;  // [slots]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_
