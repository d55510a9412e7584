// Who holds the slots and the pools' entries. Requests share them by four rules:
//
//   1. The head of the line is the request with the fewest running sequences, and among those the
//      earliest. If there is no room, it preempts a request that has at least two more than it.
//   2. A much lighter sequence may pass the head, until the head has been passed by its own weight.
//      After that only a small one may, and only while the head could not start anyway.
//   3. A small sequence that finds no room preempts a long one. That one keeps its place in line
//      and, as a rule, its pages in the prefix cache; it then runs for as long as it was kept out.
//   4. When a growing sequence finds no page, the request with the most sequences gives one up, or
//      else the latest. So the earliest always advances.
//
// Where requests are of different API keys, the rules in tenants.h come before these.
#include <algorithm>
#include <tuple>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/scheduling/scheduler.h"

namespace plimsoll {
namespace {

// Most requests set no limit, and stop long before the context is full.
constexpr int kTypicalAnswerTokens = 1024;
// A sequence that ends by this length, prompt included, is soon out of the way.
constexpr int kSmallTokens = 256;
constexpr int kMostPassingTokens = 2048;
// Each admission looks at the whole queue, under the coordinator's lock, so a very long one admits
// only a few at a time.
constexpr int kMostLooksAtOnce = 32768;

}  // namespace

int Scheduler::Weight(const Sequence& sequence) {
  return std::min(sequence.end, Size(sequence.tokens) + kTypicalAnswerTokens);
}

bool Scheduler::IsSmall(const Sequence& sequence) const {
  return sequence.end <= std::min(kSmallTokens, limits_.context / kMuchLighter);
}

// `longest_prompt` counts the tokens that are not cached.
void Scheduler::AdmitNewcomers(StepBuilder& step, int longest_prompt) {
  // Where decodes spare no sample, a newcomer must still be able to claim a slot.
  const bool needs_sample = !free_slots_.empty() && limits_.sampled_rows > 1;
  int looks = 0;
  // The room that a yielding sequence is about to free has been claimed already.
  while (step.tokens_left > 0 && (step.samples_left > 0 || !needs_sample) && !HasYielders()) {
    if (std::exchange(looks, looks + waiting()) >= kMostLooksAtOnce) return;
    const auto [head, passer] = FindLine();
    if (head == waiting_.end()) return;
    if (passer != waiting_.end() && MayPass(passer->second, head->second, longest_prompt)) {
      const SequenceId id = passer->first;
      const int weight = Weight(passer->second);
      if (TryAdmit(passer, longest_prompt)) {
        head->second.passed_by = std::min(head->second.passed_by + weight, kMostPassingTokens);
        AddRun(step, running_.find(id));
        continue;
      }
      if (HasYielders()) return;
    }
    // A pool may have cut the first choice's run short. The others wait, to share its whole prompt.
    if (std::ranges::count(step.unfinished, head->second.share.get()) > 0) return;
    const SequenceId id = head->first;
    if (!TryAdmit(head, longest_prompt)) return;
    AddRun(step, running_.find(id));
  }
}

Scheduler::Line Scheduler::FindLine() {
  Line line{waiting_.end(), waiting_.end()};
  const auto place = [](Sequences::iterator entry) {
    const Share& share = *entry->second.share;
    return std::tuple(share.tenant->served, share.running, share.turn);
  };
  for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
    const Sequence& sequence = entry->second;
    if (sequence.paused || sequence.outgrown) continue;
    if (line.head == waiting_.end() || place(entry) < place(line.head)) line.head = entry;
    if (sequence.share->running == 0 &&
        (line.passer == waiting_.end() || Weight(sequence) < Weight(line.passer->second))) {
      line.passer = entry;
    }
  }
  if (line.passer != waiting_.end() &&
      kMuchLighter * Weight(line.passer->second) > Weight(line.head->second)) {
    line.passer = waiting_.end();
  }
  return line;
}

bool Scheduler::MayPass(const Sequence& passer, const Sequence& head, int longest_prompt) const {
  if (head.passed_by < std::min(Weight(head), kMostPassingTokens)) return true;
  if (!IsSmall(passer)) return false;
  const Newcomer newcomer = NewcomerOf(head);
  return Size(head.tokens) - newcomer.cached_pages * kPageTokens > longest_prompt ||
         !HasRoom(newcomer, /*without_small=*/true);
}

Newcomer Scheduler::NewcomerOf(const Sequence& sequence) const {
  Newcomer newcomer{.tokens = sequence.tokens,
                    .prompt_tokens = sequence.prompt_tokens,
                    .follows_tool = sequence.caching.follows_tool,
                    .prefixes = {sequence.caching.root}};
  // The token before the next sample is always computed, for its logits.
  pools_.Match(newcomer, (sequence.next_sample - 1) / kPageTokens);
  // A sequence gets room for all its known tokens at once. A small one gets all that it will need,
  // or it could be stuck behind a long prompt for want of a page.
  newcomer.pages = CeilDiv(IsSmall(sequence) ? sequence.end : Size(sequence.tokens), kPageTokens);
  return newcomer;
}

// With `without_small`, as if the small sequences had finished.
bool Scheduler::HasRoom(const Newcomer& newcomer, bool without_small) const {
  int free_slots = Size(free_slots_);
  std::vector<StatePools::Claim> claims;
  for (const auto& [id, sequence] : running_) {
    const Allocation& allocation = sequence.allocation;
    if (without_small && IsSmall(sequence)) {
      ++free_slots;
      claims.push_back({allocation.slot});
      continue;
    }
    // A spare page for each sequence that will grow, or the newcomer would be preempted at once.
    const int spare = allocation.pages * kPageTokens < sequence.end - 1 ? 1 : 0;
    claims.push_back({allocation.slot, allocation.pages + spare});
  }
  return free_slots > 0 && pools_.HasRoom(newcomer, claims);
}

bool Scheduler::TryAdmit(Sequences::iterator candidate, int longest_prompt) {
  Sequence& sequence = candidate->second;
  const Newcomer newcomer = NewcomerOf(sequence);
  Allocation allocation{.pages = newcomer.pages,
                        .scheduled = newcomer.cached_pages * kPageTokens,
                        .pages_published = newcomer.cached_pages,
                        .prefix = newcomer.prefixes[newcomer.cached_pages]};
  if (Size(sequence.tokens) - allocation.scheduled > longest_prompt) return false;
  while (!HasRoom(newcomer)) {
    if (!TryMakeRoomFor(sequence)) return false;
  }

  allocation.slot = free_slots_.back();
  free_slots_.pop_back();
  pools_.Admit(allocation.slot, newcomer);
  if (sequence.cached_tokens < 0) sequence.cached_tokens = allocation.scheduled;
  if (const std::optional<int64_t> since = std::exchange(sequence.debt.since_step, std::nullopt)) {
    sequence.debt.steps = static_cast<int>(std::clamp<int64_t>(steps_ - *since, 1, kSmallTokens));
  }
  sequence.passed_by = 0;
  sequence.allocation = std::move(allocation);
  sequence.share->Count(1, -1);
  running_.insert(waiting_.extract(candidate));
  return true;
}

// Of the running sequences that are eligible, the one that has least claim to its pages.
template <typename Predicate>
Scheduler::Sequences::iterator Scheduler::FindWeakest(Predicate is_eligible) {
  const auto weakness = [this](Sequences::iterator entry) {
    const Sequence& sequence = entry->second;
    return std::tuple(sequence.share->tenant->Holding(), sequence.share->running,
                      !IsSmall(sequence), sequence.share->turn, entry->first);
  };
  auto weakest = running_.end();
  for (auto entry = running_.begin(); entry != running_.end(); ++entry) {
    if (entry->second.removed || !is_eligible(entry->second)) continue;
    if (weakest == running_.end() || weakness(entry) > weakness(weakest)) weakest = entry;
  }
  return weakest;
}

// True if a sequence has been preempted, which may not be enough.
bool Scheduler::TryMakeRoomFor(const Sequence& candidate) {
  const Tenant& tenant = *candidate.share->tenant;
  auto victim = FindPaused();
  if (victim == running_.end()) {
    victim = FindWeakest([&](const Sequence& other) {
      const Tenant& theirs = *other.share->tenant;
      return &theirs == &tenant ? other.share->running >= candidate.share->running + 2
                                : theirs.Holding(-1) >= tenant.Holding(1);
    });
  }
  if (victim == running_.end() && IsSmall(candidate) && candidate.share->running == 0) {
    // One that is about to finish is better waited for.
    victim = FindWeakest([&](const Sequence& other) {
      return other.share->tenant->Holding() >= tenant.Holding() && other.debt.steps == 0 &&
             Weight(other) >= kMuchLighter * candidate.end &&
             other.end - other.allocation.scheduled >= 2 * candidate.end;
    });
    if (victim != running_.end()) {
      victim->second.debt = {.since_step = steps_, .position = victim->second.allocation.scheduled};
    }
  }
  return victim != running_.end() && TryPreempt(victim);
}

// Makes sure of room for the sequence's next token.
bool Scheduler::TryGrow(Sequences::iterator entry) {
  Allocation& allocation = entry->second.allocation;
  const int pages = allocation.scheduled / kPageTokens + 1;
  while (!pools_.TryGrow(allocation.slot, pages)) {
    const bool pages_are_coming = std::ranges::any_of(running_, [](const auto& other) {
      const Sequence& sequence = other.second;
      return sequence.allocation.steps_in_flight > 0 &&
             (sequence.removed || sequence.paused || sequence.allocation.yields ||
              !sequence.allocation.unconfirmed.empty());
    });
    if (pages_are_coming) return false;
    auto victim = FindPaused();
    if (victim == running_.end()) victim = FindWeakest([](const Sequence&) { return true; });
    if (victim == entry || !TryPreempt(victim)) return false;
  }
  allocation.pages = std::max(allocation.pages, pages);
  return true;
}

bool Scheduler::HasYielders() const {
  return std::ranges::any_of(running_,
                             [](const auto& entry) { return entry.second.allocation.yields; });
}

Scheduler::Sequences::iterator Scheduler::FindPaused() {
  return std::ranges::find_if(running_, [](const auto& entry) {
    return entry.second.paused && entry.second.allocation.steps_in_flight == 0;
  });
}

// The sequence gives up its slot and pages, and is computed again later. False if it must first
// drain from the steps in flight; Complete then does the rest.
bool Scheduler::TryPreempt(Sequences::iterator entry) {
  Sequence& sequence = entry->second;
  sequence.allocation.yields = true;
  if (sequence.allocation.steps_in_flight > 0) return false;
  Vacate(sequence);
  sequence.share->Count(0, 1);
  waiting_.insert(running_.extract(entry));
  ++preemptions_;
  return true;
}

void Scheduler::Vacate(Sequence& sequence) {
  const Allocation allocation = std::exchange(sequence.allocation, {});
  pools_.Release(allocation.slot);
  free_slots_.push_back(allocation.slot);
  sequence.share->Count(-1, 0);
}

}  // namespace plimsoll
