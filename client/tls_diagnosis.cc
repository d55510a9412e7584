#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <chrono>
#include <csignal>
#include <future>

#include "absl/strings/str_cat.h"
#include "client/tls.h"

namespace plimsoll {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience{3};
constexpr unsigned char kHttp2[] = {2, 'h', '2'};

template <typename... Parts>
absl::Status Cause(const Parts&... parts) {
  return absl::UnauthenticatedError(absl::StrCat(parts...));
}

// One TLS connection that checks the certificate and goes on whatever it finds. It sends no data.
class TrialConnection {
 public:
  TrialConnection(const std::string& address, const std::optional<TlsOptions>& tls) {
    SSL_CTX* context = context_.get();
    if (tls) {
      SSL_CTX_load_verify_file(context, CaFileOf(*tls).c_str());
      const absl::StatusOr<TlsIdentity> identity = ReadTlsIdentity(tls->cert_file, tls->key_file);
      if (identity.ok()) UseTlsIdentity(*identity, context).IgnoreError();
      name_ = tls->server_name;
    }
    SSL_CTX_set_alpn_protos(context, kHttp2, sizeof(kHttp2));
    stream_.reset(BIO_new_ssl_connect(context));
    BIO_set_conn_hostname(stream_.get(), address.c_str());
    BIO_set_nbio(stream_.get(), 1);
    BIO_get_ssl(stream_.get(), &session_);
    if (name_.empty()) {
      name_ = std::string(absl::NullSafeStringView(BIO_get_conn_hostname(stream_.get())));
    }
    SSL_set1_host(session_, name_.c_str());
    SSL_set_tlsext_host_name(session_, name_.data());
    ERR_clear_error();
  }

  bool ShakeHands() {
    return Finish([this] { return BIO_do_handshake(stream_.get()); });
  }
  // In TLS 1.3 a server judges the client's certificate after the client's handshake has ended. An
  // HTTP/2 server that accepts it speaks first.
  bool IsDropped() {
    char byte;
    return !Finish([&] { return BIO_read(stream_.get(), &byte, 1); }) && Clock::now() < deadline_;
  }

  long verdict() const { return SSL_get_verify_result(session_); }
  const std::string& name() const { return name_; }

 private:
  template <typename Operation>
  bool Finish(const Operation& operation) {
    while (operation() <= 0) {
      if (!BIO_should_retry(stream_.get()) || Clock::now() >= deadline_) return false;
      pollfd socket{.fd = static_cast<int>(BIO_get_fd(stream_.get(), nullptr)), .events = POLLIN};
      poll(&socket, 1, /*timeout=*/20);
    }
    return true;
  }

  const Clock::time_point deadline_ = Clock::now() + kPatience;
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_client_method()),
                                                             SSL_CTX_free};
  std::unique_ptr<BIO, decltype(&BIO_free_all)> stream_{nullptr, BIO_free_all};
  SSL* session_ = nullptr;  // Owned by `stream_`.
  std::string name_;
};

absl::Status ExplainVerdict(long verdict, const std::string& name, const TlsOptions& tls) {
  constexpr char kSubject[] = "the coordinator's certificate ";
  switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
      return Cause(kSubject, "is not for ", name,
                   "; dial a name that it is for, or give that name with --tls-server-name");
    case X509_V_ERR_CERT_HAS_EXPIRED:
      return Cause(kSubject, "or its CA has expired; renew it, and restart the coordinator");
    case X509_V_ERR_CERT_NOT_YET_VALID:
      return Cause(kSubject, "or its CA is not valid yet; check this host's clock");
    default:
      return Cause(kSubject, "is not trusted by ",
                   tls.ca_file.empty() ? "the system's CAs" : tls.ca_file, " (",
                   X509_verify_cert_error_string(verdict),
                   "); give the CA that signed it with --tls-ca");
  }
}

absl::Status Try(const std::string& address, const std::optional<TlsOptions>& tls) {
  TrialConnection connection(address, tls);
  if (!connection.ShakeHands()) {
    if (!tls || ERR_GET_REASON(ERR_peek_error()) != SSL_R_WRONG_VERSION_NUMBER) {
      return absl::OkStatus();
    }
    return Cause(
        "the coordinator does not speak TLS; start it with --tls-cert and --tls-key, or leave out "
        "the TLS flags here");
  }
  if (!tls) {
    return Cause(
        "the coordinator speaks TLS, not plain text; pass --tls-ca FILE, or --tls for the "
        "system's CAs");
  }
  if (connection.verdict() != X509_V_OK) {
    return ExplainVerdict(connection.verdict(), connection.name(), *tls);
  }
  if (tls->cert_file.empty() || !connection.IsDropped()) return absl::OkStatus();
  return Cause("the coordinator does not accept the certificate in ", tls->cert_file,
               "; it must be signed by the CA of --tls-worker-ca, and allow client authentication");
}

}  // namespace

absl::Status DiagnoseTls(const std::string& address, const std::optional<TlsOptions>& tls) {
  // On a thread of its own, because OpenSSL's writes can raise SIGPIPE in a program that links
  // this.
  const auto diagnose = [&] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    // Twice, so that a coordinator that stops during the first try is not blamed.
    return Try(address, tls).ok() ? absl::OkStatus() : Try(address, tls);
  };
  return std::async(std::launch::async, diagnose).get();
}

}  // namespace plimsoll
