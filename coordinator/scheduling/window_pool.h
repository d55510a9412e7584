// The KV pages of windowed layers. A sequence holds only those that its next token can see, and
// those of the step being scheduled.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_

#include <cstdint>
#include <deque>
#include <span>

#include "coordinator/scheduling/page_pool.h"

namespace plimsoll {

// Consecutive entries of a sequence's page table.
struct WindowTable {
  int first = 0;
  std::deque<PageId> pages;

  int end() const { return first + static_cast<int>(pages.size()); }
};

// With a window of 0 there are no such layers: it has room for everything and holds nothing.
class WindowPool {
 public:
  WindowPool(int window, int num_pages) : window_(window), pool_(num_pages) {}

  const PagePool& pages() const { return pool_; }

  // The longest run of leading pages after which a sequence can go on: its end(), and the cached
  // pages that it would then see. `parents[i]` is the prefix before page i of `tokens`.
  WindowTable Find(std::span<const PrefixId> parents, std::span<const int32_t> tokens) const;
  // How many more pages `table` needs in order to reach a length of `num_pages`, as it slides.
  int Shortfall(const WindowTable& table, int num_pages) const;
  // Those of a table from Find that holding it would take from the available ones.
  int Unheld(const WindowTable& table) const;
  void Hold(const WindowTable& table);

  // Takes pages for the tokens before position `end`. Returns how far they reach, up to `end`.
  int Extend(WindowTable& table, int end);
  // Lets go of the pages that no token from `position` on can see. Steps in flight may still read
  // them, but workers run steps in order, so a later step can overwrite them.
  void Slide(WindowTable& table, int position);
  void Publish(const WindowTable& table, int index, PrefixId parent, PageTokens tokens);
  void Release(const WindowTable& table);

 private:
  int FirstPageSeenFrom(int position) const;

  int window_;
  PagePool pool_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_WINDOW_POOL_H_
