#ifndef PLIMSOLL_COORDINATOR_API_TLS_SESSION_H_
#define PLIMSOLL_COORDINATOR_API_TLS_SESSION_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/tls.h"

struct ssl_st;

namespace plimsoll {

// For TLS 1.2 and later.
absl::StatusOr<std::shared_ptr<ssl_ctx_st>> NewTlsServerContext(const TlsIdentity& identity);

// A server's end of one TLS connection, from bytes to bytes: the socket and its waits are the
// caller's, who sends TakeOutput() after each other call.
class TlsSession {
 public:
  explicit TlsSession(ssl_ctx_st* context);

  // Whether `received` is the start of the connection, and not of a handshake.
  bool IsPlainText(std::string_view received) const;
  // Appends what can be read so far. These two are false once the connection has ended or failed.
  bool Decrypt(std::string_view received, std::string& text);
  bool Encrypt(std::string_view text);
  void Close();
  std::string TakeOutput();

 private:
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_TLS_SESSION_H_
