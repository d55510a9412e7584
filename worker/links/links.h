// A worker's connections to its peers. Activations travel on these, never through the coordinator.
#ifndef PLIMSOLL_WORKER_LINKS_LINKS_H_
#define PLIMSOLL_WORKER_LINKS_LINKS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/communicator.h"
#include "worker/links/rendezvous.h"

namespace plimsoll {
namespace v1 {
class Connect;
}  // namespace v1

// Their errors are Aborted, which tells the coordinator that the fault may be a peer's.
struct Links {
  std::unique_ptr<Communicator> group;     // The ranks of the stage; null in a stage of one.
  std::unique_ptr<Communicator> previous;  // Rank 0 only. The earlier stage is rank 0 of an edge.
  std::unique_ptr<Communicator> next;
  // Whether an edge joins two GPUs.
  bool previous_is_on_device = false;
  bool next_is_on_device = false;
};

// Blocks until the peers have done the same. Device links come back warm: every transfer that a
// step makes has run once with its values checked, so NCCL has taken the memory that it will take.
absl::StatusOr<Links> ConnectLinks(const v1::Connect& request, Backend& backend,
                                   Rendezvous& rendezvous);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_LINKS_H_
