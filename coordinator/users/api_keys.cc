#include "coordinator/users/api_keys.h"

#include <openssl/sha.h>

#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/match.h"

namespace plimsoll {

struct ApiKeys::Ring {
  using Accounts = std::map<std::string, std::shared_ptr<Account>>;

  std::mutex mutex;
  Accounts by_name;
  Accounts by_digest;
};

std::string KeyDigest(std::string_view secret) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

NamedKey DefaultKey(std::string_view secret) {
  return {kDefaultKeyName, {KeyDigest(secret)}, {.cache_salt = kDefaultKeyName}};
}

ApiKeys::ApiKeys(const std::vector<NamedKey>& keys) : ring_(std::make_shared<Ring>()) {
  Replace(keys);
}

void ApiKeys::Replace(const std::vector<NamedKey>& keys) const {
  const std::lock_guard lock(ring_->mutex);
  Ring::Accounts former = std::exchange(ring_->by_name, {});
  ring_->by_digest.clear();
  for (const NamedKey& key : keys) {
    std::shared_ptr<Account>& account = former[key.name];
    if (!account) account = std::make_shared<Account>(key.name, key.policy);
    account->SetPolicy(key.policy);
    ring_->by_name[key.name] = account;
    for (const std::string& digest : key.digests) ring_->by_digest[digest] = account;
  }
}

// Only digests are compared, and how far two of those agree says nothing of the keys.
std::shared_ptr<Account> ApiKeys::Find(std::string_view authorization) const {
  constexpr std::string_view kScheme = "Bearer ";
  if (!ring_ || authorization.size() <= kScheme.size() ||
      !absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme.data())) {
    return nullptr;
  }
  const std::string digest = KeyDigest(authorization.substr(kScheme.size()));
  const std::lock_guard lock(ring_->mutex);
  const auto found = ring_->by_digest.find(digest);
  return found == ring_->by_digest.end() ? nullptr : found->second;
}

std::vector<std::shared_ptr<Account>> ApiKeys::accounts() const {
  std::vector<std::shared_ptr<Account>> accounts;
  if (!ring_) return accounts;
  const std::lock_guard lock(ring_->mutex);
  for (const auto& [name, account] : ring_->by_name) accounts.push_back(account);
  return accounts;
}

}  // namespace plimsoll
