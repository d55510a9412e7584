#ifndef PLIMSOLL_COORDINATOR_GENERATION_GUIDE_BUILDER_H_
#define PLIMSOLL_COORDINATOR_GENERATION_GUIDE_BUILDER_H_

#include "absl/status/status.h"
#include "coordinator/generation/grammar_cache.h"
#include "coordinator/generation/job_builder.h"

namespace plimsoll {

// Gives the job a guide for each choice, if the request limits its tokens in any way, and fits the
// reply's format to that. The guides hold claims on `budget`. They must not outlive it.
absl::Status AddGuides(const Request& request, const TextModel& text, int vocab,
                       GrammarCache& grammars, MemoryBudget& budget, PreparedJob& prepared);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_GUIDE_BUILDER_H_
