#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_PAGE_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_PAGE_POOL_H_

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "kernels/shapes.h"

namespace plimsoll {

using PageId = int32_t;
using PageTokens = std::span<const int32_t, kPageTokens>;

inline PageTokens TokensOfPage(std::span<const int32_t> tokens, int index) {
  return tokens.subspan(index * kPageTokens).first<kPageTokens>();
}

// Names a run of full pages from the start of a sequence. Ids are never reused, so equal ids mean
// equal tokens and no hash collision can serve one prompt from another's pages.
using PrefixId = uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// The empty prefix of requests with this `cache_salt`, which no other request's pages continue.
PrefixId RootPrefix(std::string_view cache_salt);

// The KV pages of one kind of state: who holds them, and which prefixes the full ones cache.
class PagePool {
 public:
  struct Hit {
    PageId page;
    PrefixId prefix;
  };

  explicit PagePool(int num_pages);

  int size() const { return static_cast<int>(pages_.size()); }
  // Pages that nobody holds. Those that cache a prefix are given out last, least recently used
  // first.
  int available() const { return static_cast<int>(unheld_.size()); }
  bool IsHeld(PageId page) const { return pages_[page].holders > 0; }

  // Requires available() > 0.
  PageId Take();
  void Hold(PageId page);
  void Release(PageId page);

  // The page that continues `parent` with `tokens`.
  std::optional<Hit> Find(PrefixId parent, PageTokens tokens) const;
  // Offers a held page, which must never be written again, as that continuation. If another page
  // already is, that one stays.
  PrefixId Publish(PageId page, PrefixId parent, PageTokens tokens);

 private:
  using Key = std::pair<PrefixId, std::array<int32_t, kPageTokens>>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };
  struct Page {
    int holders = 0;
    std::optional<Key> key;
    std::list<PageId>::iterator place;  // In `unheld_`, while it has no holders.
  };

  static Key MakeKey(PrefixId parent, PageTokens tokens);

  std::vector<Page> pages_;
  std::list<PageId> unheld_;  // In the order of reuse.
  std::unordered_map<Key, Hit, KeyHash> cached_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_PAGE_POOL_H_
