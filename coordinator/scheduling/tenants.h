// How API keys share a scheduler. Among its own requests, each key has the scheduler's usual rules.
//
//   - Tokens. The next sequence to start is of the key that has been served the fewest tokens for
//     its share. A key that had nothing waiting gains no credit for that time.
//   - Room. If there is none, that sequence preempts one of a key that would still hold as many for
//     its share as the newcomer's then does. So the two never take turns to preempt each other.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_TENANTS_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_TENANTS_H_

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace plimsoll {

// Whose a request is. Those of a server without keys all have the default.
struct Tenancy {
  std::string key;
  int share = 1;
};

struct Tenant {
  int share = 1;
  int running = 0;  // Sequences.
  int waiting = 0;
  double served = 0;  // Tokens, divided by its share.

  // Its running sequences, with `more`, for its share.
  double Holding(int more = 0) const { return static_cast<double>(running + more) / share; }
};

class Tenants {
 public:
  // For a request that arrives. The tenant lasts as long as its requests hold it.
  std::shared_ptr<Tenant> Join(const Tenancy& tenancy) {
    std::erase_if(tenants_, [](const auto& entry) { return entry.second.use_count() == 1; });
    std::optional<double> least_waiting;
    double most = 0;
    for (const auto& [key, other] : tenants_) {
      most = std::max(most, other->served);
      if (other->waiting == 0) continue;
      least_waiting = std::min(least_waiting.value_or(other->served), other->served);
    }
    std::shared_ptr<Tenant>& tenant = tenants_[tenancy.key];
    if (!tenant) tenant = std::make_shared<Tenant>();
    tenant->share = tenancy.share;
    tenant->served = std::max(tenant->served, least_waiting.value_or(most));
    return tenant;
  }

 private:
  std::map<std::string, std::shared_ptr<Tenant>> tenants_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_TENANTS_H_
