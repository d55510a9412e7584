#ifndef PLIMSOLL_COORDINATOR_NET_SECRET_H_
#define PLIMSOLL_COORDINATOR_NET_SECRET_H_

#include <future>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/address.h"

namespace plimsoll {

// An API key or join token. An empty one admits everybody.
class Secret {
 public:
  Secret() = default;
  explicit Secret(std::string value) : value_(std::move(value)) {}

  bool empty() const { return value_.empty(); }
  // Whether an Authorization header's value is "Bearer <the secret>". Takes constant time.
  bool Admits(std::string_view authorization) const;

 private:
  std::string value_;
};

// What a worker must show: the join token, with a certificate if one is needed; or else the token
// that the coordinator gave to the workers that it started. With neither a join token nor
// certificates, it must be a process of the coordinator's own user, on this host.
struct WorkerGate {
  Secret join_token;
  bool needs_certificate = false;
  Secret local_token;             // Empty: it started none.
  bool admits_strangers = false;  // --insecure waives the last rule.
  // Where the coordinator listens. A call can arrive just before that is known.
  std::shared_future<std::vector<Address>> listeners;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_SECRET_H_
