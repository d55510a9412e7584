#include "coordinator/net/grpc_support.h"

#include <unistd.h>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "coordinator/net/socket_owner.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/server_context.h"

namespace plimsoll {
namespace {

// `peer` reads "ipv4:127.0.0.1:51234" or "ipv6:%5B::1%5D:51234".
bool IsOwnUser(const std::string& peer, const std::shared_future<std::vector<Address>>& listeners) {
  if (listeners.wait_for(std::chrono::seconds(5)) != std::future_status::ready) return false;
  const absl::StatusOr<Address> from = ParseAddress(
      absl::StrReplaceAll(peer.substr(peer.find(':') + 1), {{"%5B", "["}, {"%5D", "]"}}), 0);
  if (!from.ok() || !IsLoopback(from->host)) return false;
  // gRPC does not say which port was dialled, and two users' connections can share a source port.
  bool is_own = false;
  for (const Address& listener : listeners.get()) {
    const std::optional<uid_t> owner = OwnerOfConnection(
        *from, {listener.host == "localhost" ? from->host : listener.host, listener.port});
    if (owner && *owner != geteuid()) return false;
    is_own |= owner.has_value();
  }
  return is_own;
}

std::string_view AuthorizationOf(const grpc::ServerContextBase& context) {
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::Status NotAdmitted(std::string_view name, std::string_view offered) {
  return absl::UnauthenticatedError(
      fmt::format("the {} is {}", name, offered.empty() ? "missing" : "wrong"));
}

}  // namespace

grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 2000;  // Percent-encoding can triple it; the limit is 8 KiB.
  return {static_cast<grpc::StatusCode>(status.code()),
          Message(status).substr(0, kMaxMessageBytes)};
}

absl::Status Authenticate(const grpc::ServerContextBase& context, const Secret& secret,
                          std::string_view name) {
  const std::string_view offered = AuthorizationOf(context);
  return secret.Admits(offered) ? absl::OkStatus() : NotAdmitted(name, offered);
}

absl::StatusOr<std::shared_ptr<Account>> AuthenticateClient(const grpc::ServerContextBase& context,
                                                            const ApiKeys& keys) {
  const std::string_view offered = AuthorizationOf(context);
  std::shared_ptr<Account> account = keys.Find(offered);
  if (keys.are_required() && !account) return NotAdmitted("API key", offered);
  return account;
}

absl::StatusOr<std::shared_ptr<Account>> AuthenticateAdministrator(
    const grpc::ServerContextBase& context, const ApiKeys& keys,
    const std::shared_future<std::vector<Address>>& listeners) {
  ASSIGN_OR_RETURN(std::shared_ptr<Account> account, AuthenticateClient(context, keys));
  if (account ? account->policy().is_admin : IsOwnUser(context.peer(), listeners)) return account;
  if (account) {
    return PermissionDenied(
        "the key '{}' is not an administrator's; use one that has 'admin: true' in the server's "
        "--keys-file",
        account->name());
  }
  return PermissionDenied(
      "on a server without keys, only the coordinator's own user on its host may do that; run as "
      "that user, or serve with a --keys-file that has a key with 'admin: true'");
}

absl::Status AuthenticateWorker(const grpc::ServerContextBase& context, const WorkerGate& gate) {
  if (!gate.local_token.empty() && Authenticate(context, gate.local_token, "token").ok()) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Authenticate(context, gate.join_token, "join token"));
  if (!gate.needs_certificate) {
    if (!gate.join_token.empty() || gate.admits_strangers ||
        IsOwnUser(context.peer(), gate.listeners)) {
      return absl::OkStatus();
    }
    return absl::UnauthenticatedError(
        "without a join token, only the coordinator's own user may join; run the worker as that "
        "user, or give both the same --join-token-file");
  }
  // The handshake fails on any certificate that the workers' CA did not sign.
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer && !peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty()) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the worker's certificate is missing; give it one with --tls-cert and --tls-key");
}

}  // namespace plimsoll
