// The states of recurrent layers: one entry for each running sequence, and snapshots in the rest.
//
// A state cannot be cut back, so a cached prefix is of use only as far as a snapshot of it. Taking
// one copies nothing: a run stops at the end of a page, its entry is published, and the next run
// reads that entry and writes another. A sequence stops
//   1. a little before the end of its prompt. The next turn of a chat begins with the same prompt,
//      but for the last few tokens, which the template rewrites with the turn's reasoning.
//   2. where its prompt branches off one whose KV pages are cached, such as after a system prompt.
//   3. every so often, keeping only the latest. That serves a next turn which repeats the answer,
//      and the sequence itself if it is preempted.
// Through a series of tool calls, the snapshot from the start of the turn is kept fresh, and those
// that the calls have gone past are given up first.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_SNAPSHOT_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_SNAPSHOT_POOL_H_

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "coordinator/scheduling/state_pool.h"

namespace plimsoll {

// There are at least as many entries as slots, so a sequence waits for one at most until the steps
// that are already scheduled have finished, and nobody is preempted for this pool's sake.
class SnapshotPool final : public StatePool {
 public:
  SnapshotPool(int entries, int slots) : StatePool(entries), tables_(slots), notes_(entries) {}

  int LongestCached(const Newcomer& newcomer, int pages) const override {
    while (pages > 0 && !SnapshotAfter(newcomer, pages)) --pages;
    return pages;
  }

  int EntriesToAdmit(const Newcomer& /*newcomer*/) const override { return 0; }

  void Admit(int slot, const Newcomer& newcomer) override {
    Table& table = tables_[slot];
    table.position = newcomer.cached_pages * kPageTokens;
    table.prompt_end = static_cast<int>(newcomer.tokens.size());
    table.prompt_stop = LastingPages(newcomer.prompt_tokens) * kPageTokens;
    const int branch = (static_cast<int>(newcomer.prefixes.size()) - 1) * kPageTokens;
    if (branch >= table.position + kShortestBranch && branch < table.prompt_stop)
      table.branch_stop = branch;
    if (newcomer.turn_pages > 0) {
      if (const auto start = SnapshotAfter(newcomer, newcomer.turn_pages))
        cache_.Touch(table.turn_start = start->entry);
    }
    if (newcomer.cached_pages == 0) return;
    table.current = SnapshotAfter(newcomer, newcomer.cached_pages)->entry;
    cache_.Hold(table.current);
    notes_[table.current].latest_of = kNobody;  // It has proved worth keeping.
  }

  void Release(int slot) override {
    Commit(slot, tables_[slot].position);
    const Table table = std::exchange(tables_[slot], {});
    if (table.current != kNone) cache_.Release(table.current);
  }

  int HeldBy(int /*slot*/) const override { return 0; }
  int Shortfall(int /*slot*/, int /*pages*/) const override { return 0; }
  void Grow(int /*slot*/, int /*pages*/) override {}

  // Workers run steps in order, so the next step may read what the last one writes, and write what
  // it reads.
  void Commit(int slot, int position) override {
    Table& table = tables_[slot];
    if (std::exchange(table.is_in_step, false)) notes_[table.current].is_being_written = false;
    if (table.source == kNone || position < table.position) return;
    const bool is_passed = table.turn_start != kNone && table.source != table.turn_start &&
                           table.source_position < table.prompt_stop;
    cache_.Release(std::exchange(table.source, kNone), /*is_expendable=*/is_passed);
  }

  int Reach(int slot, const RunSpan& run) const override {
    const Table& table = tables_[slot];
    if (table.current != kNone && notes_[table.current].is_being_written) return run.begin;
    const int end = std::min(run.end, NextStop(table));
    if (cache_.available() > 0) return end;
    // Drafts need the state before them kept, which takes a second entry.
    return IsOwn(table) ? std::min(end, run.certain_end) : run.begin;
  }

  TableUpdate Extend(int slot, const RunSpan& run) override {
    Table& table = tables_[slot];
    if (cache_.available() > 0 &&
        (!IsOwn(table) || run.end > run.certain_end || IsWorthKeeping(table))) {
      table.source = std::exchange(table.current, cache_.Take());
      table.source_position = table.position;
    }
    cache_.Withdraw(table.current);
    notes_[table.current] = {.is_being_written = true};
    table.is_in_step = true;
    table.is_at_stop = run.end == NextStop(table);
    table.position = run.end;
    const std::array row = {table.source != kNone ? table.source : table.current, table.current};
    if (std::exchange(table.sent, row) == row) return {};
    return {StateKind::kRecurrent, 0, {row.begin(), row.end()}};
  }

  // Back to before the run, whose accepted tokens are then computed again.
  int Truncate(int slot, int /*position*/) override {
    Table& table = tables_[slot];
    Commit(slot, table.source_position);
    cache_.Release(std::exchange(table.current, std::exchange(table.source, kNone)));
    table.is_at_stop = false;
    return table.position = table.source_position;
  }

  void Publish(int slot, int index, PrefixId parent, PageTokens tokens) override {
    Table& table = tables_[slot];
    if (!table.is_at_stop || table.position != (index + 1) * kPageTokens) return;
    cache_.Publish(table.current, parent, tokens);
    if (table.position == table.prompt_stop || table.position == table.branch_stop) return;
    if (table.latest != kNone && notes_[table.latest].latest_of == slot)
      cache_.Withdraw(table.latest);
    notes_[table.latest = table.current].latest_of = slot;
  }

 private:
  static constexpr EntryId kNone = -1;
  static constexpr int kNobody = -1;
  static constexpr int kShortestBranch = 256;
  // A stop cuts a prompt's chunk short, but costs an answer nothing.
  static constexpr int kPromptInterval = 2048;
  static constexpr int kAnswerInterval = 128;

  struct Table {
    EntryId current = kNone;  // Has the state at `position`.
    int position = 0;
    EntryId source = kNone;  // What the last run read instead, until that run is certain.
    int source_position = 0;
    EntryId latest = kNone;      // Its snapshot under rule 3, which it does not hold.
    EntryId turn_start = kNone;  // The snapshot at Newcomer::turn_pages, which it does not hold.
    int prompt_end = 0;
    int prompt_stop = 0;
    int branch_stop = 0;
    bool is_at_stop = false;
    bool is_in_step = false;  // It has a run in the step that is being filled.
    std::array<EntryId, 2> sent = {kNone, kNone};
  };
  struct Note {
    bool is_being_written = false;  // By the step that is being filled.
    int latest_of = kNobody;        // A slot.
  };

  std::optional<EntryCache::Hit> SnapshotAfter(const Newcomer& newcomer, int pages) const {
    return cache_.Find(newcomer.prefixes[pages - 1], TokensOfPage(newcomer.tokens, pages - 1));
  }

  bool IsOwn(const Table& table) const {
    return table.current != kNone && cache_.holders(table.current) == 1;
  }

  // Whether the sequence's own entry is a snapshot for whose sake the next entry should be taken.
  bool IsWorthKeeping(const Table& table) const {
    return cache_.IsPublished(table.current) &&
           (table.position <= table.prompt_stop || cache_.next() != table.turn_start);
  }

  static int NextStop(const Table& table) {
    int stop = RoundUp(table.position + 1,
                       table.position < table.prompt_end ? kPromptInterval : kAnswerInterval);
    for (const int other : {table.branch_stop, table.prompt_stop}) {
      if (other > table.position) stop = std::min(stop, other);
    }
    return stop;
  }

  std::vector<Table> tables_;  // [slots]
  std::vector<Note> notes_;    // [entries]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_SNAPSHOT_POOL_H_
