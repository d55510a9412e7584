#ifndef PLIMSOLL_WORKER_COMPUTE_MASK_INBOX_H_
#define PLIMSOLL_WORKER_COMPUTE_MASK_INBOX_H_

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace plimsoll {

// Takes one epoch's masks from the thread that reads the coordinator's stream to the one that runs
// steps. They cannot wait in line with the other messages, because a step needs them to finish.
class MaskInbox {
 public:
  // As in Masks, in worker.proto.
  using StepMasks = std::vector<std::string>;

  explicit MaskInbox(std::stop_token epoch_ended) : epoch_ended_(std::move(epoch_ended)) {}

  void Deliver(int64_t step, StepMasks masks);
  // Fails if the epoch ends first, or if the masks of another step come.
  absl::StatusOr<StepMasks> Await(int64_t step);

 private:
  const std::stop_token epoch_ended_;
  std::mutex mutex_;
  std::condition_variable_any delivered_;
  std::deque<std::pair<int64_t, StepMasks>> waiting_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_MASK_INBOX_H_
