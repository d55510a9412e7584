#include "coordinator/scheduling/dispatcher.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {
namespace {

SampledToken ToSampledToken(const v1::StepDone::Sample& sample, const Outcome& outcome,
                            const Mailbox& mailbox) {
  SampledToken sampled{.choice = static_cast<int>(outcome.id - mailbox.first_sequence),
                       .token = sample.token(),
                       .logprob = sample.logprob(),
                       .in_prompt = outcome.in_prompt,
                       .cached_tokens = outcome.cached_tokens,
                       .was_drafted = outcome.was_drafted,
                       .rejected_drafts = outcome.rejected_drafts};
  for (int i = 0; i < std::min(sample.top_tokens_size(), sample.top_logprobs_size()); ++i) {
    sampled.top_logprobs.emplace_back(sample.top_tokens(i), sample.top_logprobs(i));
  }
  if (!outcome.in_prompt && std::ranges::binary_search(mailbox.job.end_tokens, sample.token())) {
    sampled.end = SampledToken::kEndToken;
  } else if (outcome.last) {
    sampled.end = SampledToken::kLength;
  }
  return sampled;
}

void DescribePool(StateKind kind, const EntryCache& pool, v1::Activity& activity) {
  const int used = pool.size() - pool.available();
  switch (kind) {
    case StateKind::kPaged:
      activity.set_kv_pages(pool.size());
      return activity.set_used_kv_pages(used);
    case StateKind::kWindowed:
      activity.set_window_pages(pool.size());
      return activity.set_used_window_pages(used);
    case StateKind::kRecurrent:
      activity.set_recurrent_states(pool.size());
      return activity.set_used_recurrent_states(used);
    case StateKind::kCount:
      break;
  }
}

}  // namespace

void Dispatcher::Restart(const Limits& limits, int stages, SpeculationPlan speculation) {
  speculator_.Restart(std::move(speculation), limits, stages);
  outgrown_ = scheduler_.Restart(limits, stages);
}

// In a pipeline, any of the steps in flight may be the one that a worker died of.
void Dispatcher::Interrupt(int64_t epoch) {
  const std::set<SequenceId> outgrown(outgrown_.begin(), outgrown_.end());
  std::set<Mailbox*> interrupted;
  for (const auto& [id, mailbox] : mailboxes_) {
    if (!outgrown.contains(id)) mailbox->waits_since = recovery_clock_;
    if (mailbox->last_step > steps_done_) interrupted.insert(mailbox.get());
  }
  for (Mailbox* mailbox : interrupted) {
    mailbox->suspicion.NoteInterruption(epoch, interrupted.size() == 1, time_served_);
    may_have_suspects_ = true;
  }
  chunks_in_flight_.clear();
  masks_.Interrupt();
  readouts_.Interrupt();
  steps_done_ = steps_sent_;
}

void Dispatcher::Weigh(const Incident& incident) {
  std::vector<std::shared_ptr<Mailbox>> poison;
  for (const auto& [id, mailbox] : mailboxes_) {
    const Job& job = mailbox->job;
    mailbox->suspicion.NoteIncident(incident, std::ssize(job.prompt) + job.max_tokens);
    if (!mailbox->suspicion.Verdict().ok()) poison.push_back(mailbox);
  }
  for (const auto& mailbox : poison) Fail(mailbox, mailbox->suspicion.Verdict());
}

void Dispatcher::PassTime(absl::Duration elapsed, absl::Duration queue_timeout) {
  time_served_ += elapsed;
  if (!isolated_) queue_clock_ += elapsed;
  HurryMasks(elapsed);
  std::vector<std::shared_ptr<Mailbox>> expired;
  for (const auto& [id, mailbox] : mailboxes_) {
    if (queue_clock_ - mailbox->queued_at <= queue_timeout) continue;
    const bool awaits_context = std::ranges::count(outgrown_, id) > 0;
    if (id == mailbox->first_sequence && !scheduler_.HasStarted(id) && !awaits_context) {
      expired.push_back(mailbox);
    }
  }
  for (const auto& mailbox : expired) {
    Fail(mailbox, ResourceExhausted("the request did not leave the queue within {}; try again, or "
                                    "raise --concurrency or --queue-timeout",
                                    absl::FormatDuration(queue_timeout)));
  }
}

std::shared_ptr<Mailbox> Dispatcher::Submit(Job job) {
  auto mailbox = std::make_shared<Mailbox>();
  const SequenceId first = mailbox->first_sequence = *next_sequence_;
  *next_sequence_ += job.choices;
  for (int choice = 0; choice < std::ssize(job.guides); ++choice) {
    masks_.Add(first + choice, std::move(job.guides[choice]), std::ssize(job.prompt));
  }
  if (job.readout) readouts_.Add(first, *job.readout);
  mailbox->job = std::move(job);
  Enqueue(mailbox);
  if (isolated_) UpdatePause(*mailbox);
  return mailbox;
}

void Dispatcher::Enqueue(const std::shared_ptr<Mailbox>& mailbox) {
  const Job& job = mailbox->job;
  const SequenceId first = mailbox->first_sequence;
  mailbox->queued_at = queue_clock_;
  mailbox->waits_since = recovery_clock_;
  mailbox->last_step = 0;
  scheduler_.Add(first, job.prompt, job.max_tokens, job.score_prompt, job.choices, job.request_id,
                 job.caching, job.tenancy);
  for (SequenceId id = first; id < first + job.choices; ++id) {
    if (job.max_tokens > 1) speculator_.Add(id, job.prediction, std::ssize(job.prompt));
    mailboxes_[id] = mailbox;
  }
}

std::vector<std::shared_ptr<Mailbox>> Dispatcher::Movable(bool only_outgrown) const {
  std::vector<std::shared_ptr<Mailbox>> movable;
  for (const auto& [id, mailbox] : mailboxes_) {
    if (mailbox->last_step > steps_done_ || (!movable.empty() && movable.back() == mailbox))
      continue;
    if (!only_outgrown || std::ranges::count(outgrown_, id) > 0) movable.push_back(mailbox);
  }
  return movable;
}

void Dispatcher::HandOver(const std::shared_ptr<Mailbox>& mailbox, Dispatcher& other) {
  other.Enqueue(mailbox);
  for (int choice = 0; choice < mailbox->job.choices; ++choice) {
    const SequenceId id = mailbox->first_sequence + choice;
    if (!Has(id)) {  // It has finished.
      other.Stop(*mailbox, choice);
      continue;
    }
    other.scheduler_.CarryOn(id, scheduler_);
    masks_.MoveTo(id, other.masks_);
    readouts_.MoveTo(id, other.readouts_);
  }
  Cancel(*mailbox);
  mailbox->suspicion.NoteMove();
  other.may_have_suspects_ |= mailbox->suspicion.is_suspect();
  other.UpdatePause(*mailbox);
}

void Dispatcher::Stop(const Mailbox& mailbox, int choice) {
  const SequenceId id = mailbox.first_sequence + choice;
  scheduler_.Remove(id);
  masks_.Remove(id);
  readouts_.Remove(id);
  speculator_.Remove(id);
  std::erase(outgrown_, id);
  mailboxes_.erase(id);
}

void Dispatcher::Cancel(const Mailbox& mailbox) {
  for (int choice = 0; choice < mailbox.job.choices; ++choice) Stop(mailbox, choice);
}

std::vector<SampledToken> Dispatcher::Collect(Mailbox& mailbox) {
  SetPaused(mailbox, false);
  mailbox.unread = 0;
  return std::exchange(mailbox.sampled, {});
}

void Dispatcher::FailAll(const absl::Status& error) {
  while (!mailboxes_.empty()) Fail(mailboxes_.begin()->second, error);
}

void Dispatcher::FailOutgrown(absl::Duration timeout, const absl::Status& error) {
  for (const SequenceId id : std::vector(outgrown_)) {  // Failing one removes it, and its siblings.
    const auto found = mailboxes_.find(id);
    if (found != mailboxes_.end() && recovery_clock_ - found->second->waits_since > timeout) {
      Fail(found->second, error);
    }
  }
}

bool Dispatcher::NextStep(v1::Step& step) {
  if (may_have_suspects_) ChooseIsolated();
  if (!speculator_.Propose(scheduler_, masks_)) return false;
  const std::vector<ScheduledRun> runs = scheduler_.Schedule();
  if (runs.empty()) return false;
  step.set_number(++steps_sent_);
  for (const ScheduledRun& run : runs) {
    Mailbox& mailbox = *mailboxes_.at(run.id);
    mailbox.last_step = steps_sent_;
    const int end = run.first_position + static_cast<int>(run.tokens.size());
    if (const int prompt = std::ssize(mailbox.job.prompt); run.first_position < prompt) {
      chunks_in_flight_.push_back({steps_sent_, run.id, std::min(end, prompt)});
    }
    v1::Step::Run& out = *step.add_runs();
    out.set_slot(run.slot);
    out.set_first_position(run.first_position);
    out.mutable_tokens()->Add(run.tokens.begin(), run.tokens.end());
    for (const TableUpdate& update : run.tables) {
      v1::Step::TableUpdate& table = *out.add_tables();
      table.set_pool(static_cast<int>(update.pool));
      table.set_first(update.first);
      table.mutable_entries()->Add(update.entries.begin(), update.entries.end());
    }
    out.set_samples(run.samples);
    out.mutable_forced_tokens()->Add(run.forced_tokens.begin(), run.forced_tokens.end());
    if (run.first_sample_in_slot) FillSamplingParams(run.id, *out.mutable_sampling());
    out.set_is_masked(run.samples > std::ssize(run.forced_tokens) &&
                      masks_.Expect(steps_sent_, run.id, end - run.drafts,
                                    std::span(run.tokens).last(run.drafts)));
    out.set_next_token(run.next_token);
    out.set_wanted_drafts(run.wanted_drafts);
    readouts_.Ask(steps_sent_, run.id, out);
  }
  return true;
}

void Dispatcher::DeliverMask(MadeMask made) {
  const auto found = mailboxes_.find(made.id);
  if (found == mailboxes_.end()) return;
  if (!made.mask.ok()) return Fail(found->second, made.mask.status());
  const bool was_late = masks_.IsLate(made.id);
  masks_.Deliver(made.id, *std::move(made.mask));
  if (was_late) UpdatePause(*found->second);
}

// A sequence whose mask is late leaves the batch until it has come.
void Dispatcher::HurryMasks(absl::Duration elapsed) {
  for (const auto& [id, delay] : masks_.PassTime(elapsed)) {
    if (delay < kMaskPatience || !mailboxes_.contains(id)) continue;
    if (delay >= kLongestMask) {
      Fail(mailboxes_.at(id),
           ResourceExhausted("the tokens that the constraint allows were not found within {}; try "
                             "again, or simplify it",
                             absl::FormatDuration(kLongestMask)));
    } else if (!masks_.IsLate(id)) {
      masks_.Withdraw(id);
      scheduler_.DiscardSamples(id);
      scheduler_.SetPaused(id, true);
    }
  }
}

absl::Status Dispatcher::FinishStep(const v1::StepDone& done) {
  if (done.number() != steps_done_ + 1 || scheduler_.expected_samples() != done.samples_size()) {
    return Internal("got step {} with {} tokens while waiting for step {} with {}", done.number(),
                    done.samples_size(), steps_done_ + 1,
                    scheduler_.expected_samples().value_or(0));
  }
  std::vector<int32_t> tokens;
  for (const v1::StepDone::Sample& sample : done.samples()) {
    if (sample.token() >= vocab_) return Internal("got token {} of {}", sample.token(), vocab_);
    tokens.push_back(sample.token());
    if (sample.drafts_size() > kMaxDrafterTokens) {
      return Internal("got {} drafts of at most {}", sample.drafts_size(), kMaxDrafterTokens);
    }
    for (const int32_t draft : sample.drafts()) {
      if (draft < 0 || draft >= vocab_) return Internal("got draft token {} of {}", draft, vocab_);
    }
  }
  RETURN_IF_ERROR(readouts_.Finish(done));
  ++steps_done_;
  while (!chunks_in_flight_.empty() && chunks_in_flight_.front().step == steps_done_) {
    const PromptChunk& chunk = chunks_in_flight_.front();
    if (mailboxes_.contains(chunk.id)) mailboxes_.at(chunk.id)->suspicion.NotePromptRead(chunk.end);
    chunks_in_flight_.pop_front();
  }
  for (const Outcome& outcome : scheduler_.Complete(tokens)) Post(done, outcome);
  return absl::OkStatus();
}

// A sequence may have ended with an earlier token of the same step.
void Dispatcher::Post(const v1::StepDone& done, const Outcome& outcome) {
  const auto found = mailboxes_.find(outcome.id);
  if (found == mailboxes_.end()) return;
  const v1::StepDone::Sample& sample = done.samples(outcome.row);
  if (sample.token() < 0) {
    return Fail(found->second,
                Internal("the model's logits are not finite; its file may be damaged, or "
                         "its values may overflow the KV cache: try --kv-type bf16"));
  }
  if (!outcome.in_prompt && !masks_.NoteToken(outcome.id, sample.token())) {
    return Fail(found->second,
                InvalidArgument("the constraint cannot be followed past the last token"));
  }
  Mailbox& mailbox = *changed_.emplace_back(found->second);
  SampledToken& sampled = mailbox.sampled.emplace_back(ToSampledToken(sample, outcome, mailbox));
  ++mailbox.unread;
  mailbox.waits_since = recovery_clock_;
  mailbox.suspicion.NoteToken();
  if (mailbox.job.readout) {
    sampled.readout = readouts_.Take(outcome.id);
  } else if (!sampled.in_prompt) {
    ++generated_tokens_;
    accepted_drafts_ += outcome.was_drafted ? 1 : 0;
    rejected_drafts_ += outcome.rejected_drafts;
  }
  if (!sample.drafts().empty()) {
    speculator_.Deliver(outcome.id, outcome.position + 1,
                        {sample.drafts().data(), size_t{1} * sample.drafts_size()},
                        {sample.draft_logprobs().data(), size_t{1} * sample.draft_logprobs_size()});
  }
  if (outcome.outgrown) outgrown_.push_back(outcome.id);
  if (sampled.end != SampledToken::kNone) Stop(mailbox, sampled.choice);
  if (mailbox.sampled.size() >= kMailboxTokens) SetPaused(mailbox, true);
}

Demand Dispatcher::demand() const {
  int64_t context = 0;
  for (const auto& [id, mailbox] : mailboxes_) {
    context = std::max(context, std::ssize(mailbox->job.prompt) + mailbox->job.max_tokens);
  }
  return {.context = static_cast<int>(std::min<int64_t>(context, std::numeric_limits<int>::max())),
          .has_steps_in_flight = has_steps_in_flight(),
          .has_outgrown = has_outgrown()};
}

void Dispatcher::Describe(v1::Activity& activity) const {
  activity.set_running_sequences(scheduler_.running());
  activity.set_waiting_sequences(scheduler_.waiting());
  for (const StateKind kind : kEveryStateKind) {
    if (const EntryCache* pool = scheduler_.pools().cache(kind))
      DescribePool(kind, *pool, activity);
  }
  activity.set_preemptions(scheduler_.preemptions());
  activity.set_generated_tokens(generated_tokens_);
  activity.set_drafted_tokens(accepted_drafts_ + rejected_drafts_);
  activity.set_accepted_tokens(accepted_drafts_);
}

void Dispatcher::Fail(std::shared_ptr<Mailbox> mailbox, const absl::Status& error) {
  mailbox->error.Update(error);
  Cancel(*mailbox);
  changed_.push_back(std::move(mailbox));
}

void Dispatcher::SetPaused(Mailbox& mailbox, bool paused) {
  if (std::exchange(mailbox.paused, paused) != paused) UpdatePause(mailbox);
}

bool Dispatcher::IsHeldBack(const Mailbox& mailbox, SequenceId id) const {
  return mailbox.paused || masks_.IsLate(id) ||
         (isolated_ ? isolated_.get() != &mailbox : mailbox.suspicion.is_suspect());
}

void Dispatcher::UpdatePause(const Mailbox& mailbox) {
  for (int choice = 0; choice < mailbox.job.choices; ++choice) {
    const SequenceId id = mailbox.first_sequence + choice;
    scheduler_.SetPaused(id, IsHeldBack(mailbox, id));
  }
}

// The oldest suspect that can run holds back every other request, until it is cleared or gone. One
// that is resting runs only if nothing else can.
void Dispatcher::ChooseIsolated() {
  std::shared_ptr<Mailbox> resting;
  bool others_can_run = false;
  isolated_.reset();
  may_have_suspects_ = false;
  for (const auto& [id, mailbox] : mailboxes_) {
    const Suspicion& suspicion = mailbox->suspicion;
    may_have_suspects_ |= suspicion.is_suspect();
    if (mailbox->paused || std::ranges::count(outgrown_, id) > 0) continue;
    if (!suspicion.is_suspect()) {
      others_can_run = true;
    } else if (auto& first = suspicion.IsResting(time_served_) ? resting : isolated_; !first) {
      first = mailbox;
    }
  }
  if (!isolated_ && !others_can_run) isolated_ = resting;
  for (const auto& [id, mailbox] : mailboxes_) scheduler_.SetPaused(id, IsHeldBack(*mailbox, id));
}

void Dispatcher::FillSamplingParams(SequenceId id, v1::SamplingParams& spec) const {
  const Mailbox& mailbox = *mailboxes_.at(id);
  const SampleSettings& settings = mailbox.job.settings;
  spec.set_seed(settings.seed + (id - mailbox.first_sequence));
  spec.set_temperature(settings.temperature);
  spec.set_top_k(settings.top_k);
  spec.set_top_p(settings.top_p);
  spec.set_min_p(settings.min_p);
  spec.set_repetition_penalty(settings.repetition_penalty);
  spec.set_presence_penalty(settings.presence_penalty);
  spec.set_frequency_penalty(settings.frequency_penalty);
  spec.set_top_logprobs(settings.top_logprobs);
  for (const auto [token, bias] : mailbox.job.biases) (*spec.mutable_logit_bias())[token] = bias;
  if (settings.repetition_penalty != 1 || settings.presence_penalty != 0 ||
      settings.frequency_penalty != 0) {
    const std::span<const int32_t> history = scheduler_.tokens(id);
    spec.mutable_history()->Add(history.begin(), history.end());
    spec.set_prompt_tokens(static_cast<int>(mailbox.job.prompt.size()));
    spec.set_penalty_window(mailbox.job.penalty_window);
  }
}

}  // namespace plimsoll
