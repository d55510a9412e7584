#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOLS_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOLS_H_

#include <memory>
#include <span>
#include <vector>

#include "coordinator/scheduling/state_pool.h"

namespace plimsoll {

// A model's pools, one for each kind of state that it has, moving together. The methods are those
// of StatePool.
class StatePools {
 public:
  // What a running sequence is counted for, when another asks for room.
  struct Claim {
    int slot = 0;
    int pages = 0;  // The length that it must be able to reach; 0 to count it as gone.
  };

  StatePools() = default;
  explicit StatePools(const Limits& limits);

  // Null if the model has no such state.
  const EntryCache* cache(StateKind kind) const;

  // Finds the longest prefix, of at most `most_pages`, that every pool has of the newcomer, and
  // where its turn began. Its `prefixes` start as its root alone.
  void Match(Newcomer& newcomer, int most_pages) const;
  bool HasRoom(const Newcomer& newcomer, std::span<const Claim> claims) const;
  void Admit(int slot, const Newcomer& newcomer);
  void Release(int slot);

  // All pools grow, or none does.
  bool TryGrow(int slot, int pages);
  void Commit(int slot, int position);
  int Reach(int slot, RunSpan run) const;
  std::vector<TableUpdate> Extend(int slot, const RunSpan& run);
  bool AllowsDrafts(int slot) const;
  // Returns where the sequence goes on from.
  int Truncate(int slot, int position);
  // Returns the prefix that ends with the page.
  PrefixId Publish(int slot, int index, PrefixId parent, PageTokens tokens);

 private:
  int FallBackFrom(int slot, int position) const;

  // The paged pool is first. Its cache names the prefixes for all.
  std::vector<std::unique_ptr<StatePool>> pools_;
  PerState<const StatePool*> by_kind_;
  // [KV pages]: the prefix that the page ended, when a turn of a chat was last seen to begin there.
  std::vector<PrefixId> turn_starts_;
  std::vector<int> turn_start_pages_;  // [slots]: where its prompt begins a turn, or 0.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOLS_H_
