// How to reach a coordinator.
#ifndef PLIMSOLL_CLIENT_CLIENT_OPTIONS_H_
#define PLIMSOLL_CLIENT_CLIENT_OPTIONS_H_

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace plimsoll {

// Files are in PEM form.
struct TlsOptions {
  std::string ca_file;  // What to trust. Empty: the system's CAs.
  std::string
      server_name;        // That the coordinator's certificate must have. Empty: the host dialled.
  std::string cert_file;  // A certificate to show, as a worker may have to. Clients need none.
  std::string key_file;
};

struct ClientOptions {
  std::string address = "127.0.0.1:7470";  // HOST:PORT of the coordinator's gRPC listener.
  std::string api_key;
  absl::Duration timeout = absl::Seconds(60);    // For each call that does not stream.
  std::optional<TlsOptions> tls = std::nullopt;  // Absent: plain text.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLIENT_CLIENT_OPTIONS_H_
