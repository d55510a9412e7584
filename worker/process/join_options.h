#ifndef PLIMSOLL_WORKER_PROCESS_JOIN_OPTIONS_H_
#define PLIMSOLL_WORKER_PROCESS_JOIN_OPTIONS_H_

#include <optional>
#include <string>

#include "base/address.h"
#include "client/client_options.h"

namespace plimsoll {

struct JoinOptions {
  Address coordinator;
  std::string join_token;
  std::string advertise;  // Empty: this host's address on the route to the coordinator.
  std::optional<TlsOptions> tls;
  std::string cache_dir;  // For weights fetched from the coordinator.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_JOIN_OPTIONS_H_
