#include "coordinator/scheduling/entry_cache.h"

#include <algorithm>

#include "absl/hash/hash.h"

namespace plimsoll {

PrefixId RootPrefix(std::string_view cache_salt) {
  constexpr PrefixId kPastEveryCount = PrefixId{1} << 63;
  if (cache_salt.empty()) return kEmptyPrefix;
  return absl::Hash<std::string_view>()(cache_salt) | kPastEveryCount;
}

EntryCache::EntryCache(int num_entries) : entries_(num_entries) {
  for (EntryId entry = 0; entry < num_entries; ++entry) {
    entries_[entry].place = unheld_.insert(unheld_.end(), entry);
  }
}

EntryId EntryCache::Take() {
  const EntryId entry = unheld_.front();
  Withdraw(entry);
  Hold(entry);
  return entry;
}

void EntryCache::Hold(EntryId entry) {
  if (entries_[entry].holders++ == 0) unheld_.erase(entries_[entry].place);
}

void EntryCache::Release(EntryId entry, bool is_expendable) {
  Entry& state = entries_[entry];
  if (--state.holders > 0) return;
  state.place =
      unheld_.insert(state.key && !is_expendable ? unheld_.end() : unheld_.begin(), entry);
}

std::optional<EntryCache::Hit> EntryCache::Find(PrefixId parent, PageTokens tokens) const {
  const auto found = cached_.find(MakeKey(parent, tokens));
  if (found == cached_.end()) return std::nullopt;
  return found->second;
}

PrefixId EntryCache::Publish(EntryId entry, PrefixId parent, PageTokens tokens) {
  const auto [cached, is_new] =
      cached_.try_emplace(MakeKey(parent, tokens), Hit{entry, ++last_prefix_});
  if (is_new) entries_[entry].key = cached->first;
  return cached->second.prefix;
}

void EntryCache::Withdraw(EntryId entry) {
  Entry& state = entries_[entry];
  if (!state.key) return;
  cached_.erase(*state.key);
  state.key.reset();
  if (state.holders == 0) unheld_.splice(unheld_.begin(), unheld_, state.place);
}

size_t EntryCache::KeyHash::operator()(const Key& key) const { return absl::Hash<Key>()(key); }

EntryCache::Key EntryCache::MakeKey(PrefixId parent, PageTokens tokens) {
  Key key{parent, {}};
  std::ranges::copy(tokens, key.second.begin());
  return key;
}

}  // namespace plimsoll
