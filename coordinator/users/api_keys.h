// The API keys that a server accepts, and whose they are.
#ifndef PLIMSOLL_COORDINATOR_USERS_API_KEYS_H_
#define PLIMSOLL_COORDINATOR_USERS_API_KEYS_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/users/account.h"

namespace plimsoll {

// The name of the key in --api-key-file or PLIMSOLL_API_KEY. It has no limits, and since all of a
// server's clients may hold it, it is no administrator's.
inline constexpr char kDefaultKeyName[] = "default";

struct NamedKey {
  std::string name;
  std::vector<std::string> digests;  // KeyDigest of each secret: several while one is replaced.
  KeyPolicy policy;
};

// SHA-256, as 32 bytes.
std::string KeyDigest(std::string_view secret);
NamedKey DefaultKey(std::string_view secret);

// A handle: its copies see the same keys. Safe to use from any thread.
class ApiKeys {
 public:
  // Of a server that asks for no key.
  ApiKeys() = default;
  // Names and digests are unique. Even with none, a key is asked for.
  explicit ApiKeys(const std::vector<NamedKey>& keys);

  bool are_required() const { return ring_ != nullptr; }
  // Only if they are required. A name keeps its account. Requests in progress are not disturbed.
  void Replace(const std::vector<NamedKey>& keys) const;

  // Null unless an Authorization header's value is "Bearer <a key>". Its time tells nothing of how
  // near a wrong key is.
  std::shared_ptr<Account> Find(std::string_view authorization) const;
  // By name.
  std::vector<std::shared_ptr<Account>> accounts() const;

 private:
  struct Ring;

  std::shared_ptr<Ring> ring_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_USERS_API_KEYS_H_
