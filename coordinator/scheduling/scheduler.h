// Continuous batching: decides which tokens each step computes. It is pure logic, with no tensors,
// clock, threads or network.
//
// There is no separate prefill or decode phase. A sequence has tokens that are known and not yet
// computed, and a step fills one token budget with them in this order:
//   1. Decodes: sequences with exactly one such token, and any drafts after it. If there are too
//      many, requests take turns.
//   2. With half of what is left: short prompts, whether they are waiting or under way.
//   3. Chunks of the long prompts that are under way (chunked prefill), oldest first.
//   4. Other waiting sequences.
//
// scheduler.cc fills the steps. scheduler_admission.cc decides who holds slots and state, and
// states the rules by which requests share them. scheduler_drafts.cc says where guessed tokens can
// go, and takes back those that were wrong; what to guess is for the caller to say.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_SCHEDULER_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/scheduling/state_pools.h"
#include "coordinator/scheduling/tenants.h"
#include "shard/shard.h"

namespace plimsoll {

using SequenceId = int64_t;  // A smaller id is an older sequence.

// Stands for the token that the slot's previous step is still sampling.
inline constexpr int32_t kLastSampled = -1;

// See Step.Run in worker.proto.
struct ScheduledRun {
  SequenceId id = 0;
  int slot = 0;
  int first_position = 0;
  std::vector<int32_t> tokens;
  std::vector<TableUpdate> tables;
  int samples = 0;
  std::vector<int32_t> forced_tokens;
  bool first_sample_in_slot = false;
  int drafts = 0;  // The last of `tokens`.
  int32_t next_token = 0;
  int wanted_drafts = 0;
};

// One sample of a finished step, for a sequence that is still wanted.
struct Outcome {
  SequenceId id = 0;
  int row = 0;  // Among the step's samples.
  bool in_prompt = false;
  bool last = false;      // The sequence has reached its length, and is gone.
  int cached_tokens = 0;  // Of its prompt, when it was first admitted.
  bool outgrown = false;  // It has filled a context that has shrunk, and waits for a larger one.
  int position = 0;
  bool was_drafted = false;
  int rejected_drafts = 0;  // That it has shown to be wrong, with those that followed.
};

// A sequence that could be given drafts. The spans last until the scheduler next changes.
struct Opening {
  SequenceId id = 0;
  std::span<const int32_t> tokens;       // All that are known.
  std::span<const int32_t> unconfirmed;  // The drafts after those that are in flight.
  // The known tokens that its next run must compute. 0 if the token after `unconfirmed` is being
  // sampled; then a run of drafts alone may follow in a pipeline.
  int certain = 0;
  int room = 0;  // For so many more drafts.
};

// What the next step is likely to hold.
struct Outlook {
  std::vector<Opening> openings;  // None unless a step can go out, and no prompt is under way.
  int steps_in_flight = 0;
};

struct Proposal {
  std::vector<int32_t> draft;  // Follows the sequence's drafts in flight, if it has any.
  int wanted_drafts = 0;       // From the workers' drafter, when the run has been sampled.
};

class Scheduler {
 public:
  // Schedules nothing until Restart.
  Scheduler() = default;

  // For workers that hold no cache: forgets pages and steps in flight, and keeps every token that
  // was sampled. Returns the sequences that leave no room in the new context: they wait for a
  // larger one.
  std::vector<SequenceId> Restart(const Limits& limits, int stages);

  // One request, whose choices are the sequences from `id` on. The prompt is not empty, and there
  // is room in the context for at least one sample. With `score_prompt`, every prompt token after
  // the first is a sample too. Several prompts that are added under one `request_id` count as one
  // request.
  void Add(SequenceId id, const std::vector<int32_t>& prompt, int max_tokens, bool score_prompt,
           int choices = 1, const std::string& request_id = "", Caching caching = {},
           const Tenancy& tenancy = {});
  // Its pages are free as soon as the steps in flight that touch them have finished. This and
  // SetPaused ignore a sequence that is gone.
  void Remove(SequenceId id);
  // For a sequence that was just added: takes over what another scheduler has sampled of it.
  void CarryOn(SequenceId id, const Scheduler& before);
  // A paused sequence is not computed, and is the first to lose its pages.
  void SetPaused(SequenceId id, bool paused);
  Outlook Look() const;
  // For the next call of Schedule alone. If the sequence has an opening, its run computes as many
  // of the drafts as there is room for, and samples after each. Those that the samples confirm are
  // kept, and the rest are taken back.
  void Propose(SequenceId id, Proposal proposal) { proposals_[id] = std::move(proposal); }
  // Forgets the samples that the sequence has in flight. It is preempted, and samples them again.
  void DiscardSamples(SequenceId id);

  // The next step, or nothing until something changes. Workers run steps in this order.
  std::vector<ScheduledRun> Schedule();
  // How many tokens the oldest step in flight samples, if there is one.
  std::optional<int> expected_samples() const;
  // Finishes the oldest step in flight with the tokens that it sampled.
  std::vector<Outcome> Complete(std::span<const int32_t> sampled);

  // The prompt and what has been sampled after it.
  std::span<const int32_t> tokens(SequenceId id) const;
  // How much of the prompt a new request would find in the prefix cache. Only after Restart.
  int CachedTokens(const std::vector<int32_t>& prompt, Caching caching) const;
  // Whether any sequence of its request has been in a step.
  bool HasStarted(SequenceId id) const;
  int running() const { return static_cast<int>(running_.size()); }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  const StatePools& pools() const { return pools_; }
  int64_t preemptions() const { return preemptions_; }

 private:
  // How many times lighter a sequence must be than another, to go ahead of it.
  static constexpr int kMuchLighter = 4;

  // What the choices of one request have in common.
  struct Share {
    int64_t turn = 0;  // Its place in line. A lower one is earlier.
    int running = 0;
    int waiting = 0;
    int64_t last_step = 0;
    std::shared_ptr<Tenant> tenant;

    void Count(int more_running, int more_waiting) {
      running += more_running;
      waiting += more_waiting;
      tenant->running += more_running;
      tenant->waiting += more_waiting;
    }
  };
  // What a running sequence holds. Preemption takes it away.
  struct Allocation {
    int slot = 0;
    int pages = 0;      // The length that the pools have made room for.
    int scheduled = 0;  // Tokens whose state is computed or in flight.
    // The scheduled tokens that come after the known ones, if they are drafts.
    std::vector<int32_t> unconfirmed;
    int void_runs = 0;     // The oldest of those in flight, which followed a wrong draft.
    int repeated_end = 0;  // Tokens before this were taken back with a wrong draft.
    int pages_published = 0;
    PrefixId prefix = kEmptyPrefix;  // Of the published pages.
    int steps_in_flight = 0;
    int64_t last_step = 0;
    bool has_sampled = false;
    bool yields = false;  // It is preempted as soon as its steps in flight have finished.
    bool discards_samples = false;
  };
  // Of a sequence that gave way to a small one. It cannot be made to again until this is repaid.
  struct Debt {
    std::optional<int64_t> since_step;  // While it is kept out.
    int position = 0;                   // How far it had come.
    int steps = 0;                      // In which it is yet to compute tokens past that.
  };
  struct Sequence {
    std::shared_ptr<Share> share;
    std::vector<int32_t> tokens;
    int prompt_tokens = 0;
    Caching caching;
    // Three lengths, each counting the prompt. They differ only if the context is too short:
    //   wanted_end    the prompt plus max_tokens
    //   promised_end  wanted_end, cut to the longest context that any plan has had
    //   end           wanted_end, cut to the present context, which a recovery may have changed
    // A sequence that reaches `end` before promised_end is outgrown, and waits for more context.
    int wanted_end = 0;
    int promised_end = 0;
    int end = 0;
    int next_sample = 0;     // The position of the first sample that is not scheduled.
    int next_outcome = 0;    // The position of the first sample that has not come back.
    int cached_tokens = -1;  // Until it is first admitted.
    int passed_by = 0;       // The weight of those that have passed it at the head of the line.
    Debt debt;
    bool paused = false;
    bool outgrown = false;
    // It is finished or cancelled, but is kept while steps in flight still touch its pages.
    bool removed = false;
    Allocation allocation;
  };
  using Sequences = std::map<SequenceId, Sequence>;
  struct InFlightRun {
    SequenceId id;
    int samples;
    bool speculates;  // It has drafts, or asks for some.
  };
  // The step that Schedule is filling, and what is left of its budgets.
  struct StepBuilder {
    std::vector<ScheduledRun> runs;
    int tokens_left = 0;
    int samples_left = 0;
    // Requests with a prompt that it leaves far from finished.
    std::vector<const Share*> unfinished;
  };

  // The waiting sequence whose turn it is, and a much lighter one that would like to pass it.
  struct Line {
    Sequences::iterator head;
    Sequences::iterator passer;
  };

  static int Size(const auto& container) { return static_cast<int>(container.size()); }

  // scheduler.cc
  std::shared_ptr<Share> ShareOf(const std::string& request_id, const Tenancy& tenancy);
  int ComputableTokens(const Sequence& sequence) const;
  void ScheduleDecodes(StepBuilder& step);
  void SchedulePrompts(StepBuilder& step);
  RunSpan NextSpan(const StepBuilder& step, const Sequence& sequence, RunSpan span) const;
  void AddRun(StepBuilder& step, Sequences::iterator entry);
  Outcome Record(SequenceId id, Sequence& sequence, int32_t token);
  void PublishFullPages(Sequence& sequence);

  // scheduler_drafts.cc
  bool CanSchedule() const;
  static int CertainEnd(const Sequence& sequence);
  bool IsDecoding(const Sequence& sequence) const;
  static bool IsSamplingItsLast(const Sequence& sequence);
  Proposal TakeProposal(Sequences::iterator entry, const RunSpan& span);
  void FollowDrafts(StepBuilder& step);
  void CheckDrafts(Sequence& sequence, Outcome& outcome);

  // scheduler_admission.cc
  static int Weight(const Sequence& sequence);
  bool IsSmall(const Sequence& sequence) const;
  void AdmitNewcomers(StepBuilder& step, int longest_prompt);
  Line FindLine();
  bool MayPass(const Sequence& passer, const Sequence& head, int longest_prompt) const;
  Newcomer NewcomerOf(const Sequence& sequence) const;
  bool HasRoom(const Newcomer& newcomer, bool without_small = false) const;
  bool TryAdmit(Sequences::iterator candidate, int longest_prompt);
  bool TryMakeRoomFor(const Sequence& candidate);
  bool TryGrow(Sequences::iterator entry);
  bool HasYielders() const;
  Sequences::iterator FindPaused();
  template <typename Predicate>
  Sequences::iterator FindWeakest(Predicate is_eligible);
  bool TryPreempt(Sequences::iterator entry);
  void Vacate(Sequence& sequence);

  Limits limits_;
  int longest_context_ = 0;
  int stages_ = 0;
  StatePools pools_;
  std::vector<int> free_slots_;
  Sequences running_;
  Sequences waiting_;
  std::map<std::string, std::weak_ptr<Share>> shares_;  // By request id.
  Tenants tenants_;
  std::deque<std::vector<InFlightRun>> in_flight_;
  std::map<SequenceId, Proposal> proposals_;
  int64_t steps_ = 0;  // That have been scheduled.
  int64_t turns_ = 0;
  int64_t preemptions_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_SCHEDULER_H_
