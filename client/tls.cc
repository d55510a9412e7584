#include "client/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/byte_order_mark.h"
#include "grpcpp/create_channel.h"

namespace plimsoll {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using PrivateKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

constexpr size_t kMaxPemBytes = 4 << 20;

template <typename... Parts>
absl::Status BadFile(const Parts&... parts) {
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::StatusOr<std::string> ReadPem(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  char buffer[4096];
  while (text.size() <= kMaxPemBytes && file.read(buffer, sizeof(buffer)).gcount() > 0) {
    text.append(buffer, file.gcount());
  }
  if (text.size() > kMaxPemBytes) return BadFile(path, " is too large to be a PEM file");
  if (!file.eof())
    return BadFile("cannot read ", path, ": ", std::generic_category().message(errno));
  return std::string(WithoutByteOrderMark(text));
}

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// None if any is damaged.
std::vector<Certificate> ParseCertificates(const std::string& pem) {
  const Bio source = Reading(pem);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(source.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(certificate, X509_free);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ERR_clear_error();
  return certificates;
}

PrivateKey ParseKey(const std::string& pem) {
  char no_passphrase[] = "";  // Or OpenSSL would ask for one on the terminal.
  return {PEM_read_bio_PrivateKey(Reading(pem).get(), nullptr, nullptr, no_passphrase),
          EVP_PKEY_free};
}

std::string FormatDate(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  const absl::TimeZone utc = absl::UTCTimeZone();
  return absl::FormatTime("%Y-%m-%d %H:%M UTC", absl::FromTM(parts, utc), utc);
}

absl::Status CheckDates(const X509* certificate, const std::string& path) {
  if (const ASN1_TIME* end = X509_get0_notAfter(certificate); X509_cmp_current_time(end) < 0) {
    return BadFile("the certificate in ", path, " expired on ", FormatDate(end), "; renew it");
  }
  if (const ASN1_TIME* start = X509_get0_notBefore(certificate); X509_cmp_current_time(start) > 0) {
    return BadFile("the certificate in ", path, " is not valid until ", FormatDate(start),
                   "; check this host's clock");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadCertificates(const std::string& path) {
  absl::StatusOr<std::string> pem = ReadPem(path);
  if (!pem.ok() || !ParseCertificates(*pem).empty()) return pem;
  return BadFile(path,
                 " is not a certificate in PEM form, from -----BEGIN CERTIFICATE----- to -----END "
                 "CERTIFICATE-----; 'openssl x509 -inform der' converts a binary one");
}

absl::StatusOr<TlsIdentity> ReadTlsIdentity(const std::string& cert_file,
                                            const std::string& key_file) {
  const absl::StatusOr<std::string> chain = ReadCertificates(cert_file);
  if (!chain.ok()) return chain.status();
  const absl::StatusOr<std::string> key_pem = ReadPem(key_file);
  if (!key_pem.ok()) return key_pem.status();
  const PrivateKey key = ParseKey(*key_pem);
  if (!key) {
    return BadFile(key_file, absl::StrContains(*key_pem, "ENCRYPTED")
                                 ? " needs a passphrase; 'openssl pkey' writes a copy without one"
                                 : " is not a private key in PEM form");
  }
  const Certificate certificate = std::move(ParseCertificates(*chain).front());
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return BadFile("the key in ", key_file, " does not match the first certificate in ", cert_file);
  }
  if (absl::Status status = CheckDates(certificate.get(), cert_file); !status.ok()) return status;

  const TlsIdentity identity{*chain, *key_pem};
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> trial(SSL_CTX_new(TLS_method()),
                                                                SSL_CTX_free);
  const absl::Status usable = UseTlsIdentity(identity, trial.get());
  if (!usable.ok()) return BadFile(cert_file, ": ", usable.message());
  return identity;
}

std::string CaFileOf(const TlsOptions& tls) {
  if (!tls.ca_file.empty()) return tls.ca_file;
  const char* chosen = std::getenv(X509_get_default_cert_file_env());
  return chosen != nullptr && *chosen != '\0' ? chosen : X509_get_default_cert_file();
}

absl::Status UseTlsIdentity(const TlsIdentity& identity, SSL_CTX* context) {
  const std::vector<Certificate> chain = ParseCertificates(identity.chain);
  bool used = !chain.empty() && SSL_CTX_use_certificate(context, chain.front().get()) == 1 &&
              SSL_CTX_use_PrivateKey(context, ParseKey(identity.key).get()) == 1;
  for (size_t i = 1; used && i < chain.size(); ++i) {
    used = SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  }
  if (used) return absl::OkStatus();
  return BadFile("OpenSSL refuses the certificate: ",
                 absl::NullSafeStringView(ERR_reason_error_string(ERR_peek_last_error())));
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> NewChannel(const std::string& address,
                                                          const std::optional<TlsOptions>& tls,
                                                          grpc::ChannelArguments arguments) {
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  // A stream may be silent for minutes, in the queue or in a recovery; pings tell that from death.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!tls)
    return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);

  grpc::SslCredentialsOptions credentials;
  const absl::StatusOr<std::string> roots = ReadCertificates(CaFileOf(*tls));
  if (!roots.ok()) return roots.status();
  credentials.pem_root_certs = *roots;
  if (!tls->cert_file.empty()) {
    const absl::StatusOr<TlsIdentity> identity = ReadTlsIdentity(tls->cert_file, tls->key_file);
    if (!identity.ok()) return identity.status();
    credentials.pem_cert_chain = identity->chain;
    credentials.pem_private_key = identity->key;
  }
  if (!tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return grpc::CreateCustomChannel(address, grpc::SslCredentials(credentials), arguments);
}

}  // namespace plimsoll
