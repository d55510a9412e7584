// TLS for whoever dials a coordinator, and the certificate files that both ends read.
#ifndef PLIMSOLL_CLIENT_TLS_H_
#define PLIMSOLL_CLIENT_TLS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "client/client_options.h"

struct ssl_ctx_st;

namespace grpc {
class Channel;
class ChannelArguments;
}  // namespace grpc

namespace plimsoll {

// In PEM form.
struct TlsIdentity {
  std::string chain;
  std::string key;
};

// Refuses a certificate that is not valid now, and a key that is encrypted or is not its own.
absl::StatusOr<TlsIdentity> ReadTlsIdentity(const std::string& cert_file,
                                            const std::string& key_file);
// Returns them in PEM form.
absl::StatusOr<std::string> ReadCertificates(const std::string& path);
// The file of the CAs to trust. The system's is OpenSSL's, which SSL_CERT_FILE overrides.
std::string CaFileOf(const TlsOptions& tls);
// Makes the context's connections show `identity`.
absl::Status UseTlsIdentity(const TlsIdentity& identity, ssl_ctx_st* context);

// Reads the files that `tls` names, and connects at the first call.
absl::StatusOr<std::shared_ptr<grpc::Channel>> NewChannel(const std::string& address,
                                                          const std::optional<TlsOptions>& tls,
                                                          grpc::ChannelArguments arguments);

// For when such a channel did not connect. gRPC does not say why a handshake failed.
inline constexpr char kTlsHint[] =
    "if it is up, check that both ends use TLS or neither does, and that each trusts the other's "
    "certificate (--tls-ca, --tls-server-name, --tls-cert)";

}  // namespace plimsoll

#endif  // PLIMSOLL_CLIENT_TLS_H_
