// Holds every request in progress: turns the scheduler's decisions into Step messages, and the
// workers' samples into each request's mailbox. Not thread-safe; Coordinator locks round it.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_DISPATCHER_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_DISPATCHER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/demand.h"
#include "coordinator/scheduling/mask_queue.h"
#include "coordinator/scheduling/readout_queue.h"
#include "coordinator/scheduling/scheduler.h"
#include "coordinator/scheduling/suspicion.h"
#include "coordinator/speculation/speculator.h"
#include "kernels/shapes.h"

namespace plimsoll {
namespace v1 {
class Activity;
class SamplingParams;
class Step;
class StepDone;
}  // namespace v1

// A request in tokens, checked and with every default filled in.
struct Job {
  std::vector<int32_t> prompt;
  const char* prompt_field = "prompt";  // For errors.
  std::string request_id;               // Equal for the prompts of one list, which share a turn.
  int choices = 1;
  int max_tokens = 0;
  bool score_prompt = false;
  SampleSettings settings;  // Less its position, history row and bias range.
  int penalty_window = 0;   // Penalties count this many of the latest tokens; 0 means all.
  Caching caching;
  std::vector<LogitBias> biases;
  std::vector<int32_t> end_tokens;    // Sorted.
  bool is_wide = false;               // Its client asked for several sequences at once.
  std::function<void()> on_progress;  // If set, is called whenever its reader is woken.
  std::vector<std::shared_ptr<TokenGuide>> guides;  // One for each choice, or none.
  std::optional<ReadoutSpec> readout;               // Only with one choice of one token.
  std::vector<int32_t> prediction;                  // What its client expects the answer to repeat.
  Tenancy tenancy;
};

struct SampledToken {
  enum End { kNone, kEndToken, kLength };

  int choice = 0;
  int32_t token = 0;
  float logprob = 0;
  std::vector<std::pair<int32_t, float>> top_logprobs;
  bool in_prompt = false;
  End end = kNone;
  int cached_tokens = 0;
  std::vector<float> readout;  // See Job.
  bool was_drafted = false;    // These two are as in Outcome.
  int rejected_drafts = 0;
};

// Shared between the dispatcher and a request's reader, under the coordinator's lock.
struct Mailbox {
  Job job;
  SequenceId first_sequence = 0;  // Choice i is this + i.
  std::vector<SampledToken> sampled;
  std::atomic<int> unread = 0;  // The size of `sampled`, for reading without the lock.
  absl::Status error;
  bool paused = false;  // Its reader is behind.
  // The number of the latest step that it took part in.
  int64_t last_step = 0;
  absl::Duration queued_at;  // On the dispatcher's queue clock.
  // On its recovery clock: when the request came, last gained a token, or lost a plan that held it.
  absl::Duration waits_since;
  Suspicion suspicion;
  std::condition_variable changed;
  int64_t replica = 0;  // That has it, or had it last. See Deployment.
};

class Dispatcher {
 public:
  // A request is paused when this many of its tokens are unread.
  static constexpr int kMailboxTokens = 256;

  // The other sequences of a step wait so long for one's mask, and then go on without it.
  static constexpr absl::Duration kMaskPatience = absl::Seconds(1);
  static constexpr absl::Duration kLongestMask = absl::Seconds(60);

  // Dispatchers that share a `next_sequence` can hand requests to each other.
  explicit Dispatcher(int vocab,
                      std::shared_ptr<SequenceId> next_sequence = std::make_shared<SequenceId>(0))
      : vocab_(vocab), next_sequence_(std::move(next_sequence)) {}

  // Starts again on workers that hold no cache. What was sampled before is not sampled again.
  void Restart(const Limits& limits, int stages, SpeculationPlan speculation = {});
  // The epoch that was serving has ended, with whatever steps were in flight.
  void Interrupt(int64_t epoch);
  // Call after that epoch's Interrupt. Fails the requests that it shows to be poison.
  void Weigh(const Incident& incident);
  // Call while serving. Fails the requests that have waited for `queue_timeout` without starting.
  void PassTime(absl::Duration elapsed, absl::Duration queue_timeout);
  // Call whether serving or not, with the time that counts against the recovery timeout.
  void PassRecoveryTime(absl::Duration elapsed) { recovery_clock_ += elapsed; }

  std::shared_ptr<Mailbox> Submit(Job job);
  // The requests that have no step in flight, oldest first.
  std::vector<std::shared_ptr<Mailbox>> Movable(bool only_outgrown) const;
  // One of those goes on in `other` from the last token that it sampled here. `other` must have
  // been restarted since it last had the request, and hold its context.
  void HandOver(const std::shared_ptr<Mailbox>& mailbox, Dispatcher& other);
  void Fail(std::shared_ptr<Mailbox> mailbox, const absl::Status& error);
  void Stop(const Mailbox& mailbox, int choice);
  void Cancel(const Mailbox& mailbox);
  // Empties the mailbox, and resumes its request.
  std::vector<SampledToken> Collect(Mailbox& mailbox);
  void FailAll(const absl::Status& error);
  // The requests that are longer than the context of the last Restart, and have each waited for
  // `timeout` of that time.
  void FailOutgrown(absl::Duration timeout, const absl::Status& error);

  // False if there is nothing to send now.
  bool NextStep(v1::Step& step);
  // The caller has each made outside the lock, and passes the result to DeliverMask.
  std::vector<MaskOrder> TakeMaskOrders() { return masks_.TakeOrders(); }
  void DeliverMask(MadeMask made);
  // For the rank that samples. False if there is nothing to send now.
  bool NextMasks(v1::Masks& masks) { return masks_.NextMasks(masks); }
  // An error means that the worker's reply makes no sense.
  absl::Status FinishStep(const v1::StepDone& done);
  // The mailboxes that changed since the last call, whose readers the caller wakes.
  std::vector<std::shared_ptr<Mailbox>> TakeChanged() { return std::exchange(changed_, {}); }
  // From a dispatcher that is about to be destroyed.
  void AddChanged(const std::vector<std::shared_ptr<Mailbox>>& changed) {
    changed_.insert(changed_.end(), changed.begin(), changed.end());
  }

  bool idle() const { return mailboxes_.empty(); }
  Demand demand() const;
  bool has_steps_in_flight() const { return steps_done_ < steps_sent_; }
  bool has_outgrown() const { return !outgrown_.empty(); }
  bool Has(SequenceId id) const { return mailboxes_.contains(id); }
  int sequences() const { return static_cast<int>(mailboxes_.size()); }
  int CachedTokens(const Job& job) const {
    return job.score_prompt ? 0 : scheduler_.CachedTokens(job.prompt, job.caching);
  }
  int queued() const { return scheduler_.waiting(); }
  void Describe(v1::Activity& activity) const;

 private:
  struct PromptChunk {
    int64_t step = 0;
    SequenceId id = 0;
    int end = 0;
  };

  void Post(const v1::StepDone& done, const Outcome& outcome);
  void Enqueue(const std::shared_ptr<Mailbox>& mailbox);
  void SetPaused(Mailbox& mailbox, bool paused);
  bool IsHeldBack(const Mailbox& mailbox, SequenceId id) const;
  void HurryMasks(absl::Duration elapsed);
  void UpdatePause(const Mailbox& mailbox);
  void ChooseIsolated();
  void FillSamplingParams(SequenceId id, v1::SamplingParams& spec) const;

  const int vocab_;
  const std::shared_ptr<SequenceId> next_sequence_;
  Scheduler scheduler_;
  MaskQueue masks_;
  ReadoutQueue readouts_;
  Speculator speculator_;
  std::map<SequenceId, std::shared_ptr<Mailbox>> mailboxes_;  // Of unfinished sequences.
  std::vector<std::shared_ptr<Mailbox>> changed_;
  std::vector<SequenceId> outgrown_;
  // While some requests are suspected of killing workers, each in turn runs alone.
  std::shared_ptr<Mailbox> isolated_;
  bool may_have_suspects_ = false;
  std::deque<PromptChunk> chunks_in_flight_;
  absl::Duration time_served_;
  absl::Duration queue_clock_;  // The same, less the time for which a suspect held the queue up.
  absl::Duration recovery_clock_;
  int64_t steps_sent_ = 0;
  int64_t steps_done_ = 0;
  int64_t generated_tokens_ = 0;
  int64_t accepted_drafts_ = 0;
  int64_t rejected_drafts_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_DISPATCHER_H_
