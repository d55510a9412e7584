#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

// A key gains no credit while its sequences are paused or outgrown, as it gains none while it has
// nothing waiting. Else it would go ahead of the others for as long as it had stood still, and so
// would every key that joined the line at its level.
template <typename Sequences>
void LevelStalledKeys(const Sequences& running, const Sequences& waiting) {
  std::vector<Tenant*> stalled;
  std::optional<double> least_waiting;
  double most = 0;
  for (const Sequences* sequences : {&running, &waiting}) {
    for (const auto& [id, sequence] : *sequences) {
      Tenant& tenant = *sequence.share->tenant;
      most = std::max(most, tenant.served);
      if (sequence.paused || sequence.outgrown) {
        stalled.push_back(&tenant);
      } else if (sequences == &waiting) {
        least_waiting = std::min(least_waiting.value_or(tenant.served), tenant.served);
      }
    }
  }
  for (Tenant* tenant : stalled) {
    tenant->served = std::max(tenant->served, least_waiting.value_or(most));
  }
}

}  // namespace

std::vector<SequenceId> Scheduler::Restart(const Limits& limits, int stages) {
  limits_ = limits;
  longest_context_ = std::max(longest_context_, limits.context);
  stages_ = stages;
  pools_ = StatePools(limits);
  free_slots_.clear();
  for (int slot = limits.slots - 1; slot >= 0; --slot) free_slots_.push_back(slot);
  in_flight_.clear();
  for (auto& [id, sequence] : running_) {
    sequence.share->Count(-1, sequence.removed ? 0 : 1);
  }
  LevelStalledKeys(running_, waiting_);
  waiting_.merge(running_);
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.removed; });

  std::vector<SequenceId> too_long;
  for (auto& [id, sequence] : waiting_) {
    sequence.allocation = {};
    sequence.debt = {};
    sequence.next_sample = sequence.next_outcome;
    sequence.end = std::min(sequence.wanted_end, limits.context);
    sequence.promised_end = std::min(sequence.wanted_end, longest_context_);
    sequence.outgrown = std::min(sequence.wanted_end, Size(sequence.tokens) + 1) > limits.context;
    if (sequence.outgrown) too_long.push_back(id);
  }
  return too_long;
}

void Scheduler::Add(SequenceId id, const std::vector<int32_t>& prompt, int max_tokens,
                    bool score_prompt, int choices, const std::string& request_id, Caching caching,
                    const Tenancy& tenancy) {
  const std::shared_ptr<Share> share = ShareOf(request_id, tenancy);
  share->Count(0, choices);
  for (int choice = 0; choice < choices; ++choice) {
    Sequence& sequence = waiting_[id + choice] = {
        .share = share, .tokens = prompt, .prompt_tokens = Size(prompt), .caching = caching};
    sequence.wanted_end =
        Size(prompt) + std::min(max_tokens, std::numeric_limits<int>::max() - Size(prompt));
    sequence.promised_end = std::min(sequence.wanted_end, longest_context_);
    sequence.end = std::min(sequence.wanted_end, limits_.context);
    sequence.next_sample = sequence.next_outcome = score_prompt ? 1 : Size(prompt);
  }
}

void Scheduler::Remove(SequenceId id) {
  if (const auto waiter = waiting_.extract(id)) waiter.mapped().share->Count(0, -1);
  const auto entry = running_.find(id);
  if (entry == running_.end()) return;
  entry->second.removed = true;
  if (entry->second.allocation.steps_in_flight > 0) return;
  // A request that has had one answer goes to the back of the line for its next.
  if (Share& share = *entry->second.share; share.waiting > 0) share.turn = ++turns_;
  Vacate(entry->second);
  running_.erase(entry);
}

void Scheduler::CarryOn(SequenceId id, const Scheduler& before) {
  const Sequence& was = (before.running_.contains(id) ? before.running_ : before.waiting_).at(id);
  Sequence& sequence = waiting_.at(id);
  sequence.tokens = was.tokens;
  sequence.next_sample = sequence.next_outcome = was.next_outcome;
  sequence.cached_tokens = was.cached_tokens;
  if (before.HasStarted(id)) sequence.share->last_step = std::max<int64_t>(steps_, 1);
}

void Scheduler::SetPaused(SequenceId id, bool paused) {
  for (Sequences* sequences : {&running_, &waiting_}) {
    if (const auto entry = sequences->find(id); entry != sequences->end()) {
      if (entry->second.paused && !paused) LevelStalledKeys(running_, waiting_);
      entry->second.paused = paused;
    }
  }
}

void Scheduler::DiscardSamples(SequenceId id) {
  const auto entry = running_.find(id);
  if (entry == running_.end() || entry->second.allocation.steps_in_flight == 0) return;
  Sequence& sequence = entry->second;
  sequence.allocation.discards_samples = sequence.allocation.yields = true;
  sequence.next_sample = sequence.next_outcome;
}

std::vector<ScheduledRun> Scheduler::Schedule() {
  StepBuilder step{.tokens_left = limits_.step_tokens, .samples_left = limits_.sampled_rows};
  if (CanSchedule()) {
    for (auto& [id, sequence] : running_)
      pools_.Commit(sequence.allocation.slot, CertainEnd(sequence));
    ScheduleDecodes(step);
    SchedulePrompts(step);
    AdmitNewcomers(step, /*longest_prompt=*/limits_.context);
    FollowDrafts(step);
  }
  proposals_.clear();
  if (!step.runs.empty()) {
    ++steps_;
    std::vector<InFlightRun>& runs_in_flight = in_flight_.emplace_back();
    for (const ScheduledRun& run : step.runs) {
      runs_in_flight.push_back({run.id, run.samples, run.drafts + run.wanted_drafts > 0});
    }
  }
  return std::move(step.runs);
}

std::optional<int> Scheduler::expected_samples() const {
  if (in_flight_.empty()) return std::nullopt;
  int samples = 0;
  for (const InFlightRun& run : in_flight_.front()) samples += run.samples;
  return samples;
}

std::vector<Outcome> Scheduler::Complete(std::span<const int32_t> sampled) {
  std::vector<Outcome> outcomes;
  int first_row = 0;
  for (const InFlightRun& run : in_flight_.front()) {
    Sequence& sequence = running_.at(run.id);
    Allocation& allocation = sequence.allocation;
    --allocation.steps_in_flight;
    bool counts = allocation.void_runs == 0 && !allocation.discards_samples;
    if (allocation.void_runs > 0) --allocation.void_runs;
    for (int row = first_row; row < first_row + run.samples && counts && !sequence.removed; ++row) {
      Outcome& outcome = outcomes.emplace_back(Record(run.id, sequence, sampled[row]));
      outcome.row = row;
      counts = outcome.rejected_drafts == 0;
    }
    first_row += run.samples;
    PublishFullPages(sequence);
    // What the drafts held is free for the next ones, before Look is asked.
    if (run.speculates) pools_.Commit(allocation.slot, CertainEnd(sequence));
    if (sequence.removed) {
      Remove(run.id);
    } else if (sequence.outgrown || sequence.allocation.yields) {
      TryPreempt(running_.find(run.id));
    }
  }
  in_flight_.pop_front();
  return outcomes;
}

Outcome Scheduler::Record(SequenceId id, Sequence& sequence, int32_t token) {
  Outcome outcome{.id = id,
                  .in_prompt = sequence.next_outcome < Size(sequence.tokens),
                  .cached_tokens = sequence.cached_tokens,
                  .position = sequence.next_outcome};
  if (!outcome.in_prompt) {
    sequence.tokens.push_back(token);
    CheckDrafts(sequence, outcome);
  }
  const bool is_at_end = ++sequence.next_outcome == sequence.end;
  outcome.outgrown = sequence.outgrown = is_at_end && sequence.end < sequence.promised_end;
  outcome.last = sequence.removed = is_at_end && !sequence.outgrown;
  return outcome;
}

std::span<const int32_t> Scheduler::tokens(SequenceId id) const { return running_.at(id).tokens; }

int Scheduler::CachedTokens(const std::vector<int32_t>& prompt, Caching caching) const {
  Newcomer newcomer{.tokens = prompt,
                    .prompt_tokens = Size(prompt),
                    .follows_tool = caching.follows_tool,
                    .prefixes = {caching.root}};
  pools_.Match(newcomer, (Size(prompt) - 1) / kPageTokens);
  return newcomer.cached_pages * kPageTokens;
}

bool Scheduler::HasStarted(SequenceId id) const {
  return (running_.contains(id) ? running_ : waiting_).at(id).share->last_step > 0;
}

std::shared_ptr<Scheduler::Share> Scheduler::ShareOf(const std::string& request_id,
                                                     const Tenancy& tenancy) {
  // By now at least half are of finished requests, so the sweep costs little for each.
  if (Size(shares_) > 2 * (running() + waiting())) {
    std::erase_if(shares_, [](const auto& entry) { return entry.second.expired(); });
  }
  std::shared_ptr<Share> share = request_id.empty() ? nullptr : shares_[request_id].lock();
  if (share) return share;
  // Without keys there is one tenant, and a long queue need not be looked through.
  if (!tenancy.key.empty()) LevelStalledKeys(running_, waiting_);
  share = std::make_shared<Share>(Share{.turn = ++turns_, .tenant = tenants_.Join(tenancy)});
  if (!request_id.empty()) shares_[request_id] = share;
  return share;
}

int Scheduler::ComputableTokens(const Sequence& sequence) const {
  if (sequence.paused || sequence.removed || sequence.allocation.yields) return 0;
  if (!sequence.allocation.unconfirmed.empty()) return 0;
  int known = Size(sequence.tokens);
  // In a single stage the workers that sample a token are the ones that embed it, so they can run
  // ahead of the coordinator.
  if (stages_ == 1 && sequence.next_sample > known) ++known;
  return std::min(known, sequence.end - 1) - sequence.allocation.scheduled;
}

void Scheduler::ScheduleDecodes(StepBuilder& step) {
  // Growing may preempt any other sequence, so those that are ready are listed afterwards.
  std::vector<SequenceId> grown;
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (ComputableTokens(entry->second) <= 0) continue;
    if (TryGrow(entry)) {
      grown.push_back(entry->first);
    } else {
      proposals_.clear();  // Guesses take no page that another sequence waits for.
    }
  }
  struct Ready {
    Sequences::iterator entry;
    int siblings_ahead = 0;
  };
  std::vector<Ready> ready;
  for (const SequenceId id : grown) {
    const auto entry = running_.find(id);
    if (entry != running_.end() && IsDecoding(entry->second)) ready.push_back({entry});
  }
  // An equal share for each stage of a pipeline, and a sample to spare for a newcomer.
  const bool may_admit = !waiting_.empty() && !free_slots_.empty() && step.samples_left > 1;
  const int most = std::min(CeilDiv(running(), stages_), step.samples_left - (may_admit ? 1 : 0));
  if (Size(ready) > most) {
    // Every request gets one row before any gets two. Whoever has waited longest goes first.
    std::ranges::stable_sort(
        ready, {}, [](const Ready& one) { return one.entry->second.allocation.last_step; });
    std::map<const Share*, int> counted;
    for (Ready& one : ready) one.siblings_ahead = counted[one.entry->second.share.get()]++;
    std::ranges::stable_sort(ready, {}, [](const Ready& one) {
      return std::pair(one.siblings_ahead, one.entry->second.share->last_step);
    });
    ready.resize(most);
  }
  // A run with drafts leaves each of the others its one row.
  const int spared = Size(ready) + (may_admit ? 1 : 0);
  step.tokens_left -= spared;
  step.samples_left -= spared;
  for (const Ready& one : ready) {
    ++step.tokens_left;
    ++step.samples_left;
    AddRun(step, one.entry);
  }
  step.tokens_left += spared - Size(ready);
  step.samples_left += spared - Size(ready);
}

// The oldest prompt under way is sure of half the step, and the shortest get the other half.
// Prompts of one length are thus read one after another, which answers the first sooner than
// reading all at once would, and the last no later.
void Scheduler::SchedulePrompts(StepBuilder& step) {
  std::vector<std::pair<int64_t, SequenceId>> prompts;  // By turn.
  std::pair<int, SequenceId> shortest = {std::numeric_limits<int>::max(), 0};
  for (const auto& [id, sequence] : running_) {
    const int computable = ComputableTokens(sequence);
    if (computable <= 1 || IsDecoding(sequence)) continue;
    prompts.emplace_back(sequence.share->turn, id);
    shortest = std::min(shortest, {computable, id});
  }
  if (prompts.empty()) return;
  std::ranges::sort(prompts);
  const auto add_chunk = [&](SequenceId id) {
    const auto entry = running_.find(id);  // A newcomer may have preempted it.
    if (entry != running_.end() && entry->second.allocation.last_step <= steps_) {
      AddRun(step, entry);
    }
  };

  const int kept_tokens = CeilDiv(step.tokens_left, 2);
  const int kept_samples = step.samples_left / 2;
  step.tokens_left -= kept_tokens;
  step.samples_left -= kept_samples;
  // A longer newcomer may well begin like a prompt under way, whose pages it can share later.
  AdmitNewcomers(step, std::max(step.tokens_left, shortest.first / kMuchLighter));
  if (shortest.second != prompts.front().second) add_chunk(shortest.second);
  step.tokens_left += kept_tokens;
  step.samples_left += kept_samples;
  for (const auto& [turn, id] : prompts) add_chunk(id);
}

// As much of `span` as the step and the pools have room for.
RunSpan Scheduler::NextSpan(const StepBuilder& step, const Sequence& sequence, RunSpan span) const {
  // The token at position p is followed by the sample for position p + 1.
  span.end = std::min(
      {span.end, span.begin + step.tokens_left, sequence.next_sample - 1 + step.samples_left});
  span.end = pools_.Reach(sequence.allocation.slot, span);
  span.certain_end = std::min(span.certain_end, span.end);
  return span;
}

void Scheduler::AddRun(StepBuilder& step, Sequences::iterator entry) {
  Sequence& sequence = entry->second;
  Allocation& allocation = sequence.allocation;
  RunSpan span{.begin = allocation.scheduled};
  span.end = span.certain_end = span.begin + ComputableTokens(sequence);
  const Proposal proposal = TakeProposal(entry, span);
  span.end += Size(proposal.draft);
  span = NextSpan(step, sequence, span);
  const auto [begin, certain_end, end] = span;
  if (end <= begin) return;
  const std::span draft = std::span(proposal.draft).first(end - certain_end);
  allocation.unconfirmed.insert(allocation.unconfirmed.end(), draft.begin(), draft.end());

  const int known = Size(sequence.tokens);
  const auto tokens = sequence.tokens.begin();
  ScheduledRun& run = step.runs.emplace_back();
  run.id = entry->first;
  run.slot = allocation.slot;
  run.first_position = begin;
  run.tokens.assign(tokens + std::min(begin, known), tokens + std::min(end, known));
  run.tokens.resize(certain_end - begin, kLastSampled);
  run.tokens.insert(run.tokens.end(), draft.begin(), draft.end());
  run.drafts = Size(draft);
  run.tables = pools_.Extend(allocation.slot, span);
  run.samples = std::max(0, end + 1 - sequence.next_sample);
  if (run.samples > 0) {
    run.forced_tokens.assign(tokens + std::min(sequence.next_sample, known),
                             tokens + std::min(end + 1, known));
    run.first_sample_in_slot = !std::exchange(allocation.has_sampled, true);
    const int room = std::min(allocation.pages * kPageTokens, sequence.end - 1) - end;
    run.wanted_drafts = std::min(proposal.wanted_drafts, room);
  } else {
    run.next_token = sequence.tokens[end];
  }

  sequence.next_sample += run.samples;
  allocation.scheduled = end;
  ++allocation.steps_in_flight;
  allocation.last_step = sequence.share->last_step = steps_ + 1;
  if (sequence.debt.steps > 0 && end > sequence.debt.position) --sequence.debt.steps;
  Tenant& tenant = *sequence.share->tenant;
  tenant.served += static_cast<double>(end - begin) / tenant.share;
  step.tokens_left -= end - begin;
  step.samples_left -= run.samples;
  if (known - end > 3 * kPageTokens) step.unfinished.push_back(sequence.share.get());
  PublishFullPages(sequence);
}

void Scheduler::PublishFullPages(Sequence& sequence) {
  Allocation& allocation = sequence.allocation;
  const int full_pages = std::min(allocation.scheduled, Size(sequence.tokens)) / kPageTokens;
  for (int& index = allocation.pages_published; index < full_pages; ++index) {
    allocation.prefix = pools_.Publish(allocation.slot, index, allocation.prefix,
                                       TokensOfPage(sequence.tokens, index));
  }
}

}  // namespace plimsoll
