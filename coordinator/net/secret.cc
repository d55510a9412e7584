#include "coordinator/net/secret.h"

#include <openssl/crypto.h>

#include "absl/strings/match.h"

namespace plimsoll {

bool Secret::Admits(std::string_view authorization) const {
  if (value_.empty()) return true;
  constexpr std::string_view kScheme = "Bearer ";
  return authorization.size() == kScheme.size() + value_.size() &&
         absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme.data()) &&
         CRYPTO_memcmp(authorization.data() + kScheme.size(), value_.data(), value_.size()) == 0;
}

}  // namespace plimsoll
