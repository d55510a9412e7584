#include "coordinator/api/tls_session.h"

#include <openssl/ssl.h>

#include "base/status.h"

namespace plimsoll {

absl::StatusOr<std::shared_ptr<SSL_CTX>> NewTlsServerContext(const TlsIdentity& identity) {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS);  // Most connections are idle.
  RETURN_IF_ERROR(UseTlsIdentity(identity, context.get()));
  return context;
}

TlsSession::TlsSession(SSL_CTX* context) : session_(SSL_new(context), SSL_free) {
  SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(session_.get());
}

bool TlsSession::IsPlainText(std::string_view received) const {
  return SSL_in_before(session_.get()) && received.front() != SSL3_RT_HANDSHAKE;
}

bool TlsSession::Decrypt(std::string_view received, std::string& text) {
  BIO_write(SSL_get_rbio(session_.get()), received.data(), static_cast<int>(received.size()));
  char bytes[SSL3_RT_MAX_PLAIN_LENGTH];
  size_t count = 0;
  while (SSL_read_ex(session_.get(), bytes, sizeof(bytes), &count) == 1) text.append(bytes, count);
  return SSL_get_error(session_.get(), 0) == SSL_ERROR_WANT_READ;
}

bool TlsSession::Encrypt(std::string_view text) {
  size_t count = 0;
  return text.empty() || SSL_write_ex(session_.get(), text.data(), text.size(), &count) == 1;
}

void TlsSession::Close() { SSL_shutdown(session_.get()); }

std::string TlsSession::TakeOutput() {
  BIO* pending = SSL_get_wbio(session_.get());
  std::string output(BIO_ctrl_pending(pending), '\0');
  BIO_read(pending, output.data(), static_cast<int>(output.size()));
  return output;
}

}  // namespace plimsoll
