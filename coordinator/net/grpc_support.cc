#include "coordinator/net/grpc_support.h"

#include "base/status.h"
#include "grpc/grpc_security_constants.h"
#include "grpcpp/server_context.h"

namespace plimsoll {

grpc::Status ToGrpc(const absl::Status& status) {
  constexpr size_t kMaxMessageBytes = 2000;  // Percent-encoding can triple it; the limit is 8 KiB.
  return {static_cast<grpc::StatusCode>(status.code()),
          Message(status).substr(0, kMaxMessageBytes)};
}

absl::Status Authenticate(const grpc::ServerContextBase& context, const Secret& secret,
                          std::string_view name) {
  const auto found = context.client_metadata().find("authorization");
  const std::string_view offered =
      found == context.client_metadata().end()
          ? std::string_view()
          : std::string_view(found->second.data(), found->second.size());
  if (secret.Admits(offered)) return absl::OkStatus();
  return absl::UnauthenticatedError(
      fmt::format("the {} is {}", name, offered.empty() ? "missing" : "wrong"));
}

absl::Status AuthenticateWorker(const grpc::ServerContextBase& context, const WorkerGate& gate) {
  if (!gate.local_token.empty() && Authenticate(context, gate.local_token, "token").ok()) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Authenticate(context, gate.join_token, "join token"));
  if (!gate.needs_certificate) return absl::OkStatus();
  // The handshake fails on any certificate that the workers' CA did not sign.
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  if (peer && !peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty()) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      "the worker's certificate is missing; give it one with --tls-cert and --tls-key");
}

}  // namespace plimsoll
