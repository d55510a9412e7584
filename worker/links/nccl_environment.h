#ifndef PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_
#define PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_

#include <string>

namespace plimsoll {

// Sets the NCCL_* variables that the user has not. NCCL reads them once in a process, at first use,
// so a later call with other arguments restarts the process.
void SetNcclEnvironment(const std::string& own_address, bool shares_device);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_NCCL_ENVIRONMENT_H_
