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
//
// A run with drafts also writes another entry than it reads, and the one that it read is kept until
// the drafts are confirmed. If one is not, the sequence goes back to the start of that run.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_SNAPSHOT_POOL_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_SNAPSHOT_POOL_H_

#include <algorithm>
#include <array>
#include <iterator>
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
    const auto kept = position < table.position ? SourceFor(table, position) : table.sources.cend();
    for (auto source = table.sources.cbegin(); source != kept; ++source) {
      const bool is_passed = table.turn_start != kNone && source->entry != table.turn_start &&
                             source->position < table.prompt_stop;
      if (source->entry != kNone) cache_.Release(source->entry, /*is_expendable=*/is_passed);
    }
    table.sources.erase(table.sources.cbegin(), kept);
  }

  int Reach(int slot, const RunSpan& run) const override {
    const Table& table = tables_[slot];
    if (table.current != kNone && notes_[table.current].is_being_written) return run.begin;
    if (cache_.available() == 0 && !IsOwn(table)) return run.begin;
    const int end = std::min(run.end, NextStop(table));
    return end > run.certain_end && !AllowsDrafts(slot) ? run.certain_end : end;
  }

  // Drafts take no entry that another sequence needs to go on, nor one of the latest snapshots.
  bool AllowsDrafts(int slot) const override {
    const auto needs_one = [&](const Table& table) {
      return &table != &tables_[slot] && table.prompt_end > 0 && !IsOwn(table);
    };
    const int64_t spare = cache_.available() - std::ranges::count_if(tables_, needs_one);
    if (spare <= 0) return false;
    return !cache_.IsPublished(cache_.next()) ||
           (spare > kSnapshotsKeptFromDrafts && cache_.next() != tables_[slot].turn_start);
  }

  TableUpdate Extend(int slot, const RunSpan& run) override {
    Table& table = tables_[slot];
    const EntryId read = table.current;
    if (cache_.available() > 0 &&
        (!IsOwn(table) || run.end > run.certain_end || IsWorthKeeping(table))) {
      table.sources.push_back({read, table.position, table.is_at_stop});
      table.current = cache_.Take();
    }
    cache_.Withdraw(table.current);
    notes_[table.current] = {.is_being_written = true};
    table.is_in_step = true;
    table.is_at_stop = run.end == NextStop(table);
    table.position = run.end;
    const std::array row = {read != kNone ? read : table.current, table.current};
    if (std::exchange(table.sent, row) == row) return {};
    return {StateKind::kRecurrent, 0, {row.begin(), row.end()}};
  }

  int FallBackFrom(int slot, int position) const override {
    const Table& table = tables_[slot];
    return position < table.position ? SourceFor(table, position)->position : position;
  }

  void Truncate(int slot, int position) override {
    Commit(slot, position);
    Table& table = tables_[slot];
    for (; !table.sources.empty(); table.sources.pop_back()) {
      cache_.Release(std::exchange(table.current, table.sources.back().entry));
      table.is_at_stop = table.sources.back().is_at_stop;
    }
    table.position = position;
  }

  void Publish(int slot, int index, PrefixId parent, PageTokens tokens) override {
    Table& table = tables_[slot];
    const int position = (index + 1) * kPageTokens;
    // Further drafts may have gone on from the stop before its page was confirmed.
    const auto source = std::ranges::find(table.sources, position, &State::position);
    const State state = source != table.sources.end()
                            ? *source
                            : State{table.current, table.position, table.is_at_stop};
    if (!state.is_at_stop || state.position != position) return;
    cache_.Publish(state.entry, parent, tokens);
    if (position == table.prompt_stop || position == table.branch_stop) return;
    if (table.latest != kNone && notes_[table.latest].latest_of == slot)
      cache_.Withdraw(table.latest);
    notes_[table.latest = state.entry].latest_of = slot;
  }

 private:
  static constexpr EntryId kNone = -1;
  static constexpr int kNobody = -1;
  static constexpr int kShortestBranch = 256;
  // A stop cuts a prompt's chunk short, but costs an answer nothing.
  static constexpr int kPromptInterval = 2048;
  static constexpr int kAnswerInterval = 128;
  static constexpr int kSnapshotsKeptFromDrafts = 2;  // One conversation's.

  struct State {
    EntryId entry = kNone;  // None at the start of a sequence.
    int position = 0;
    bool is_at_stop = false;
  };
  struct Table {
    EntryId current = kNone;  // Has the state at `position`.
    int position = 0;
    // What its runs read instead, oldest first, each until that run is certain.
    std::vector<State> sources;
    EntryId latest = kNone;      // Its snapshot under rule 3, which it does not hold.
    EntryId turn_start = kNone;  // The snapshot at Newcomer::turn_pages, which it does not hold.
    int prompt_end = 0;          // 0 if the slot is free.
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

  // That of the run which has the uncertain token at `position`.
  static std::vector<State>::const_iterator SourceFor(const Table& table, int position) {
    return std::prev(std::ranges::upper_bound(table.sources, position, {}, &State::position));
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
