#ifndef PLIMSOLL_COORDINATOR_GENERATION_JOB_OWNER_H_
#define PLIMSOLL_COORDINATOR_GENERATION_JOB_OWNER_H_

#include <string_view>

#include "coordinator/scheduling/dispatcher.h"
#include "coordinator/users/account.h"

namespace plimsoll {

// Gives the job its key's part of the prefix cache and of the scheduler. `account` may be null.
inline void SetOwner(const Account* account, std::string_view clients_salt, Job& job) {
  job.caching.root = RootPrefix(CacheSaltOf(account, clients_salt));
  if (account != nullptr) job.tenancy = {account->name(), account->policy().share};
}

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_JOB_OWNER_H_
