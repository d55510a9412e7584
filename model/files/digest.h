#ifndef PLIMSOLL_MODEL_FILES_DIGEST_H_
#define PLIMSOLL_MODEL_FILES_DIGEST_H_

#include <openssl/evp.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "absl/strings/escaping.h"

namespace plimsoll {

class Digest {
 public:
  explicit Digest(const EVP_MD* algorithm = EVP_sha256()) {
    EVP_DigestInit_ex(context_.get(), algorithm, nullptr);
  }

  void Add(std::string_view bytes) { EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()); }

  // In lower-case hexadecimal. Nothing may be added afterwards.
  std::string Finish() {
    std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
    unsigned size = 0;
    EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
    return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), size});
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_DIGEST_H_
