#include "worker/session/coordinator_stream.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "base/sleep.h"
#include "base/status.h"
#include "client/tls.h"
#include "grpcpp/channel.h"
#include "plimsoll/v1/worker.grpc.pb.h"
#include "proto/liveness.h"
#include "worker/process/coordinator_channel.h"

namespace plimsoll {
namespace {

class GrpcStream : public CoordinatorStream {
 public:
  explicit GrpcStream(JoinOptions options) : options_(std::move(options)) {}

  absl::Status Start(const v1::WorkerMessage& hello) {
    ASSIGN_OR_RETURN(channel_, DialCoordinator(options_, context_));
    stream_ = v1::Coordination::Stub(channel_).Join(&context_);
    stream_->Write(hello);
    heart_ = std::jthread([this](const std::stop_token& stop) { CountSilence(stop); });
    return absl::OkStatus();
  }

  void Send(const v1::WorkerMessage& message) override {
    const std::lock_guard lock(write_mutex_);
    if (!finished_) stream_->Write(message);
  }

  absl::Status Receive(const std::function<void(v1::CoordinatorMessage&&)>& handle) override {
    bool was_answered = false;
    while (true) {
      v1::CoordinatorMessage message;
      if (!stream_->Read(&message)) break;
      was_answered = true;
      beats_unanswered_ = 0;
      handle(std::move(message));
    }
    const std::lock_guard lock(write_mutex_);
    finished_ = true;
    const grpc::Status status = stream_->Finish();
    if (HasBeenSilent()) {
      return Unavailable("it was silent for {}", absl::FormatDuration(kLongestSilence));
    }
    if (status.ok() || status.error_code() == grpc::CANCELLED) {
      return Unavailable("it closed the connection");
    }
    if (!was_answered && status.error_code() == grpc::UNAVAILABLE) {
      return Unavailable("{}; {}", status.error_message(), kTlsHint);
    }
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  // Beats are counted, not seconds, so that a process which was stopped blames nobody.
  bool HasBeenSilent() const {
    return beats_unanswered_.load() * kHeartbeatPeriod > kLongestSilence;
  }

  void CountSilence(const std::stop_token& stop) {
    while (SleepUnlessStopped(stop, kHeartbeatPeriod)) {
      ++beats_unanswered_;
      if (HasBeenSilent()) return context_.TryCancel();
    }
  }

  const JoinOptions options_;
  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::WorkerMessage, v1::CoordinatorMessage>> stream_;
  std::mutex write_mutex_;
  bool finished_ = false;
  std::atomic<int> beats_unanswered_ = 0;
  std::jthread heart_;  // Last, so that it stops first.
};

}  // namespace

absl::StatusOr<std::unique_ptr<CoordinatorStream>> CoordinatorStream::Open(
    const JoinOptions& options, const v1::WorkerMessage& hello) {
  auto stream = std::make_unique<GrpcStream>(options);
  RETURN_IF_ERROR(stream->Start(hello));
  return stream;
}

}  // namespace plimsoll
