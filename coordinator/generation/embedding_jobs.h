// From the inputs of an EmbedRequest to jobs, and from what those read out to its answers.
#ifndef PLIMSOLL_COORDINATOR_GENERATION_EMBEDDING_JOBS_H_
#define PLIMSOLL_COORDINATOR_GENERATION_EMBEDDING_JOBS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request/memory_budget.h"
#include "coordinator/request/request.h"
#include "coordinator/scheduling/dispatcher.h"
#include "model/spec.h"
#include "text/text_model.h"

namespace plimsoll {

struct EmbeddingJobs {
  // What `readout` comes to: a vector of length 1, or one score from 0 to 1.
  absl::StatusOr<std::vector<float>> ValuesOf(std::vector<float> readout) const;

  std::vector<Job> jobs;  // One for each input.
  Claim claim;            // For their tokens.
  bool is_score = false;
  int readout_size = 0;
  int dimensions = 0;
};

// Checks and tokenises every input, so that all are taken or none is. `context` is as served.
absl::StatusOr<EmbeddingJobs> BuildEmbeddingJobs(const EmbedRequest& request,
                                                 const ModelSpec& model, const TextModel& text,
                                                 int context, MemoryBudget& budget);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_EMBEDDING_JOBS_H_
