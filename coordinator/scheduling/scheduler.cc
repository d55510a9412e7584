#include "coordinator/scheduling/scheduler.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/arithmetic.h"

namespace plimsoll {
namespace {

template <typename Container>
int Size(const Container& container) {
  return static_cast<int>(container.size());
}

}  // namespace

std::vector<SequenceId> Scheduler::Restart(const Limits& limits, int stages) {
  limits_ = limits;
  stages_ = stages;
  pool_ = PagePool(limits.kv_pages);
  windows_ = WindowPool(limits.window, limits.window_pages);
  free_slots_.clear();
  for (int slot = limits.slots - 1; slot >= 0; --slot) free_slots_.push_back(slot);
  in_flight_.clear();
  waiting_.merge(running_);
  std::erase_if(waiting_, [](const auto& entry) { return entry.second.removed; });

  std::vector<SequenceId> too_long;
  for (auto& [id, sequence] : waiting_) {
    sequence.allocation = {};
    sequence.next_sample = sequence.next_outcome;
    sequence.end = std::min(sequence.wanted_end, limits.context);
    sequence.outgrown = std::min(sequence.wanted_end, Size(sequence.tokens) + 1) > limits.context;
    if (sequence.outgrown) too_long.push_back(id);
  }
  return too_long;
}

void Scheduler::Add(SequenceId id, std::vector<int32_t> prompt, int max_tokens, bool score_prompt) {
  Sequence& sequence = waiting_[id];
  sequence.wanted_end =
      Size(prompt) + std::min(max_tokens, std::numeric_limits<int>::max() - Size(prompt));
  sequence.end = sequence.promised_end = std::min(sequence.wanted_end, limits_.context);
  sequence.next_sample = sequence.next_outcome = score_prompt ? 1 : Size(prompt);
  sequence.tokens = std::move(prompt);
}

void Scheduler::Remove(SequenceId id) {
  waiting_.erase(id);
  const auto entry = running_.find(id);
  if (entry == running_.end()) return;
  entry->second.removed = true;
  if (entry->second.allocation.steps_in_flight > 0) return;
  Vacate(entry->second);
  running_.erase(entry);
}

void Scheduler::SetPaused(SequenceId id, bool paused) {
  for (Sequences* sequences : {&running_, &waiting_}) {
    if (const auto entry = sequences->find(id); entry != sequences->end()) {
      entry->second.paused = paused;
    }
  }
}

std::vector<ScheduledRun> Scheduler::Schedule() {
  // One step for each stage, and one more so that none waits for the coordinator.
  if (stages_ == 0 || Size(in_flight_) > stages_) return {};
  ++steps_;
  for (auto& [id, sequence] : running_) {
    windows_.Slide(sequence.allocation.window, sequence.allocation.scheduled);
  }
  StepBuilder step{.tokens_left = limits_.step_tokens, .samples_left = limits_.sampled_rows};
  const std::optional<SequenceId> blocked = ScheduleDecodes(step);
  // Prompts under way are listed first, because a newcomer gets a run as it is admitted.
  std::vector<SequenceId> prompts;
  for (const auto& [id, sequence] : running_) {
    if (id == blocked) break;
    if (ComputableTokens(sequence) > 1) prompts.push_back(id);
  }
  if (!blocked && !prompts.empty()) {
    AdmitNewcomers(step, /*tokens_to_leave=*/CeilDiv(step.tokens_left, 2));
  }
  for (const SequenceId id : prompts) AddRun(step, running_.find(id));
  if (!blocked) AdmitNewcomers(step, /*tokens_to_leave=*/0);
  if (!step.runs.empty()) {
    std::vector<InFlightRun>& runs_in_flight = in_flight_.emplace_back();
    for (const ScheduledRun& run : step.runs) runs_in_flight.push_back({run.id, run.samples});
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
  int row = 0;
  for (const InFlightRun& run : in_flight_.front()) {
    Sequence& sequence = running_.at(run.id);
    --sequence.allocation.steps_in_flight;
    for (const int end_row = row + run.samples; row < end_row; ++row) {
      if (sequence.removed) continue;
      const bool in_prompt = sequence.next_outcome < Size(sequence.tokens);
      if (!in_prompt) sequence.tokens.push_back(sampled[row]);
      const bool is_at_end = ++sequence.next_outcome == sequence.end;
      sequence.outgrown = is_at_end && sequence.end < sequence.promised_end;
      sequence.removed = is_at_end && !sequence.outgrown;
      outcomes.push_back(
          {run.id, row, in_prompt, sequence.removed, sequence.cached_tokens, sequence.outgrown});
    }
    PublishFullPages(sequence);
    if (sequence.removed) {
      Remove(run.id);
    } else if (sequence.outgrown) {
      Preempt(running_.find(run.id));  // That was its last step in flight.
    }
  }
  in_flight_.pop_front();
  return outcomes;
}

std::span<const int32_t> Scheduler::tokens(SequenceId id) const { return running_.at(id).tokens; }

int Scheduler::queued() const {
  return static_cast<int>(
      std::ranges::count_if(waiting_, [](const auto& entry) { return !entry.second.paused; }));
}

int Scheduler::ComputableTokens(const Sequence& sequence) const {
  if (sequence.paused || sequence.removed) return 0;
  int known = Size(sequence.tokens);
  // In a single stage the workers that sample a token are the ones that embed it, so they can run
  // ahead of the coordinator.
  if (stages_ == 1 && sequence.next_sample > known) ++known;
  return std::min(known, sequence.end - 1) - sequence.allocation.scheduled;
}

// Returns one that is waiting for a page. Nothing younger may be scheduled then, so that the
// sequence which must give up its pages drains from the steps in flight.
std::optional<SequenceId> Scheduler::ScheduleDecodes(StepBuilder& step) {
  std::optional<SequenceId> blocked;
  std::vector<Sequences::iterator> ready;
  for (auto entry = running_.begin(); entry != running_.end() && !blocked; ++entry) {
    const int computable = ComputableTokens(entry->second);
    if (computable > 0 && !TryGrow(entry)) {
      blocked = entry->first;
    } else if (computable == 1) {
      ready.push_back(entry);
    }
  }
  // An equal share for each stage of a pipeline, and a sample to spare for a newcomer.
  const bool may_admit = !waiting_.empty() && !free_slots_.empty() && step.samples_left > 1;
  const int most = std::min(CeilDiv(running(), stages_), step.samples_left - (may_admit ? 1 : 0));
  if (Size(ready) > most) {
    std::ranges::stable_sort(ready, {},
                             [](auto entry) { return entry->second.allocation.last_step; });
    ready.resize(most);
  }
  for (const Sequences::iterator entry : ready) AddRun(step, entry);
  return blocked;
}

// In order of age, so that a long prompt is not passed over for ever. With `tokens_to_leave`, only
// while whole prompts fit in the rest.
void Scheduler::AdmitNewcomers(StepBuilder& step, int tokens_to_leave) {
  while (step.tokens_left > tokens_to_leave && step.samples_left > 0) {
    const auto candidate = std::ranges::find_if(
        waiting_, [](const auto& entry) { return !entry.second.paused && !entry.second.outgrown; });
    if (candidate == waiting_.end()) return;
    const SequenceId id = candidate->first;
    const int most_tokens =
        tokens_to_leave > 0 ? step.tokens_left - tokens_to_leave : limits_.context;
    if (!TryAdmit(candidate, most_tokens)) return;
    AddRun(step, running_.find(id));
  }
}

// The longest prefix that both pools have. Its pages are not held yet.
Scheduler::Allocation Scheduler::FindCached(const Sequence& sequence) const {
  Allocation allocation;
  std::vector<PrefixId> prefixes = {kEmptyPrefix};
  // The token before the next sample is always computed, for its logits.
  while (Size(prefixes) * kPageTokens < sequence.next_sample) {
    const auto hit =
        pool_.Find(prefixes.back(), TokensOfPage(sequence.tokens, Size(allocation.pages)));
    if (!hit) break;
    allocation.pages.push_back(hit->page);
    prefixes.push_back(hit->prefix);
  }
  allocation.window =
      windows_.Find(std::span(prefixes).first(allocation.pages.size()), sequence.tokens);
  allocation.pages_published = allocation.window.end();
  allocation.pages.resize(allocation.pages_published);
  allocation.prefix = prefixes[allocation.pages_published];
  allocation.scheduled = allocation.pages_published * kPageTokens;
  return allocation;
}

bool Scheduler::HasRoom(const Allocation& cached, int num_pages) const {
  auto pages = num_pages - std::ranges::count_if(
                               cached.pages, [this](PageId page) { return pool_.IsHeld(page); });
  int window_pages = windows_.Unheld(cached.window) + windows_.Shortfall(cached.window, num_pages);
  for (const auto& [id, sequence] : running_) {
    // A spare page for each sequence that will grow, or the newcomer would be preempted at once.
    const Allocation& allocation = sequence.allocation;
    const int spare = Size(allocation.pages) * kPageTokens < sequence.end - 1 ? 1 : 0;
    pages += spare;
    window_pages += windows_.Shortfall(allocation.window, Size(allocation.pages) + spare);
  }
  return !free_slots_.empty() && pages <= pool_.available() &&
         window_pages <= window_pool().available();
}

// A sequence gets full pages for all its known tokens at once, and windowed ones as it goes.
bool Scheduler::TryAdmit(Sequences::iterator candidate, int most_tokens) {
  Sequence& sequence = candidate->second;
  Allocation allocation = FindCached(sequence);
  if (Size(sequence.tokens) - allocation.scheduled > most_tokens) return false;

  const int num_pages = CeilDiv(Size(sequence.tokens), kPageTokens);
  while (!HasRoom(allocation, num_pages)) {
    const auto paused = FindPaused();
    if (paused == running_.end()) return false;
    Preempt(paused);
  }

  for (const PageId page : allocation.pages) pool_.Hold(page);
  windows_.Hold(allocation.window);
  while (Size(allocation.pages) < num_pages) allocation.pages.push_back(pool_.Take());
  allocation.slot = free_slots_.back();
  free_slots_.pop_back();
  if (sequence.cached_tokens < 0) sequence.cached_tokens = allocation.scheduled;
  sequence.allocation = std::move(allocation);
  running_.insert(waiting_.extract(candidate));
  return true;
}

// Makes sure of a page for the sequence's next token.
bool Scheduler::TryGrow(Sequences::iterator entry) {
  Allocation& allocation = entry->second.allocation;
  const int end = allocation.scheduled + 1;
  const bool needs_page = Size(allocation.pages) * kPageTokens < end;
  while ((needs_page && pool_.available() == 0) || windows_.Extend(allocation.window, end) < end) {
    const bool pages_are_coming = std::ranges::any_of(running_, [](const auto& other) {
      const Sequence& sequence = other.second;
      return sequence.allocation.steps_in_flight > 0 && (sequence.removed || sequence.paused);
    });
    if (pages_are_coming) return false;
    auto victim = FindPaused();
    if (victim == running_.end()) --victim;
    if (victim == entry || victim->second.allocation.steps_in_flight > 0) return false;
    Preempt(victim);
  }
  if (needs_page) allocation.pages.push_back(pool_.Take());
  return true;
}

Scheduler::Sequences::iterator Scheduler::FindPaused() {
  return std::ranges::find_if(running_, [](const auto& entry) {
    return entry.second.paused && entry.second.allocation.steps_in_flight == 0;
  });
}

void Scheduler::Preempt(Sequences::iterator entry) {
  Vacate(entry->second);
  waiting_.insert(running_.extract(entry));
  ++preemptions_;
}

// Adds as much of the sequence as its pages and the step have room for.
void Scheduler::AddRun(StepBuilder& step, Sequences::iterator entry) {
  Sequence& sequence = entry->second;
  Allocation& allocation = sequence.allocation;
  const int begin = allocation.scheduled;
  // The token at position p is followed by the sample for position p + 1.
  const int end = windows_.Extend(
      allocation.window, std::min({begin + std::min(ComputableTokens(sequence), step.tokens_left),
                                   sequence.next_sample - 1 + step.samples_left,
                                   Size(allocation.pages) * kPageTokens}));
  if (end <= begin) return;

  const int known = Size(sequence.tokens);
  const auto tokens = sequence.tokens.begin();
  ScheduledRun& run = step.runs.emplace_back();
  run.id = entry->first;
  run.slot = allocation.slot;
  run.first_position = begin;
  run.tokens.assign(tokens + begin, tokens + std::min(end, known));
  run.tokens.resize(end - begin, kLastSampled);
  run.first_page = std::exchange(allocation.pages_sent, Size(allocation.pages));
  run.pages.assign(allocation.pages.begin() + run.first_page, allocation.pages.end());
  const WindowTable& window = allocation.window;
  run.first_window_page =
      std::max(window.first, std::exchange(allocation.window_pages_sent, window.end()));
  run.window_pages.assign(window.pages.begin() + (run.first_window_page - window.first),
                          window.pages.end());
  run.samples = std::max(0, end + 1 - sequence.next_sample);
  if (run.samples > 0) {
    run.forced_tokens.assign(tokens + std::min(sequence.next_sample, known),
                             tokens + std::min(end + 1, known));
    run.first_sample_in_slot = !std::exchange(allocation.has_sampled, true);
  }

  sequence.next_sample += run.samples;
  allocation.scheduled = end;
  ++allocation.steps_in_flight;
  allocation.last_step = steps_;
  step.tokens_left -= end - begin;
  step.samples_left -= run.samples;
  PublishFullPages(sequence);
}

// A page may be shared as soon as its tokens are scheduled: workers run steps in order, and within
// a step each layer writes all keys and values before it attends.
void Scheduler::PublishFullPages(Sequence& sequence) {
  Allocation& allocation = sequence.allocation;
  const int full_pages = std::min(allocation.scheduled, Size(sequence.tokens)) / kPageTokens;
  for (int& index = allocation.pages_published; index < full_pages; ++index) {
    const PageTokens tokens = TokensOfPage(sequence.tokens, index);
    windows_.Publish(allocation.window, index, allocation.prefix, tokens);
    allocation.prefix = pool_.Publish(allocation.pages[index], allocation.prefix, tokens);
  }
}

void Scheduler::Vacate(Sequence& sequence) {
  const Allocation allocation = std::exchange(sequence.allocation, {});
  // Last first, so that a prefix is evicted from its end.
  for (auto page = allocation.pages.rbegin(); page != allocation.pages.rend(); ++page) {
    pool_.Release(*page);
  }
  windows_.Release(allocation.window);
  free_slots_.push_back(allocation.slot);
}

}  // namespace plimsoll
