#include "coordinator/scheduling/state_pools.h"

#include <algorithm>
#include <utility>

#include "coordinator/scheduling/paged_pool.h"
#include "coordinator/scheduling/snapshot_pool.h"
#include "coordinator/scheduling/window_pool.h"

namespace plimsoll {
namespace {

std::unique_ptr<StatePool> MakePool(StateKind kind, const PoolSpec& pool, int slots) {
  switch (kind) {
    case StateKind::kPaged:
      return std::make_unique<PagedPool>(pool.entries, slots);
    case StateKind::kWindowed:
      return std::make_unique<WindowPool>(pool, slots);
    case StateKind::kRecurrent:
      return std::make_unique<SnapshotPool>(pool.entries, slots);
    case StateKind::kCount:
      break;
  }
  return nullptr;
}

}  // namespace

StatePools::StatePools(const Limits& limits)
    : turn_starts_(limits.kv_pages(), kEmptyPrefix), turn_start_pages_(limits.slots) {
  for (const StateKind kind : kEveryStateKind) {
    if (limits.pools[kind].entries == 0) continue;
    by_kind_[kind] = pools_.emplace_back(MakePool(kind, limits.pools[kind], limits.slots)).get();
  }
}

const EntryCache* StatePools::cache(StateKind kind) const {
  return by_kind_[kind] != nullptr ? &by_kind_[kind]->cache() : nullptr;
}

void StatePools::Match(Newcomer& newcomer, int most_pages) const {
  int& pages = newcomer.cached_pages;
  for (; pages < most_pages; ++pages) {
    const auto hit = pools_.front()->cache().Find(newcomer.prefixes.back(),
                                                  TokensOfPage(newcomer.tokens, pages));
    if (!hit) break;
    newcomer.prefixes.push_back(hit->prefix);
    if (newcomer.follows_tool && turn_starts_[hit->entry] == hit->prefix)
      newcomer.turn_pages = pages + 1;
  }
  // A length that one pool falls back to may not suit another.
  for (int before = -1; std::exchange(before, pages) != pages;) {
    for (const auto& pool : pools_) pages = pool->LongestCached(newcomer, pages);
  }
}

bool StatePools::HasRoom(const Newcomer& newcomer, std::span<const Claim> claims) const {
  return std::ranges::all_of(pools_, [&](const auto& pool) {
    int entries = pool->EntriesToAdmit(newcomer);
    for (const auto [slot, pages] : claims) {
      entries += pages > 0 ? pool->Shortfall(slot, pages) : -pool->HeldBy(slot);
    }
    return entries <= pool->cache().available();
  });
}

void StatePools::Admit(int slot, const Newcomer& newcomer) {
  turn_start_pages_[slot] = newcomer.follows_tool ? 0 : LastingPages(newcomer.prompt_tokens);
  for (const auto& pool : pools_) pool->Admit(slot, newcomer);
}

void StatePools::Release(int slot) {
  for (const auto& pool : pools_) pool->Release(slot);
}

bool StatePools::TryGrow(int slot, int pages) {
  for (const auto& pool : pools_) {
    if (pool->Shortfall(slot, pages) > pool->cache().available()) return false;
  }
  for (const auto& pool : pools_) pool->Grow(slot, pages);
  return true;
}

void StatePools::Commit(int slot, int position) {
  const int certain = FallBackFrom(slot, position);
  for (const auto& pool : pools_) pool->Commit(slot, certain);
}

int StatePools::Reach(int slot, RunSpan run) const {
  for (const auto& pool : pools_) run.end = pool->Reach(slot, run);
  return run.end;
}

std::vector<TableUpdate> StatePools::Extend(int slot, const RunSpan& run) {
  std::vector<TableUpdate> updates;
  for (const auto& pool : pools_) {
    TableUpdate update = pool->Extend(slot, run);
    if (!update.entries.empty()) updates.push_back(std::move(update));
  }
  return updates;
}

bool StatePools::AllowsDrafts(int slot) const {
  return std::ranges::all_of(pools_, [&](const auto& pool) { return pool->AllowsDrafts(slot); });
}

int StatePools::FallBackFrom(int slot, int position) const {
  for (const auto& pool : pools_) position = pool->FallBackFrom(slot, position);
  return position;
}

int StatePools::Truncate(int slot, int position) {
  const int resume = FallBackFrom(slot, position);
  for (const auto& pool : pools_) pool->Truncate(slot, resume);
  return resume;
}

PrefixId StatePools::Publish(int slot, int index, PrefixId parent, PageTokens tokens) {
  for (const auto& pool : pools_) pool->Publish(slot, index, parent, tokens);
  const EntryCache::Hit page = *pools_.front()->cache().Find(parent, tokens);
  if (index + 1 == turn_start_pages_[slot]) turn_starts_[page.entry] = page.prefix;
  return page.prefix;
}

}  // namespace plimsoll
