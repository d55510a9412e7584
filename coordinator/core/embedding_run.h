#ifndef PLIMSOLL_COORDINATOR_CORE_EMBEDDING_RUN_H_
#define PLIMSOLL_COORDINATOR_CORE_EMBEDDING_RUN_H_

#include <functional>
#include <memory>

#include "coordinator/core/replica_handle.h"
#include "coordinator/generation/embedding_jobs.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

// Gives the jobs to the replica a few at a time, as earlier ones are read, since a request may have
// more inputs than the queue has places. Its Next does not wait. `replica` must outlive it.
absl::StatusOr<std::unique_ptr<Generation>> StartEmbedding(EmbeddingJobs jobs,
                                                           ReplicaHandle& replica,
                                                           std::function<void()> on_progress);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_CORE_EMBEDDING_RUN_H_
