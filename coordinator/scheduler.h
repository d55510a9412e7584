// Decides what each step computes. Pure logic: no tensors, clock, threads or network.
//
// There is no prefill or decode phase, only tokens that are known and not yet computed. A step
// takes, under one token budget: sequences with a single such token, in turn; and oldest first,
// newcomers that are short, chunks of longer prompts, then other newcomers. When pages run out the
// youngest sequence gives up its own and is recomputed later, so the oldest always advances.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULER_H_
#define PLIMSOLL_COORDINATOR_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/page_pool.h"
#include "coordinator/window_pool.h"
#include "planner/shard.h"

namespace plimsoll {

using SequenceId = int64_t;  // A smaller id is an older sequence.

// Stands for the token that the slot's previous step is still drawing.
inline constexpr int32_t kLastDrawn = -1;

// See Step.Run in worker.proto.
struct ScheduledRun {
  SequenceId id = 0;
  int slot = 0;
  int first_position = 0;
  std::vector<int32_t> tokens;
  int first_page = 0;
  std::vector<PageId> pages;
  int first_window_page = 0;
  std::vector<PageId> window_pages;
  int draws = 0;
  std::vector<int32_t> given;
  bool first_draw_in_slot = false;
};

// One draw of a finished step, for a sequence that is still wanted.
struct Outcome {
  SequenceId id = 0;
  int row = 0;  // Among the step's draws.
  bool in_prompt = false;
  bool last = false;      // The sequence has reached its length, and is gone.
  int cached_tokens = 0;  // Of its prompt, when it was first admitted.
  bool outgrown = false;  // It has filled a context that has shrunk, and waits for a larger one.
};

class Scheduler {
 public:
  // Schedules nothing until Restart.
  Scheduler() = default;

  // For workers that hold no cache: forgets pages and steps in flight, and keeps every token that
  // was drawn. Returns the sequences that leave no room in the new context: they wait for a larger
  // one.
  std::vector<SequenceId> Restart(const Limits& limits, int stages);

  // The prompt is not empty, and there is room in the context for at least one draw. With
  // `score_prompt`, every prompt token after the first is a draw too.
  void Add(SequenceId id, std::vector<int32_t> prompt, int max_tokens, bool score_prompt);
  // Its pages are free as soon as the steps in flight that touch them have finished. This and
  // SetPaused ignore a sequence that is gone.
  void Remove(SequenceId id);
  // A paused sequence is not computed, and is the first to lose its pages.
  void SetPaused(SequenceId id, bool paused);

  // The next step, or nothing until something changes. Workers run steps in this order.
  std::vector<ScheduledRun> Schedule();
  // How many tokens the oldest step in flight draws, if there is one.
  std::optional<int> expected_draws() const;
  // Finishes that step.
  std::vector<Outcome> Complete(std::span<const int32_t> drawn);

  // The prompt and what has been drawn after it.
  std::span<const int32_t> tokens(SequenceId id) const;
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  // Those of them that wait for room, and not for their reader.
  int queued() const;
  const PagePool& pool() const { return pool_; }
  const PagePool& window_pool() const { return windows_.pages(); }
  int64_t preemptions() const { return preemptions_; }

 private:
  // What a sequence has only while it is running.
  struct Residence {
    int slot = 0;
    std::vector<PageId> pages;
    WindowTable window;
    int scheduled = 0;   // Tokens whose keys and values are computed or in flight.
    int pages_sent = 0;  // To the workers' page tables.
    int window_pages_sent = 0;
    int pages_published = 0;
    PrefixId prefix = kEmptyPrefix;  // Of the published pages.
    int steps_in_flight = 0;
    int64_t last_step = 0;
    bool has_drawn = false;
  };
  struct Sequence {
    std::vector<int32_t> tokens;
    int wanted_end = 0;
    int end = 0;             // The length at which it finishes: the above, within the context.
    int promised_end = 0;    // What that was when it was added.
    int next_draw = 0;       // The position of the first draw that is not scheduled.
    int next_outcome = 0;    // The position of the first draw that has not come back.
    int cached_tokens = -1;  // Until it is first admitted.
    bool paused = false;
    bool outgrown = false;
    bool removed = false;  // But steps in flight still touch its pages.
    Residence residence;
  };
  using Sequences = std::map<SequenceId, Sequence>;
  struct Flight {
    SequenceId id;
    int draws;
  };
  struct Draft {
    std::vector<ScheduledRun> runs;
    int tokens_left = 0;
    int draws_left = 0;
  };

  int ComputableTokens(const Sequence& sequence) const;
  std::optional<SequenceId> ScheduleDecodes(Draft& draft);
  void AdmitNewcomers(Draft& draft, int tokens_to_leave);
  Residence FindCached(const Sequence& sequence) const;
  bool HasRoom(const Residence& cached, int num_pages) const;
  bool TryAdmit(Sequences::iterator candidate, int most_tokens);
  bool TryGrow(Sequences::iterator entry);
  Sequences::iterator FindPaused();
  void Preempt(Sequences::iterator entry);
  void AddRun(Draft& draft, Sequences::iterator entry);
  void PublishFullPages(Sequence& sequence);
  void Vacate(Sequence& sequence);

  Limits limits_;
  int stages_ = 0;
  PagePool pool_{0};
  WindowPool windows_{0, 0};
  std::vector<int> free_slots_;
  Sequences running_;
  Sequences waiting_;
  std::deque<std::vector<Flight>> in_flight_;
  int64_t steps_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULER_H_
