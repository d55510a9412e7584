// Decides what is guessed in each step, and proposes that to the scheduler. It has no clock, so one
// request alone on one stage always gets the same steps. docs/speculation.md has the rules.
#ifndef PLIMSOLL_COORDINATOR_SPECULATION_SPECULATOR_H_
#define PLIMSOLL_COORDINATOR_SPECULATION_SPECULATOR_H_

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/scheduling/mask_queue.h"
#include "coordinator/scheduling/scheduler.h"
#include "coordinator/speculation/draft_lengths.h"
#include "coordinator/speculation/ngram_drafter.h"
#include "coordinator/speculation/scored_drafter.h"
#include "coordinator/speculation/worker_drafter.h"
#include "planner/plan.h"

namespace plimsoll {

class Speculator {
 public:
  // Guesses nothing until then.
  void Restart(SpeculationPlan plan, const Limits& limits, int stages);

  // `prediction` must last until Remove. Nothing is guessed for a sequence that was not added.
  void Add(SequenceId id, std::span<const int32_t> prediction, int prompt_tokens);
  void Remove(SequenceId id) { sequences_.erase(id); }
  // See WorkerDrafter::Deliver.
  void Deliver(SequenceId id, int position, std::span<const int32_t> tokens,
               std::span<const float> logprobs);

  // Call before each Scheduler::Schedule. False if that should wait for the step in flight, because
  // drafts after its tokens will pay better than running ahead.
  bool Propose(Scheduler& scheduler, const MaskQueue& masks);

 private:
  struct Drafters {
    Drafters(std::span<const int32_t> prediction, int prompt_tokens)
        : ngrams(prediction, prompt_tokens) {}
    Drafters(const Drafters&) = delete;

    NgramDrafter ngrams;
    WorkerDrafter worker;
    ScoredDrafter scored_ngrams{ngrams};
    ScoredDrafter scored_worker{worker};
  };
  // A sequence of the next step.
  struct Candidate {
    SequenceId id = 0;
    int position = 0;
    Drafters* drafters = nullptr;  // Null if it can take no drafts.
    Draft draft;                   // What its run could check.
    bool is_copying = false;       // The draft is a run of n-grams that no drafter would beat.
  };

  Candidate CandidateOf(const Opening& opening, const MaskQueue& masks, bool goes_behind);
  std::vector<int> ChooseLengths(std::span<const Opening> openings,
                                 std::span<const Candidate> candidates, bool goes_behind) const;
  int WantedDrafts(const Candidate& candidate, int sequences) const;

  SpeculationPlan plan_;
  Limits limits_;
  int stages_ = 0;
  std::map<SequenceId, Drafters> sequences_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SPECULATION_SPECULATOR_H_
