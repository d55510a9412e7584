#include "coordinator/services/worker_service.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/net/grpc_support.h"
#include "coordinator/services/cluster_diagnostics.h"
#include "plimsoll/v1/worker.grpc.pb.h"

namespace plimsoll {
namespace {

using Stream = grpc::ServerReaderWriter<v1::CoordinatorMessage, v1::WorkerMessage>;

// Writes from a thread of its own, so that a frozen worker blocks nobody else.
class StreamLink : public WorkerConnection {
 public:
  StreamLink(grpc::ServerContext& context, Stream& stream)
      : context_(context),
        stream_(stream),
        writer_([this](std::stop_token stop) { Write(stop); }) {}

  void Send(std::shared_ptr<const v1::CoordinatorMessage> message) override {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back(std::move(message));
    }
    queued_.notify_one();
  }

  void Close() override { context_.TryCancel(); }

 private:
  void Write(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (queued_.wait(lock, stop, [this] { return !queue_.empty(); })) {
      const std::shared_ptr<const v1::CoordinatorMessage> message = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!stream_.Write(*message)) return;
      lock.lock();
    }
  }

  grpc::ServerContext& context_;
  Stream& stream_;
  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::deque<std::shared_ptr<const v1::CoordinatorMessage>> queue_;
  std::jthread writer_;  // Last, so that it stops first.
};

class WorkerService : public v1::Coordination::Service {
 public:
  WorkerService(Coordinator& coordinator, ClusterDiagnostics& diagnostics, const WorkerGate& gate)
      : coordinator_(coordinator), diagnostics_(diagnostics), gate_(gate) {}

  grpc::Status Join(grpc::ServerContext* context, Stream* stream) override {
    const absl::Status served = Serve(*context, *stream);
    if (!served.ok() && !absl::IsUnavailable(served)) {
      LogWarning("refused a worker at {}: {}", context->peer(), Message(served));
    }
    return ToGrpc(served);
  }

 private:
  absl::Status Serve(grpc::ServerContext& context, Stream& stream) {
    const absl::Status admitted = AuthenticateWorker(context, gate_);
    // The peer reads "ipv4:192.168.1.20:51234", with a new port each time.
    const std::string peer = context.peer();
    const size_t start = peer.find(':') + 1;
    diagnostics_.NoteAdmission("a worker at " + peer.substr(start, peer.rfind(':') - start),
                               admitted);
    RETURN_IF_ERROR(admitted);
    v1::WorkerMessage message;
    if (!stream.Read(&message) || !message.has_hello()) return InvalidArgument("it sent no Hello");
    StreamLink link(context, stream);
    const v1::Hello& hello = message.hello();
    diagnostics_.AwaitLinks(hello.host());
    const absl::StatusOr<WorkerId> joined = coordinator_.Join(hello, &link);
    if (absl::IsUnavailable(joined.status())) return joined.status();
    diagnostics_.NoteAdmission(fmt::format("{} on {}", hello.device().id(), hello.host()),
                               joined.status());
    ASSIGN_OR_RETURN(const WorkerId id, joined);
    while (stream.Read(&message)) coordinator_.Receive(id, message);
    coordinator_.Leave(id);
    return absl::OkStatus();
  }

  Coordinator& coordinator_;
  ClusterDiagnostics& diagnostics_;
  const WorkerGate& gate_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewWorkerService(Coordinator& coordinator,
                                                ClusterDiagnostics& diagnostics,
                                                const WorkerGate& gate) {
  return std::make_unique<WorkerService>(coordinator, diagnostics, gate);
}

}  // namespace plimsoll
