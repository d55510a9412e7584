// What the scheduler asks of each kind of state. Lengths are in tokens or in pages of them,
// whatever the pool's own entries are. A sequence is known by its slot, from Admit until Release.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOL_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "coordinator/scheduling/entry_cache.h"
#include "shard/shard.h"

namespace plimsoll {

// See Step.TableUpdate in worker.proto.
struct TableUpdate {
  StateKind pool = StateKind::kPaged;
  int first = 0;
  std::vector<EntryId> entries;
};

// Where a chat's next request parts from this prompt, in whole pages. Templates rewrite up to four
// of a prompt's last tokens: an empty pair of reasoning markers, with their line ends.
inline int LastingPages(int prompt_tokens) {
  constexpr int kRewrittenTokens = 16;
  return std::max(0, prompt_tokens - kRewrittenTokens) / kPageTokens;
}

// A sequence that holds nothing yet.
struct Newcomer {
  std::span<const int32_t> tokens;
  int prompt_tokens = 0;  // Fewer than `tokens` if it has been preempted.
  // A turn of a chat is a user's message and all the tool calls that follow. When the next turn
  // begins, templates drop this one's reasoning, so it goes on from where this one began. If the
  // prompt ends in a tool's result, `turn_pages` is that place where it is known, and otherwise 0.
  bool follows_tool = false;
  int turn_pages = 0;
  // [pages that the paged pool has of it + 1]: the prefix before each of its pages.
  std::vector<PrefixId> prefixes;
  int cached_pages = 0;  // It goes on after these, since every pool can.
  int pages = 0;         // It is given room for so many, the cached ones included.
};

// The positions that a run is to compute.
struct RunSpan {
  int begin = 0;
  int certain_end = 0;  // Those from here on are drafts, and may be taken back.
  int end = 0;
};

class StatePool {
 public:
  explicit StatePool(int entries) : cache_(entries) {}
  virtual ~StatePool() = default;

  const EntryCache& cache() const { return cache_; }

  // The most leading pages, up to `pages`, after which this pool could let the newcomer go on.
  virtual int LongestCached(const Newcomer& newcomer, int pages) const = 0;
  // How many of the available entries the newcomer must be sure of.
  virtual int EntriesToAdmit(const Newcomer& newcomer) const = 0;
  virtual void Admit(int slot, const Newcomer& newcomer) = 0;
  virtual void Release(int slot) = 0;

  virtual int HeldBy(int slot) const = 0;
  // How many more entries the sequence must be sure of, to reach this length.
  virtual int Shortfall(int slot, int pages) const = 0;
  // Takes them. There are enough.
  virtual void Grow(int slot, int pages) = 0;

  // Before each step is filled, for every running sequence: the tokens before `position` are
  // scheduled and will not be taken back.
  virtual void Commit(int slot, int position) = 0;
  // How far the run can go. Less than all of it is no shortage: the rest may come in a later step.
  virtual int Reach(int slot, const RunSpan& run) const = 0;
  // Schedules a run that is within reach, and says what the workers have not been told.
  virtual TableUpdate Extend(int slot, const RunSpan& run) = 0;
  // Whether it could now schedule a run with drafts, and later take those back.
  virtual bool AllowsDrafts(int /*slot*/) const { return true; }
  // Where the sequence would go on from, if its tokens from `position` on were taken back. That is
  // earlier if the pool cannot stop just there.
  virtual int FallBackFrom(int /*slot*/, int position) const { return position; }
  // Takes them back. Steps in flight may still compute them, but workers run steps in order, so
  // what they leave is written over. `position` is not committed, and is one that FallBackFrom
  // gave.
  virtual void Truncate(int slot, int position) = 0;
  // Page `index` is full and scheduled, so others with the same prefix may use what it led to.
  // `parent` is the prefix before it.
  virtual void Publish(int slot, int index, PrefixId parent, PageTokens tokens) = 0;

 protected:
  EntryCache cache_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_STATE_POOL_H_
