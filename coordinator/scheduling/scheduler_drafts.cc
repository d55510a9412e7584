// Where drafts can go, and what becomes of them.
//
// A draft stands at the position of a token that is still to be sampled. When that sample comes
// back, the draft is confirmed if the two are equal. Otherwise it is taken back with all that
// follow it, and the runs that are still in flight for those are void: workers compute them, and
// their samples are ignored. So a sequence only ever gains tokens that were sampled after its own.
#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "coordinator/scheduling/scheduler.h"

namespace plimsoll {

// One step for each stage, and one more so that none waits for the coordinator. But a single stage
// cannot run ahead of drafts, and a step without their sequences would halve the batch.
bool Scheduler::CanSchedule() const {
  if (stages_ == 0 || Size(in_flight_) > stages_) return false;
  return stages_ > 1 || in_flight_.empty() ||
         std::ranges::none_of(in_flight_.back(), &InFlightRun::speculates);
}

int Scheduler::CertainEnd(const Sequence& sequence) {
  return sequence.allocation.scheduled - Size(sequence.allocation.unconfirmed);
}

// Tokens that were taken back with a wrong draft are no prompt, and do not wait like one.
bool Scheduler::IsDecoding(const Sequence& sequence) const {
  const int computable = ComputableTokens(sequence);
  return computable == 1 ||
         (computable > 1 && sequence.allocation.scheduled < sequence.allocation.repeated_end);
}

// Whether all its tokens and drafts are scheduled, and the one after them is being sampled.
bool Scheduler::IsSamplingItsLast(const Sequence& sequence) {
  return !sequence.paused && !sequence.removed && !sequence.allocation.yields &&
         CertainEnd(sequence) == Size(sequence.tokens);
}

Outlook Scheduler::Look() const {
  Outlook outlook{.steps_in_flight = Size(in_flight_)};
  if (!CanSchedule()) return outlook;
  for (const auto& [id, sequence] : running_) {
    const Allocation& allocation = sequence.allocation;
    const bool is_sampling = IsSamplingItsLast(sequence);
    if (!is_sampling && !IsDecoding(sequence)) {
      if (ComputableTokens(sequence) > 1) return {};
      continue;
    }
    if (Size(outlook.openings) == limits_.sampled_rows && stages_ == 1)
      return {};  // No row is left.
    const int known = Size(sequence.tokens);
    Opening& opening =
        outlook.openings.emplace_back(Opening{id, sequence.tokens, allocation.unconfirmed,
                                              is_sampling ? 0 : known - allocation.scheduled});
    if (sequence.next_sample >= known && pools_.AllowsDrafts(allocation.slot)) {
      opening.room = sequence.end - 1 - known - Size(allocation.unconfirmed);
    }
  }
  return outlook;
}

// As much of the sequence's proposal as can follow the certain tokens in `span`.
Proposal Scheduler::TakeProposal(Sequences::iterator entry, const RunSpan& span) {
  auto found = proposals_.extract(entry->first);
  if (!found) return {};
  Proposal& proposal = found.mapped();
  Sequence& sequence = entry->second;
  const int known = Size(sequence.tokens);
  const bool has_opening =
      IsSamplingItsLast(sequence)
          ? stages_ > 1
          : IsDecoding(sequence) && span.end == known && sequence.next_sample == known;
  const int room = sequence.end - 1 - span.end;
  proposal.draft.resize(has_opening ? std::min(Size(proposal.draft), room) : 0);
  // Only free pages are taken for a guess. After a wrong one they stay, for the tokens to come.
  const int pages = CeilDiv(
      span.end + std::min(Size(proposal.draft) + proposal.wanted_drafts, room), kPageTokens);
  if (pools_.TryGrow(sequence.allocation.slot, pages)) {
    sequence.allocation.pages = std::max(sequence.allocation.pages, pages);
  }
  return std::move(proposal);
}

// Runs of drafts alone, behind their sequences' runs in flight.
void Scheduler::FollowDrafts(StepBuilder& step) {
  while (stages_ > 1 && !proposals_.empty()) {
    const SequenceId id = proposals_.begin()->first;
    const auto entry = running_.find(id);
    if (entry != running_.end() && IsSamplingItsLast(entry->second) &&
        entry->second.allocation.last_step <= steps_) {
      AddRun(step, entry);
    }
    proposals_.erase(id);
  }
}

// The sequence has just gained the outcome's token.
void Scheduler::CheckDrafts(Sequence& sequence, Outcome& outcome) {
  Allocation& allocation = sequence.allocation;
  std::vector<int32_t>& unconfirmed = allocation.unconfirmed;
  if (unconfirmed.empty()) return;
  outcome.was_drafted = unconfirmed.front() == sequence.tokens.back();
  if (outcome.was_drafted) {
    unconfirmed.erase(unconfirmed.begin());
    return;
  }
  outcome.rejected_drafts = Size(std::exchange(unconfirmed, {}));
  allocation.scheduled = pools_.Truncate(allocation.slot, outcome.position);
  allocation.repeated_end = outcome.position;
  allocation.void_runs = allocation.steps_in_flight;
  sequence.next_sample = outcome.position + 1;
}

}  // namespace plimsoll
