#ifndef PLIMSOLL_COORDINATOR_USERS_METERED_GENERATION_H_
#define PLIMSOLL_COORDINATOR_USERS_METERED_GENERATION_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/request/engine.h"
#include "coordinator/users/account.h"

namespace plimsoll {

// What `begin` starts, if the account's limits allow another request. Its prompt is charged at the
// first Next, and its answer as that is read. So a request that is refused after some of its
// prompts were queued costs nothing. With no account, it is just what `begin` returns.
absl::StatusOr<std::unique_ptr<Generation>> BeginMetered(
    const std::shared_ptr<Account>& account, const std::string& request_id,
    const std::function<absl::StatusOr<std::unique_ptr<Generation>>()>& begin);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_USERS_METERED_GENERATION_H_
