#include "coordinator/scheduling/window_pool.h"

#include <algorithm>

#include "shard/shard.h"

namespace plimsoll {

WindowTable WindowPool::Find(std::span<const PrefixId> parents,
                             std::span<const int32_t> tokens) const {
  int end = static_cast<int>(parents.size());
  if (window_ == 0) return {.first = end};
  // Backwards, so that a hit looks up only one window. A miss moves the end to before it.
  WindowTable table{.first = end};
  while (table.first > FirstPageSeenFrom(end * kPageTokens)) {
    --table.first;
    if (const auto hit = pool_.Find(parents[table.first], TokensOfPage(tokens, table.first))) {
      table.pages.push_front(hit->page);
    } else {
      table.pages.clear();
      end = table.first;
    }
  }
  return table;
}

int WindowPool::Shortfall(const WindowTable& table, int num_pages) const {
  if (window_ == 0) return 0;
  const auto most = static_cast<int>(WindowPages(window_, /*sequences=*/1, /*step_tokens=*/0));
  return std::max(0, std::min(num_pages, table.first + most) - table.end());
}

int WindowPool::Unheld(const WindowTable& table) const {
  return static_cast<int>(
      std::ranges::count_if(table.pages, [this](PageId page) { return !pool_.IsHeld(page); }));
}

void WindowPool::Hold(const WindowTable& table) {
  for (const PageId page : table.pages) pool_.Hold(page);
}

int WindowPool::Extend(WindowTable& table, int end) {
  if (window_ == 0) return end;
  while (table.end() * kPageTokens < end && pool_.available() > 0) {
    table.pages.push_back(pool_.Take());
  }
  return std::min(end, table.end() * kPageTokens);
}

void WindowPool::Slide(WindowTable& table, int position) {
  for (; !table.pages.empty() && table.first < FirstPageSeenFrom(position); ++table.first) {
    pool_.Release(table.pages.front());
    table.pages.pop_front();
  }
}

void WindowPool::Publish(const WindowTable& table, int index, PrefixId parent, PageTokens tokens) {
  if (index >= table.first && index < table.end()) {
    pool_.Publish(table.pages[index - table.first], parent, tokens);
  }
}

// Oldest first, since a conversation goes on from its end.
void WindowPool::Release(const WindowTable& table) {
  for (const PageId page : table.pages) pool_.Release(page);
}

int WindowPool::FirstPageSeenFrom(int position) const {
  return std::max(0, position + 1 - window_) / kPageTokens;
}

}  // namespace plimsoll
