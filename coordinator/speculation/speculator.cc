#include "coordinator/speculation/speculator.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace plimsoll {
namespace {

// A run of drafts alone gains a stage's time if it counts, and holds up the correction for as long
// if it does not.
constexpr double kLeastChanceBehind = 0.5;
constexpr int kMostStagesAhead = 4;
// With recurrent state, a run that would repeat more tokens than this has no drafts, so that those
// are not taken back yet again.
constexpr int kMostRepeatedTokens = 16;
// A drafter on the workers takes time even for guesses that are not checked. It is asked only for
// this gain. Once it has stopped paying, it is asked for one token so often, to see if it is
// better.
constexpr double kLeastDrafterGain = 1.05;
constexpr int kTokensBetweenTrials = 32;
constexpr double kHopedAcceptance = 0.9;

double ExpectedTokens(const Draft& draft) {
  return std::reduce(draft.chances.begin(), draft.chances.end());
}

// At most `most` tokens of the draft from `first` on. Empty unless it starts with `sent`.
Draft RestOf(const Draft& draft, std::span<const int32_t> sent, int first, int most) {
  const int end = std::min(first + most, static_cast<int>(draft.tokens.size()));
  if (end <= first || !std::equal(sent.begin(), sent.end(), draft.tokens.begin())) return {};
  return {{draft.tokens.begin() + first, draft.tokens.begin() + end},
          {draft.chances.begin() + first, draft.chances.begin() + end}};
}

}  // namespace

void Speculator::Restart(SpeculationPlan plan, const Limits& limits, int stages) {
  plan_ = std::move(plan);
  limits_ = limits;
  stages_ = stages;
}

void Speculator::Add(SequenceId id, std::span<const int32_t> prediction, int prompt_tokens) {
  sequences_.try_emplace(id, prediction, prompt_tokens);
}

void Speculator::Deliver(SequenceId id, int position, std::span<const int32_t> tokens,
                         std::span<const float> logprobs) {
  const auto found = sequences_.find(id);
  if (found != sequences_.end()) found->second.worker.Deliver(position, tokens, logprobs);
}

bool Speculator::Propose(Scheduler& scheduler, const MaskQueue& masks) {
  if (plan_.method == Speculation::kNone) return true;
  auto [openings, steps_in_flight] = scheduler.Look();
  // In a pipeline, drafts go behind a run in flight only if a stage would otherwise be idle.
  const auto is_sampling = [](const Opening& opening) { return opening.certain == 0; };
  const bool goes_behind = stages_ > 1 && std::ranges::all_of(openings, is_sampling);
  if (goes_behind && steps_in_flight >= stages_) return true;
  if (stages_ > 1 && !goes_behind) std::erase_if(openings, is_sampling);
  const int sequences = static_cast<int>(openings.size());
  if (sequences == 0 || sequences >= limits_.sampled_rows) return true;
  if (!plan_.fixed_length && !DraftsMayPay(plan_.costs, sequences)) return true;

  std::vector<Candidate> candidates;
  candidates.reserve(sequences);
  for (const Opening& opening : openings)
    candidates.push_back(CandidateOf(opening, masks, goes_behind));
  const std::vector<int> lengths = ChooseLengths(openings, candidates, goes_behind);
  if (stages_ == 1 && steps_in_flight > 0 && std::ranges::max(lengths) > 0) return false;
  for (int i = 0; i < sequences; ++i) {
    Proposal proposal{std::move(candidates[i].draft.tokens),
                      WantedDrafts(candidates[i], sequences)};
    proposal.draft.resize(lengths[i]);
    if (lengths[i] + proposal.wanted_drafts > 0)
      scheduler.Propose(candidates[i].id, std::move(proposal));
  }
  return true;
}

Speculator::Candidate Speculator::CandidateOf(const Opening& opening, const MaskQueue& masks,
                                              bool goes_behind) {
  Candidate candidate{.id = opening.id, .position = static_cast<int>(opening.tokens.size())};
  const auto found = sequences_.find(opening.id);
  int most = std::min(opening.room, plan_.fixed_length.value_or(kMaxDraftTokens));
  if (const std::optional<int> masked = masks.MostDrafts(opening.id))
    most = goes_behind ? 0 : std::min(most, *masked);
  if (found == sequences_.end() || most <= 0) return candidate;
  Drafters& drafters = *(candidate.drafters = &found->second);
  if (opening.certain > kMostRepeatedTokens) most = 0;

  // A single stage is sampling the first guessed token, which its next run will know.
  const int first =
      stages_ == 1 && opening.certain == 0 ? 1 : static_cast<int>(opening.unconfirmed.size());
  const int reach = 1 + kMaxDraftTokens * std::min(stages_, kMostStagesAhead);
  const auto draft_of = [&](ScoredDrafter& drafter) {
    return RestOf(drafter.Continue(opening.tokens, reach), opening.unconfirmed, first, most);
  };
  if (plan_.uses_ngrams) candidate.draft = draft_of(drafters.scored_ngrams);
  if (!limits_.has_drafter) return candidate;
  candidate.is_copying = ExpectedTokens(candidate.draft) >= kMaxDrafterTokens;
  Draft learned = draft_of(drafters.scored_worker);
  if (ExpectedTokens(learned) > ExpectedTokens(candidate.draft))
    candidate.draft = std::move(learned);
  return candidate;
}

std::vector<int> Speculator::ChooseLengths(std::span<const Opening> openings,
                                           std::span<const Candidate> candidates,
                                           bool goes_behind) const {
  std::vector<int> lengths(candidates.size());
  std::vector<DraftBid> bids;
  std::vector<size_t> bidders;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const std::vector<double>& chances = candidates[i].draft.chances;
    if (plan_.fixed_length) {
      lengths[i] = static_cast<int>(chances.size());
    } else if (!goes_behind) {
      bids.push_back({std::max(1, openings[i].certain), chances});
      bidders.push_back(i);
    } else if (!chances.empty() && chances.front() >= kLeastChanceBehind) {
      // The run is as long as it would be if its first token were known.
      lengths[i] = 1;
      DraftBid& bid = bids.emplace_back(DraftBid{1, {chances.begin() + 1, chances.end()}});
      for (double& chance : bid.chances) chance /= chances.front();
      bidders.push_back(i);
    }
  }
  if (bids.empty()) return lengths;
  const std::vector<int> chosen =
      ChooseDraftLengths(plan_.costs, bids, limits_.sampled_rows - static_cast<int>(bids.size()));
  for (size_t i = 0; i < chosen.size(); ++i) lengths[bidders[i]] += chosen[i];
  return lengths;
}

int Speculator::WantedDrafts(const Candidate& candidate, int sequences) const {
  if (!limits_.has_drafter || candidate.drafters == nullptr) return 0;
  const int longest = std::min(kMaxDrafterTokens, limits_.sampled_rows / sequences - 1);
  if (plan_.fixed_length) return std::min(longest, *plan_.fixed_length);
  if (candidate.is_copying) return 0;
  const double least_rate =
      kLeastDrafterGain * plan_.costs.PaceOf(0, sequences, 0).tokens_per_second;
  const auto length_at = [&](double acceptance) {
    const DraftCosts::Pace pace = plan_.costs.BestPace(longest, sequences, acceptance);
    return pace.tokens_per_second >= least_rate ? pace.length : 0;
  };
  if (const int length = length_at(candidate.drafters->scored_worker.acceptance()); length > 0)
    return length;
  const bool is_due =
      candidate.position >= candidate.drafters->worker.position() + kTokensBetweenTrials;
  return is_due && length_at(kHopedAcceptance) > 0 ? 1 : 0;
}

}  // namespace plimsoll
