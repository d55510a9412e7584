#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_ENTRY_CACHE_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_ENTRY_CACHE_H_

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

using EntryId = int32_t;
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

// What a request tells the prefix cache.
struct Caching {
  PrefixId root = kEmptyPrefix;  // It shares pages only with requests of the same root.
  bool follows_tool = false;     // It is a conversation that ends in a tool's result.
};

// The entries of one pool: who holds them, and which prefixes they cache.
class EntryCache {
 public:
  struct Hit {
    EntryId entry;
    PrefixId prefix;
  };

  explicit EntryCache(int num_entries);

  int size() const { return static_cast<int>(entries_.size()); }
  // Entries that nobody holds. Those that cache a prefix are given out last, least recently used
  // first.
  int available() const { return static_cast<int>(unheld_.size()); }
  int holders(EntryId entry) const { return entries_[entry].holders; }

  bool IsPublished(EntryId entry) const { return entries_[entry].key.has_value(); }

  // Requires available() > 0.
  EntryId Take();
  void Hold(EntryId entry);
  // An entry that `is_expendable` still caches its prefix, but is the next to be given out.
  void Release(EntryId entry, bool is_expendable = false);
  // Counts as a use of it.
  void Touch(EntryId entry) {
    Hold(entry);
    Release(entry);
  }
  // What Take would return. Requires available() > 0.
  EntryId next() const { return unheld_.front(); }

  // The entry that continues `parent` with `tokens`.
  std::optional<Hit> Find(PrefixId parent, PageTokens tokens) const;
  // Offers a held entry, which must never be written again, as that continuation. If another entry
  // already is, that one stays.
  PrefixId Publish(EntryId entry, PrefixId parent, PageTokens tokens);
  // It no longer caches a prefix, if it did.
  void Withdraw(EntryId entry);

 private:
  using Key = std::pair<PrefixId, std::array<int32_t, kPageTokens>>;
  struct KeyHash {
    size_t operator()(const Key& key) const;
  };
  struct Entry {
    int holders = 0;
    std::optional<Key> key;
    std::list<EntryId>::iterator place;  // In `unheld_`, while it has no holders.
  };

  static Key MakeKey(PrefixId parent, PageTokens tokens);

  std::vector<Entry> entries_;
  std::list<EntryId> unheld_;  // In the order of reuse.
  std::unordered_map<Key, Hit, KeyHash> cached_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_ENTRY_CACHE_H_
