#include "coordinator/scheduler.h"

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
    sequence.residence = {};
    sequence.next_draw = sequence.next_outcome;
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
  sequence.next_draw = sequence.next_outcome = score_prompt ? 1 : Size(prompt);
  sequence.tokens = std::move(prompt);
}

void Scheduler::Remove(SequenceId id) {
  waiting_.erase(id);
  const auto entry = running_.find(id);
  if (entry == running_.end()) return;
  entry->second.removed = true;
  if (entry->second.residence.steps_in_flight > 0) return;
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
    windows_.Slide(sequence.residence.window, sequence.residence.scheduled);
  }
  Draft draft{.tokens_left = limits_.step_tokens, .draws_left = limits_.sampled_rows};
  const std::optional<SequenceId> blocked = ScheduleDecodes(draft);
  // Prompts under way are listed first, because a newcomer gets a run as it is admitted.
  std::vector<SequenceId> prompts;
  for (const auto& [id, sequence] : running_) {
    if (id == blocked) break;
    if (ComputableTokens(sequence) > 1) prompts.push_back(id);
  }
  if (!blocked && !prompts.empty()) {
    AdmitNewcomers(draft, /*tokens_to_leave=*/CeilDiv(draft.tokens_left, 2));
  }
  for (const SequenceId id : prompts) AddRun(draft, running_.find(id));
  if (!blocked) AdmitNewcomers(draft, /*tokens_to_leave=*/0);
  if (!draft.runs.empty()) {
    std::vector<Flight>& flights = in_flight_.emplace_back();
    for (const ScheduledRun& run : draft.runs) flights.push_back({run.id, run.draws});
  }
  return std::move(draft.runs);
}

std::optional<int> Scheduler::expected_draws() const {
  if (in_flight_.empty()) return std::nullopt;
  int draws = 0;
  for (const Flight& flight : in_flight_.front()) draws += flight.draws;
  return draws;
}

std::vector<Outcome> Scheduler::Complete(std::span<const int32_t> drawn) {
  std::vector<Outcome> outcomes;
  int row = 0;
  for (const Flight& flight : in_flight_.front()) {
    Sequence& sequence = running_.at(flight.id);
    --sequence.residence.steps_in_flight;
    for (const int end_row = row + flight.draws; row < end_row; ++row) {
      if (sequence.removed) continue;
      const bool in_prompt = sequence.next_outcome < Size(sequence.tokens);
      if (!in_prompt) sequence.tokens.push_back(drawn[row]);
      const bool is_at_end = ++sequence.next_outcome == sequence.end;
      sequence.outgrown = is_at_end && sequence.end < sequence.promised_end;
      sequence.removed = is_at_end && !sequence.outgrown;
      outcomes.push_back(
          {flight.id, row, in_prompt, sequence.removed, sequence.cached_tokens, sequence.outgrown});
    }
    PublishFullPages(sequence);
    if (sequence.removed) {
      Remove(flight.id);
    } else if (sequence.outgrown) {
      Preempt(running_.find(flight.id));  // That was its last step in flight.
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
  // In a single stage the workers that draw a token are the ones that embed it, so they can run
  // ahead of the coordinator.
  if (stages_ == 1 && sequence.next_draw > known) ++known;
  return std::min(known, sequence.end - 1) - sequence.residence.scheduled;
}

// Returns one that is waiting for a page. Nothing younger may be scheduled then, so that the
// sequence which must give up its pages drains from the steps in flight.
std::optional<SequenceId> Scheduler::ScheduleDecodes(Draft& draft) {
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
  // An equal share for each stage of a pipeline, and a draw to spare for a newcomer.
  const bool may_admit = !waiting_.empty() && !free_slots_.empty() && draft.draws_left > 1;
  const int most = std::min(CeilDiv(running(), stages_), draft.draws_left - (may_admit ? 1 : 0));
  if (Size(ready) > most) {
    std::ranges::stable_sort(ready, {},
                             [](auto entry) { return entry->second.residence.last_step; });
    ready.resize(most);
  }
  for (const Sequences::iterator entry : ready) AddRun(draft, entry);
  return blocked;
}

// In order of age, so that a long prompt is not passed over for ever. With `tokens_to_leave`, only
// while whole prompts fit in the rest.
void Scheduler::AdmitNewcomers(Draft& draft, int tokens_to_leave) {
  while (draft.tokens_left > tokens_to_leave && draft.draws_left > 0) {
    const auto candidate = std::ranges::find_if(
        waiting_, [](const auto& entry) { return !entry.second.paused && !entry.second.outgrown; });
    if (candidate == waiting_.end()) return;
    const SequenceId id = candidate->first;
    const int most_tokens =
        tokens_to_leave > 0 ? draft.tokens_left - tokens_to_leave : limits_.context;
    if (!TryAdmit(candidate, most_tokens)) return;
    AddRun(draft, running_.find(id));
  }
}

// The longest prefix that both pools have. Its pages are not held yet.
Scheduler::Residence Scheduler::FindCached(const Sequence& sequence) const {
  Residence residence;
  std::vector<PrefixId> prefixes = {kEmptyPrefix};
  // The token before the next draw is always computed, for its logits.
  while (Size(prefixes) * kPageTokens < sequence.next_draw) {
    const auto hit =
        pool_.Find(prefixes.back(), TokensOfPage(sequence.tokens, Size(residence.pages)));
    if (!hit) break;
    residence.pages.push_back(hit->page);
    prefixes.push_back(hit->prefix);
  }
  residence.window =
      windows_.Find(std::span(prefixes).first(residence.pages.size()), sequence.tokens);
  residence.pages_published = residence.window.end();
  residence.pages.resize(residence.pages_published);
  residence.prefix = prefixes[residence.pages_published];
  residence.scheduled = residence.pages_published * kPageTokens;
  return residence;
}

bool Scheduler::HasRoom(const Residence& cached, int num_pages) const {
  auto pages = num_pages - std::ranges::count_if(
                               cached.pages, [this](PageId page) { return pool_.IsHeld(page); });
  int window_pages = windows_.Unheld(cached.window) + windows_.Shortfall(cached.window, num_pages);
  for (const auto& [id, sequence] : running_) {
    // A spare page for each sequence that will grow, or the newcomer would be preempted at once.
    const Residence& residence = sequence.residence;
    const int spare = Size(residence.pages) * kPageTokens < sequence.end - 1 ? 1 : 0;
    pages += spare;
    window_pages += windows_.Shortfall(residence.window, Size(residence.pages) + spare);
  }
  return !free_slots_.empty() && pages <= pool_.available() &&
         window_pages <= window_pool().available();
}

// A sequence gets full pages for all its known tokens at once, and windowed ones as it goes.
bool Scheduler::TryAdmit(Sequences::iterator candidate, int most_tokens) {
  Sequence& sequence = candidate->second;
  Residence residence = FindCached(sequence);
  if (Size(sequence.tokens) - residence.scheduled > most_tokens) return false;

  const int num_pages = CeilDiv(Size(sequence.tokens), kPageTokens);
  while (!HasRoom(residence, num_pages)) {
    const auto paused = FindPaused();
    if (paused == running_.end()) return false;
    Preempt(paused);
  }

  for (const PageId page : residence.pages) pool_.Hold(page);
  windows_.Hold(residence.window);
  while (Size(residence.pages) < num_pages) residence.pages.push_back(pool_.Take());
  residence.slot = free_slots_.back();
  free_slots_.pop_back();
  if (sequence.cached_tokens < 0) sequence.cached_tokens = residence.scheduled;
  sequence.residence = std::move(residence);
  running_.insert(waiting_.extract(candidate));
  return true;
}

// Makes sure of a page for the sequence's next token.
bool Scheduler::TryGrow(Sequences::iterator entry) {
  Residence& residence = entry->second.residence;
  const int end = residence.scheduled + 1;
  const bool needs_page = Size(residence.pages) * kPageTokens < end;
  while ((needs_page && pool_.available() == 0) || windows_.Extend(residence.window, end) < end) {
    const bool pages_are_coming = std::ranges::any_of(running_, [](const auto& other) {
      const Sequence& sequence = other.second;
      return sequence.residence.steps_in_flight > 0 && (sequence.removed || sequence.paused);
    });
    if (pages_are_coming) return false;
    auto victim = FindPaused();
    if (victim == running_.end()) --victim;
    if (victim == entry || victim->second.residence.steps_in_flight > 0) return false;
    Preempt(victim);
  }
  if (needs_page) residence.pages.push_back(pool_.Take());
  return true;
}

Scheduler::Sequences::iterator Scheduler::FindPaused() {
  return std::ranges::find_if(running_, [](const auto& entry) {
    return entry.second.paused && entry.second.residence.steps_in_flight == 0;
  });
}

void Scheduler::Preempt(Sequences::iterator entry) {
  Vacate(entry->second);
  waiting_.insert(running_.extract(entry));
  ++preemptions_;
}

// Adds as much of the sequence as its pages and the draft have room for.
void Scheduler::AddRun(Draft& draft, Sequences::iterator entry) {
  Sequence& sequence = entry->second;
  Residence& residence = sequence.residence;
  const int begin = residence.scheduled;
  // The token at position p is followed by the draw for position p + 1.
  const int end = windows_.Extend(
      residence.window,
      std::min({begin + std::min(ComputableTokens(sequence), draft.tokens_left),
                sequence.next_draw - 1 + draft.draws_left, Size(residence.pages) * kPageTokens}));
  if (end <= begin) return;

  const int known = Size(sequence.tokens);
  const auto tokens = sequence.tokens.begin();
  ScheduledRun& run = draft.runs.emplace_back();
  run.id = entry->first;
  run.slot = residence.slot;
  run.first_position = begin;
  run.tokens.assign(tokens + begin, tokens + std::min(end, known));
  run.tokens.resize(end - begin, kLastDrawn);
  run.first_page = std::exchange(residence.pages_sent, Size(residence.pages));
  run.pages.assign(residence.pages.begin() + run.first_page, residence.pages.end());
  const WindowTable& window = residence.window;
  run.first_window_page =
      std::max(window.first, std::exchange(residence.window_pages_sent, window.end()));
  run.window_pages.assign(window.pages.begin() + (run.first_window_page - window.first),
                          window.pages.end());
  run.draws = std::max(0, end + 1 - sequence.next_draw);
  if (run.draws > 0) {
    run.given.assign(tokens + std::min(sequence.next_draw, known),
                     tokens + std::min(end + 1, known));
    run.first_draw_in_slot = !std::exchange(residence.has_drawn, true);
  }

  sequence.next_draw += run.draws;
  residence.scheduled = end;
  ++residence.steps_in_flight;
  residence.last_step = steps_;
  draft.tokens_left -= end - begin;
  draft.draws_left -= run.draws;
  PublishFullPages(sequence);
}

// A page may be shared as soon as its tokens are scheduled: workers run steps in order, and within
// a step each layer writes all keys and values before it attends.
void Scheduler::PublishFullPages(Sequence& sequence) {
  Residence& residence = sequence.residence;
  const int full_pages = std::min(residence.scheduled, Size(sequence.tokens)) / kPageTokens;
  for (int& index = residence.pages_published; index < full_pages; ++index) {
    const PageTokens tokens = TokensOfPage(sequence.tokens, index);
    windows_.Publish(residence.window, index, residence.prefix, tokens);
    residence.prefix = pool_.Publish(residence.pages[index], residence.prefix, tokens);
  }
}

void Scheduler::Vacate(Sequence& sequence) {
  const Residence residence = std::exchange(sequence.residence, {});
  // Last first, so that a prefix is evicted from its end.
  for (auto page = residence.pages.rbegin(); page != residence.pages.rend(); ++page) {
    pool_.Release(*page);
  }
  windows_.Release(residence.window);
  free_slots_.push_back(residence.slot);
}

}  // namespace plimsoll
