#include "coordinator/scheduling/dispatcher.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {
namespace {

// One failure is nearly always a worker's own, so it costs a request nothing.
constexpr int kFailuresToSuspect = 2;
constexpr int kFailuresToReject = 3;
constexpr int kFailuresAloneToReject = 2;
// More than one, since a request may get through its prompt and then kill a worker by decoding.
constexpr int kTokensToClear = 4;

SampledToken ToSampledToken(const v1::StepDone::Sample& sample, const Outcome& outcome,
                            const Mailbox& mailbox) {
  SampledToken sampled{.choice = static_cast<int>(outcome.id - mailbox.first_sequence),
                       .token = sample.token(),
                       .logprob = sample.logprob(),
                       .in_prompt = outcome.in_prompt,
                       .cached_tokens = outcome.cached_tokens};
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

}  // namespace

void Dispatcher::Restart(const Limits& limits, int stages) {
  outgrown_ = scheduler_.Restart(limits, stages);
  CountFailureOfInterrupted();
  steps_done_ = steps_sent_;
}

std::shared_ptr<Mailbox> Dispatcher::Submit(Job job) {
  auto mailbox = std::make_shared<Mailbox>();
  mailbox->first_sequence = next_sequence_;
  for (int choice = 0; choice < job.choices; ++choice) {
    scheduler_.Add(next_sequence_, job.prompt, job.max_tokens, job.score_prompt);
    mailboxes_[next_sequence_++] = mailbox;
  }
  mailbox->job = std::move(job);
  if (isolated_) UpdatePause(*mailbox);
  return mailbox;
}

void Dispatcher::Stop(const Mailbox& mailbox, int choice) {
  const SequenceId id = mailbox.first_sequence + choice;
  scheduler_.Remove(id);
  std::erase(outgrown_, id);
  mailboxes_.erase(id);
}

void Dispatcher::Cancel(const Mailbox& mailbox) {
  for (int choice = 0; choice < mailbox.job.choices; ++choice) Stop(mailbox, choice);
}

std::vector<SampledToken> Dispatcher::Collect(Mailbox& mailbox) {
  SetPaused(mailbox, false);
  return std::exchange(mailbox.sampled, {});
}

void Dispatcher::FailAll(const absl::Status& error) {
  while (!mailboxes_.empty()) Fail(mailboxes_.begin()->second, error);
}

void Dispatcher::FailOutgrown(const absl::Status& error) {
  for (const SequenceId id : std::exchange(outgrown_, {})) {
    if (mailboxes_.contains(id)) Fail(mailboxes_.at(id), error);
  }
}

bool Dispatcher::NextStep(v1::Step& step) {
  if (may_have_suspects_) ChooseIsolated();
  const std::vector<ScheduledRun> runs = scheduler_.Schedule();
  if (runs.empty()) return false;
  step.set_number(++steps_sent_);
  for (const ScheduledRun& run : runs) {
    mailboxes_.at(run.id)->last_step = steps_sent_;
    v1::Step::Run& out = *step.add_runs();
    out.set_slot(run.slot);
    out.set_first_position(run.first_position);
    out.mutable_tokens()->Add(run.tokens.begin(), run.tokens.end());
    out.set_first_page(run.first_page);
    out.mutable_pages()->Add(run.pages.begin(), run.pages.end());
    out.set_first_window_page(run.first_window_page);
    out.mutable_window_pages()->Add(run.window_pages.begin(), run.window_pages.end());
    out.set_samples(run.samples);
    out.mutable_forced_tokens()->Add(run.forced_tokens.begin(), run.forced_tokens.end());
    if (run.first_sample_in_slot) FillSamplingParams(run.id, *out.mutable_sampling());
  }
  return true;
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
  }
  ++steps_done_;
  for (const Outcome& outcome : scheduler_.Complete(tokens)) {
    const auto found = mailboxes_.find(outcome.id);
    if (found == mailboxes_.end()) continue;
    if (tokens[outcome.row] < 0) {
      Fail(found->second, Internal("the model's logits are not finite; its file may be damaged, or "
                                   "its values may overflow the KV cache: try --kv-type bf16"));
      continue;
    }
    Mailbox& mailbox = *changed_.emplace_back(found->second);
    const SampledToken& sampled =
        mailbox.sampled.emplace_back(ToSampledToken(done.samples(outcome.row), outcome, mailbox));
    if (++mailbox.failure_count.tokens >= kTokensToClear) mailbox.failure_count = {};
    if (!sampled.in_prompt) ++generated_tokens_;
    if (outcome.outgrown) outgrown_.push_back(outcome.id);
    if (sampled.end != SampledToken::kNone) Stop(mailbox, sampled.choice);
    if (mailbox.sampled.size() >= kMailboxTokens) SetPaused(mailbox, true);
  }
  return absl::OkStatus();
}

Demand Dispatcher::demand() const {
  int64_t context = 0;
  for (const auto& [id, mailbox] : mailboxes_) {
    context = std::max(context, std::ssize(mailbox->job.prompt) + mailbox->job.max_tokens);
  }
  return {.context = static_cast<int>(std::min<int64_t>(context, std::numeric_limits<int>::max())),
          .has_steps_in_flight = steps_done_ < steps_sent_,
          .has_outgrown = has_outgrown()};
}

void Dispatcher::Describe(v1::Activity& activity) const {
  activity.set_running_sequences(scheduler_.running());
  activity.set_waiting_sequences(scheduler_.waiting());
  activity.set_kv_pages(scheduler_.pool().size());
  activity.set_used_kv_pages(scheduler_.pool().size() - scheduler_.pool().available());
  const PagePool& windows = scheduler_.window_pool();
  activity.set_window_pages(windows.size());
  activity.set_used_window_pages(windows.size() - windows.available());
  activity.set_preemptions(scheduler_.preemptions());
  activity.set_generated_tokens(generated_tokens_);
}

void Dispatcher::Fail(std::shared_ptr<Mailbox> mailbox, const absl::Status& error) {
  mailbox->error.Update(error);
  Cancel(*mailbox);
  changed_.push_back(std::move(mailbox));
}

void Dispatcher::SetPaused(Mailbox& mailbox, bool paused) {
  if (std::exchange(mailbox.paused, paused) != paused) UpdatePause(mailbox);
}

bool Dispatcher::IsHeldBack(const Mailbox& mailbox) const {
  return mailbox.paused || (isolated_ && isolated_.get() != &mailbox);
}

void Dispatcher::UpdatePause(const Mailbox& mailbox) {
  for (int choice = 0; choice < mailbox.job.choices; ++choice) {
    scheduler_.SetPaused(mailbox.first_sequence + choice, IsHeldBack(mailbox));
  }
}

// In a pipeline, any of the steps in flight may be the one that a worker died of.
void Dispatcher::CountFailureOfInterrupted() {
  std::set<std::shared_ptr<Mailbox>> interrupted;
  for (const auto& [id, mailbox] : mailboxes_) {
    if (mailbox->last_step > steps_done_) interrupted.insert(mailbox);
  }
  for (const std::shared_ptr<Mailbox>& mailbox : interrupted) {
    may_have_suspects_ = true;
    FailureCount& failure_count = mailbox->failure_count;
    failure_count.tokens = 0;
    failure_count.failures_alone += interrupted.size() == 1;
    if (++failure_count.failures >= kFailuresToReject &&
        failure_count.failures_alone >= kFailuresAloneToReject) {
      Fail(mailbox, Unavailable("the workers failed {} times in a row while computing this "
                                "request, even with no other; see the coordinator's log",
                                failure_count.failures));
    }
  }
}

// The oldest suspect that can run holds back every other request, until it is cleared or gone.
void Dispatcher::ChooseIsolated() {
  std::shared_ptr<Mailbox> chosen;
  may_have_suspects_ = false;
  for (const auto& [id, mailbox] : mailboxes_) {
    if (mailbox->failure_count.failures < kFailuresToSuspect) continue;
    may_have_suspects_ = true;
    if (!chosen && !mailbox->paused && std::ranges::count(outgrown_, id) == 0) chosen = mailbox;
  }
  if (std::exchange(isolated_, chosen) == chosen) return;
  for (const auto& [id, mailbox] : mailboxes_) {
    scheduler_.SetPaused(id, IsHeldBack(*mailbox));
  }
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
  }
}

}  // namespace plimsoll
