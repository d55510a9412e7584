#include "coordinator/net/rpc/rpc_server.h"

#include <unistd.h>

#include <future>
#include <set>
#include <string_view>
#include <utility>

#include "coordinator/net/listener.h"
#include "coordinator/net/rpc/blocking_calls.h"
#include "coordinator/net/rpc/rpc_call.h"
#include "coordinator/request/request.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/impl/codegen/server_callback_handlers.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"

namespace plimsoll {
namespace {

using Acceptor = grpc::experimental::ExternalConnectionAcceptor;

constexpr std::pair<const char*, int> kChannelArguments[] = {
    // Finds a client whose host has vanished, so that its pages are freed.
    {GRPC_ARG_KEEPALIVE_TIME_MS, 30'000},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1},
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000},
    // Or each call could send megabytes before its key is looked at.
    {GRPC_ARG_HTTP2_BDP_PROBE, 0},
    // gRPC inflates without a limit. RpcCall does it instead.
    {GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0},
};

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const std::optional<ServerTls>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  // Clients share the port, so a certificate is asked for here and demanded by each worker's call.
  grpc::SslServerCredentialsOptions options(tls->worker_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->worker_ca;
  options.pem_key_cert_pairs.push_back({tls->identity.key, tls->identity.chain});
  return grpc::SslServerCredentials(options);
}

// Registers methods as generated code does, but all of them as streams in both directions.
class RawService final : public grpc::Service {
 public:
  using Start = std::function<RawReactor*(grpc::CallbackServerContext*)>;

  int Add(const char* path, grpc::internal::MethodHandler* handler) {
    AddMethod(new grpc::internal::RpcServiceMethod(path, grpc::internal::RpcMethod::BIDI_STREAMING,
                                                   handler));
    return methods_added_++;
  }

  void AddCallback(const char* path, Start start) {
    using Handler = grpc::internal::CallbackBidiHandler<grpc::ByteBuffer, grpc::ByteBuffer>;
    MarkMethodRawCallback(Add(path, nullptr), new Handler(std::move(start)));
  }

 private:
  int methods_added_ = 0;
};

class DoorRpcServer final : public RpcServer {
 public:
  DoorRpcServer(FrontDoor& door, RpcServerOptions options)
      : door_(door), options_(std::move(options)) {
    // Its last owner may be any thread of gRPC's, and it belongs to the loop.
    connections_.reset(new RpcConnections(door), [&door](RpcConnections* connections) {
      door.loop().Post([connections] { delete connections; });
    });
  }

  ~DoorRpcServer() override {
    listener_.reset();
    local_listener_.reset();
    if (server_) server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(1));
    server_.reset();
    door_.Flush();
    connections_.reset();
    door_.Flush();
  }

  absl::Status Listen() {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : kChannelArguments) builder.AddChannelArgument(name, value);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS,
                               static_cast<int>(absl::ToInt64Milliseconds(kReadTimeout)));
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    Register(builder);
    const auto new_acceptor = [&builder](std::shared_ptr<grpc::ServerCredentials> credentials) {
      using Type = grpc::ServerBuilder::experimental_type::ExternalConnectionType;
      return builder.experimental().AddExternalConnectionAcceptor(Type::FROM_FD,
                                                                  std::move(credentials));
    };
    acceptor_ = new_acceptor(CredentialsFor(options_.tls));
    if (options_.tls) local_acceptor_ = new_acceptor(grpc::InsecureServerCredentials());
    server_ = builder.BuildAndStart();
    if (!server_) return Internal("gRPC did not start; --log-level debug shows its reason");

    ASSIGN_OR_RETURN(listener_, Open(options_.listen, *acceptor_));
    if (options_.tls) {
      // The certificate need not name loopback, and this host need not have a worker's.
      ASSIGN_OR_RETURN(local_listener_, Open({"127.0.0.1", 0}, *local_acceptor_));
    }
    bound_.set_value({address(), local_address()});
    return absl::OkStatus();
  }

  const Address& address() const override { return listener_->address(); }

  Address local_address() const override {
    Address local = (local_listener_ ? local_listener_ : listener_)->address();
    if (local.host == "0.0.0.0" || local.host == "::") local.host = "127.0.0.1";
    return local;
  }

 private:
  void Register(grpc::ServerBuilder& builder) {
    std::set<std::string_view> callback_paths;
    for (const RpcService& service : options_.services) {
      RawService& raw = *services_.emplace_back(std::make_unique<RawService>());
      for (const RpcMethod& method : service.methods) {
        callback_paths.insert(method.path);
        raw.AddCallback(method.path, [this, shared = std::make_shared<const RpcMethod>(method)](
                                         grpc::CallbackServerContext* context) {
          return StartRpcCall(*context, door_, connections_, shared, options_.keys, listeners_);
        });
      }
      if (const auto& method = service.workers_method) raw.Add(method->path, method->new_handler());
      builder.RegisterService(&raw);
    }
    for (const auto& service : options_.workers_services) builder.RegisterService(service.get());

    const auto is_blocking = [callback_paths](const char* path) {
      return !callback_paths.contains(path);
    };
    std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> guards;
    guards.push_back(NewBlockingCallGuard(door_, connections_, is_blocking, options_.is_worker));
    builder.experimental().SetInterceptorCreators(std::move(guards));
  }

  absl::StatusOr<std::unique_ptr<Listener>> Open(const Address& address, Acceptor& acceptor) {
    return Listener::Open(door_, address, [this, &acceptor](int socket) {
      Acceptor::NewConnectionParameters connection;
      connection.fd = socket;
      if (connections_->Add(socket)) return acceptor.HandleNewConnection(&connection);
      close(socket);
    });
  }

  FrontDoor& door_;
  const RpcServerOptions options_;
  std::promise<std::vector<Address>> bound_;  // A call can arrive just before that is known.
  const std::shared_future<std::vector<Address>> listeners_ = bound_.get_future().share();
  std::shared_ptr<RpcConnections> connections_;
  std::vector<std::unique_ptr<RawService>> services_;
  std::unique_ptr<Acceptor> acceptor_;
  std::unique_ptr<Acceptor> local_acceptor_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Listener> local_listener_;  // Only under TLS.
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(FrontDoor& door,
                                                            RpcServerOptions options) {
  auto server = std::make_unique<DoorRpcServer>(door, std::move(options));
  RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace plimsoll
