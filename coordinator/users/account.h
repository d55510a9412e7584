// What one named API key may do, and what it has used. There is one for each name in the whole
// coordinator, so its limits hold across models and replicas.
#ifndef PLIMSOLL_COORDINATOR_USERS_ACCOUNT_H_
#define PLIMSOLL_COORDINATOR_USERS_ACCOUNT_H_

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace plimsoll {

inline constexpr int kMaxKeyShare = 1000;

struct KeyPolicy {
  bool is_admin = false;
  std::optional<int> concurrency;        // Requests in progress, waiting ones included.
  std::optional<int> tokens_per_minute;  // Of prompts and answers together.
  int share = 1;                         // Its weight in a scheduler that others want too.
  std::string cache_salt;                // Only keys with the same one share cached prefixes.
};

struct KeyUsage {
  int64_t requests = 0;  // That were taken, and have ended.
  int64_t open_requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // Among those.
  int64_t generated_tokens = 0;
  int64_t over_concurrency = 0;  // Requests that were refused for each limit.
  int64_t over_tokens = 0;
};

// Safe to use from any thread.
class Account {
 public:
  Account(std::string name, KeyPolicy policy);

  const std::string& name() const { return name_; }
  KeyPolicy policy() const;
  KeyUsage usage() const;
  // Its usage, and the tokens that it has spent lately, are kept.
  void SetPolicy(KeyPolicy policy);

  // ResourceExhausted if a limit is reached; otherwise Close must follow. The prompts of one
  // request have one id, and count as one.
  absl::Status Open(const std::string& request_id, absl::Time now);
  // It counts among the key's requests only if the engine took it.
  void Close(const std::string& request_id, bool was_served);
  // A request is never cut short, so it may overdraw the key, which then waits that much longer.
  void Charge(int prompt_tokens, int cached_tokens, int generated_tokens, absl::Time now);

 private:
  void Refill(absl::Time now);

  const std::string name_;
  mutable std::mutex mutex_;
  KeyPolicy policy_;
  KeyUsage usage_;
  std::map<std::string, int> open_prompts_;  // By request id.
  double spent_tokens_ = 0;                  // It drains at the allowed rate.
  absl::Time refilled_at_ = absl::InfinitePast();
};

// The salt for a request's cached prefixes: the client's own, within its key's. `account` is null
// on a server without keys.
std::string CacheSaltOf(const Account* account, std::string_view clients_salt);

// The seconds after which a request that Open refused is worth sending again, if that is known.
std::optional<int> RetrySecondsOf(const absl::Status& refusal);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_USERS_ACCOUNT_H_
