// The flags that say where a coordinator listens, how it is reached, and who may connect.
//
// Secrets are never arguments, which other users of the host can see. Each is in the file that its
// flag names, or in PLIMSOLL_API_KEY or PLIMSOLL_JOIN_TOKEN, or is empty.
#ifndef PLIMSOLL_CLI_FLAGS_ACCESS_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_ACCESS_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/address.h"
#include "cli/flags/command.h"
#include "cli/flags/keys_file.h"
#include "client/client_options.h"
#include "coordinator/net/http/web_guard.h"
#include "coordinator/net/server_tls.h"
#include "coordinator/request/memory_budget.h"
#include "worker/process/join_options.h"

namespace plimsoll {

struct Access {
  Address listen;
  std::optional<Address> http;
  std::string join_token;
  std::string api_key;
  std::optional<ServerTls> tls;
  WebGuard web_guard;
  int64_t request_memory = kDefaultRequestMemory;
  bool is_insecure = false;
  bool is_private = false;  // No worker can join from outside.
  std::string keys_file;
  ApiKeys keys;  // That file's, and `api_key`.

  KeySources key_sources() const { return {keys_file, api_key, join_token}; }
};

FlagSpec RequestMemoryFlag();
// `ram_bytes` is what the coordinator's host has free, or 0 if that is unknown.
absl::StatusOr<int64_t> ReadRequestMemory(const Flags& flags, int64_t ram_bytes);

// For a coordinator.
std::vector<FlagSpec> ListenFlags();
absl::StatusOr<Access> ReadAccess(const Flags& flags);

// For a worker.
std::vector<FlagSpec> JoinFlags();
absl::StatusOr<JoinOptions> ReadJoinOptions(const Flags& flags);
// For the workers that a coordinator starts.
JoinOptions ReadLocalJoinOptions(const Flags& flags, const Address& coordinator,
                                 const std::string& token);
// The flags from which ReadJoinOptions reads `options` back, but for the token.
std::vector<std::string> JoinArguments(const JoinOptions& options);

// For a client. `purpose` is the help of --coordinator.
std::vector<FlagSpec> ClientFlags(
    const std::string& purpose = "The coordinator's gRPC address (127.0.0.1:7470)");
absl::StatusOr<ClientOptions> ReadClientOptions(const Flags& flags);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_ACCESS_FLAGS_H_
