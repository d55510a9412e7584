#ifndef PLIMSOLL_WORKER_SESSION_MESSAGE_CHECKER_H_
#define PLIMSOLL_WORKER_SESSION_MESSAGE_CHECKER_H_

#include "absl/status/status.h"

namespace plimsoll {
namespace v1 {
class CoordinatorMessage;
}  // namespace v1

// Checks those numbers in one epoch's messages that can be judged without the model. ValidateShard
// and StepInputs check the rest.
class MessageChecker {
 public:
  absl::Status Check(const v1::CoordinatorMessage& message);

 private:
  // As connected. A sum's scratch is sized by the shard, so the two must agree.
  int group_size_ = 1;
  int group_rank_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_SESSION_MESSAGE_CHECKER_H_
