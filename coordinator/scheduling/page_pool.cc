#include "coordinator/scheduling/page_pool.h"

#include <algorithm>

#include "absl/hash/hash.h"

namespace plimsoll {

PrefixId RootPrefix(std::string_view cache_salt) {
  constexpr PrefixId kPastEveryCount = PrefixId{1} << 63;
  if (cache_salt.empty()) return kEmptyPrefix;
  return absl::Hash<std::string_view>()(cache_salt) | kPastEveryCount;
}

PagePool::PagePool(int num_pages) : pages_(num_pages) {
  for (PageId page = 0; page < num_pages; ++page) {
    pages_[page].place = unheld_.insert(unheld_.end(), page);
  }
}

PageId PagePool::Take() {
  const PageId page = unheld_.front();
  if (std::optional<Key>& key = pages_[page].key) {
    cached_.erase(*key);
    key.reset();
  }
  Hold(page);
  return page;
}

void PagePool::Hold(PageId page) {
  if (pages_[page].holders++ == 0) unheld_.erase(pages_[page].place);
}

void PagePool::Release(PageId page) {
  Page& entry = pages_[page];
  if (--entry.holders > 0) return;
  entry.place = unheld_.insert(entry.key ? unheld_.end() : unheld_.begin(), page);
}

std::optional<PagePool::Hit> PagePool::Find(PrefixId parent, PageTokens tokens) const {
  const auto found = cached_.find(MakeKey(parent, tokens));
  if (found == cached_.end()) return std::nullopt;
  return found->second;
}

PrefixId PagePool::Publish(PageId page, PrefixId parent, PageTokens tokens) {
  const auto [entry, is_new] =
      cached_.try_emplace(MakeKey(parent, tokens), Hit{page, ++last_prefix_});
  if (is_new) pages_[page].key = entry->first;
  return entry->second.prefix;
}

size_t PagePool::KeyHash::operator()(const Key& key) const { return absl::Hash<Key>()(key); }

PagePool::Key PagePool::MakeKey(PrefixId parent, PageTokens tokens) {
  Key key{parent, {}};
  std::ranges::copy(tokens, key.second.begin());
  return key;
}

}  // namespace plimsoll
