#include "coordinator/net/rpc/blocking_calls.h"

#include <atomic>
#include <optional>
#include <string_view>
#include <utility>

#include "coordinator/request/request.h"
#include "grpcpp/server_context.h"

namespace plimsoll {
namespace {

namespace hooks = grpc::experimental;

constexpr int kMostKeylessThreads = 16;  // For reflection, and as many for refusing false workers.

struct GuardState {
  FrontDoor& door;
  const std::shared_ptr<RpcConnections> connections;
  const std::function<bool(const grpc::ServerContextBase&)> is_worker;
  std::atomic<int> reflection_calls = 0;
  std::atomic<int> refused_calls = 0;
};

// What one call has on the event loop. From there the call cannot be ended, but its connection can.
struct LoopSide {
  void WatchReflection(EventLoop& loop) {
    ticket->BeginUpload(kMaxRequestBytes, [this](const absl::Status&) { ticket->Disconnect(); });
    timer.emplace(loop);
    DisconnectOnceIdle();
  }

  // grpcurl keeps its reflection stream open beside its real call, which may be long.
  void DisconnectOnceIdle() {
    timer->Set(kReadTimeout, [this] {
      ticket->is_connection_idle() ? ticket->Disconnect() : DisconnectOnceIdle();
    });
  }

  std::optional<RpcConnections::Ticket> ticket;
  std::optional<Timer> timer;
};

// Lives as long as its call.
class BlockingCall final : public hooks::Interceptor {
 public:
  BlockingCall(std::shared_ptr<GuardState> guard, hooks::ServerRpcInfo& call)
      : guard_(std::move(guard)), call_(call) {}

  ~BlockingCall() override {
    if (keyless_calls_ != nullptr) --*keyless_calls_;
    guard_->door.loop().Post([side = std::move(side_)] {});
  }

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    if (batch->QueryInterceptionHookPoint(
            hooks::InterceptionHookPoints::POST_RECV_INITIAL_METADATA)) {
      Begin(*call_.server_context());
    }
    batch->Proceed();
  }

 private:
  void Begin(grpc::ServerContextBase& context) {
    const bool is_reflection = std::string_view(call_.method()).starts_with("/grpc.reflection.");
    const bool is_worker = !is_reflection && guard_->is_worker(context);
    if (!is_worker) {
      keyless_calls_ = is_reflection ? &guard_->reflection_calls : &guard_->refused_calls;
      if (++*keyless_calls_ > kMostKeylessThreads) return context.TryCancel();
    }
    guard_->door.loop().Post(
        [guard = guard_, side = side_, peer = context.peer(), is_worker, is_reflection] {
          side->ticket.emplace(guard->connections, peer);
          if (is_worker) side->ticket->AdmitWorker();
          if (is_reflection) side->WatchReflection(guard->door.loop());
        });
  }

  const std::shared_ptr<GuardState> guard_;
  hooks::ServerRpcInfo& call_;
  std::shared_ptr<LoopSide> side_ = std::make_shared<LoopSide>();
  std::atomic<int>* keyless_calls_ = nullptr;  // The count that it is in, if any.
};

class BlockingCallGuard final : public hooks::ServerInterceptorFactoryInterface {
 public:
  BlockingCallGuard(std::shared_ptr<GuardState> state, std::function<bool(const char*)> is_blocking)
      : state_(std::move(state)), is_blocking_(std::move(is_blocking)) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    return is_blocking_(call->method()) ? new BlockingCall(state_, *call) : nullptr;
  }

 private:
  const std::shared_ptr<GuardState> state_;
  const std::function<bool(const char*)> is_blocking_;
};

}  // namespace

std::unique_ptr<hooks::ServerInterceptorFactoryInterface> NewBlockingCallGuard(
    FrontDoor& door, std::shared_ptr<RpcConnections> connections,
    std::function<bool(const char* path)> is_blocking,
    std::function<bool(const grpc::ServerContextBase&)> is_worker) {
  std::shared_ptr<GuardState> state(
      new GuardState{door, std::move(connections), std::move(is_worker)});
  return std::make_unique<BlockingCallGuard>(std::move(state), std::move(is_blocking));
}

}  // namespace plimsoll
