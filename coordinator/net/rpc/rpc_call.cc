#include "coordinator/net/rpc/rpc_call.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "coordinator/net/grpc_support.h"
#include "coordinator/net/relay.h"
#include "coordinator/net/upload_deadline.h"
#include "coordinator/request/request.h"
#include "grpcpp/server_context.h"

namespace plimsoll {
namespace {

constexpr int64_t kCallBytes = 12 * kKiB;  // What gRPC holds for one.
constexpr int64_t kMaxKeylessMessageBytes = 4 * kKiB;

std::string_view TextOf(const grpc::Slice& slice) {
  return {reinterpret_cast<const char*>(slice.begin()), slice.size()};
}

std::string Joined(const std::vector<grpc::Slice>& slices, int64_t bytes) {
  std::string message;
  message.reserve(bytes);
  for (const grpc::Slice& slice : slices) message += TextOf(slice);
  return message;
}

// Only inflating a message shows its size. What that yields is not kept while the call waits.
Lane LaneOfCompressed(std::string_view message, FrontDoor& door) {
  const absl::StatusOr<std::string> inflated =
      Inflate(message, door.budget().largest_medium_body_bytes());
  if (absl::IsOutOfRange(inflated.status())) return Lane::kLarge;
  return door.LaneFor(std::max(std::ssize(message), inflated.ok() ? std::ssize(*inflated) : 0));
}

grpc::ByteBuffer BufferOf(const absl::Cord& data) {
  std::vector<grpc::Slice> slices;
  for (const absl::string_view chunk : data.Chunks())
    slices.emplace_back(chunk.data(), chunk.size());
  return {slices.data(), slices.size()};
}

// gRPC's reactions only post to the event loop, where everything else happens. They reach it in
// order, and OnDone is the last, so the call outlives every task that refers to it.
class RpcCall final : public RawReactor, Relay::Client {
 public:
  RpcCall(grpc::CallbackServerContext& context, FrontDoor& door,
          std::shared_ptr<const RpcMethod> method)
      : context_(context), door_(door), method_(std::move(method)), claim_(door.budget()) {}

  void Begin(std::shared_ptr<RpcConnections> connections,
             const absl::StatusOr<std::shared_ptr<Account>>& account) {
    timer_.emplace(door_.loop());
    ticket_.emplace(std::move(connections), context_.peer());
    if (!account.ok()) return End(account.status());
    account_ = *account;
    if (!method_->endpoint.id_prefix.empty()) {
      id_ = NewRequestId(method_->endpoint.id_prefix);
      context_.AddInitialMetadata("x-request-id", id_);
    }
    if (method_->needs_key) {
      absl::Status admitted = claim_.Resize(kCallBytes);
      if (admitted.ok()) admitted = ticket_->AdmitClient();
      if (!admitted.ok()) return Refuse(admitted);
    }
    const auto refuse = [this](const absl::Status& why) { Refuse(why); };
    ticket_->BeginUpload(limit_bytes(), refuse);
    SetUploadDeadline(
        *timer_, door_.timeouts(),
        {.received_bytes = [this] { return ticket_->received_bytes(); }, .refuse = refuse});
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    door_.loop().Post([this, ok] { TakeMessage(ok); });
  }
  void OnWriteDone(bool ok) override {
    door_.loop().Post([this, ok] { AfterWrite(ok); });
  }
  void OnCancel() override {
    door_.loop().Post([this] { End(absl::CancelledError()); });
  }
  void OnDone() override {
    door_.loop().Post([this] { delete this; });
  }

 private:
  int64_t limit_bytes() const {
    return method_->needs_key ? kMaxRequestBytes : kMaxKeylessMessageBytes;
  }

  void TakeMessage(bool has_come) {
    if (ending_) return;
    std::vector<grpc::Slice> slices;
    if (!has_come || !request_.Dump(&slices).ok()) {
      return Refuse(InvalidArgument("the call ended without a whole message"));
    }
    const auto bytes = static_cast<int64_t>(request_.Length());
    request_.Clear();
    timer_->Cancel();
    ticket_->EndUpload(bytes);
    if (bytes > limit_bytes()) return Refuse(BodyTooLarge());
    Claim body(door_.budget());
    if (const absl::Status claimed = body.Resize(method_->needs_key ? bytes : 0); !claimed.ok()) {
      return Refuse(claimed);
    }
    absl::StatusOr<std::shared_ptr<void>> turn = std::shared_ptr<void>();
    if (method_->take_turn) turn = method_->take_turn();
    if (!turn.ok()) return Refuse(turn.status());
    Answer(std::move(slices), bytes, std::move(body), *std::move(turn));
  }

  void Answer(std::vector<grpc::Slice> slices, int64_t bytes, Claim body,
              std::shared_ptr<void> turn) {
    const bool is_compressed = bytes > 0 && IsCompressed(TextOf(slices.front()));
    const Lane lane = method_->endpoint.lane.value_or(door_.LaneFor(bytes));
    Relay::ChooseLane choose_lane;
    if (is_compressed && !method_->endpoint.lane && lane != Lane::kLarge) {
      // Slices are counted references, so this copies no text.
      choose_lane = [slices, bytes, &door = door_] {
        return LaneOfCompressed(Joined(slices, bytes), door);
      };
    }
    auto make = [method = method_, slices = std::move(slices), bytes, is_compressed, id = id_,
                 account = account_, limit = limit_bytes(), turn = std::move(turn),
                 &budget = door_.budget()](std::function<void()> wake,
                                           bool may_compile) mutable -> ReplyOr {
      std::string message = Joined(slices, bytes);
      if (may_compile) slices.clear();
      if (is_compressed) {
        ASSIGN_OR_RETURN(message, Inflate(message, limit));
      }
      return method->endpoint.respond(
          {id, std::move(message), std::move(wake), budget, may_compile, account});
    };
    relay_ = std::make_shared<Relay>(door_, static_cast<Relay::Client&>(*this));
    relay_->Start(lane, std::move(body), std::move(make), std::move(choose_lane));
  }

  void Refuse(const absl::Status& why) {
    if (ending_) return;
    if (method_->endpoint.note_unread) method_->endpoint.note_unread(id_, why);
    End(why);
  }

  void OpenStream() override {}

  void Send(ReplyPart part) override {
    response_ = BufferOf(part.data);
    is_writing_ = true;
    is_last_write_ = part.is_last;
    timer_->Set(kWriteTimeout, [this] { Drop(); });
    StartWrite(&response_);
  }

  void AfterWrite(bool ok) {
    is_writing_ = false;
    response_.Clear();
    timer_->Cancel();
    if (ending_) return Finish(ToGrpc(*ending_));
    if (!ok) return End(absl::CancelledError());
    is_last_write_ ? End(absl::OkStatus()) : relay_->NoteSent();
  }

  void Fail(const absl::Status& error) override { End(error); }

  void Drop() override {
    context_.TryCancel();  // A status would wait behind the message that is not being read.
    End(absl::CancelledError());
  }

  // gRPC may free `context_` at any time after Finish.
  void End(const absl::Status& status) {
    if (ending_) return;
    // To gRPC's clients, a message that is too large is ResourceExhausted.
    ending_ = absl::IsOutOfRange(status) ? absl::ResourceExhaustedError(status.message()) : status;
    timer_->Cancel();
    ticket_->EndUpload(0);
    relay_.reset();
    if (!is_writing_) Finish(ToGrpc(*ending_));
  }

  grpc::CallbackServerContext& context_;
  FrontDoor& door_;
  const std::shared_ptr<const RpcMethod> method_;
  Claim claim_;
  std::optional<Timer> timer_;
  std::optional<RpcConnections::Ticket> ticket_;
  std::shared_ptr<Account> account_;
  std::string id_;
  grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;
  std::shared_ptr<Relay> relay_;
  bool is_writing_ = false;
  bool is_last_write_ = false;
  std::optional<absl::Status> ending_;
};

}  // namespace

RawReactor* StartRpcCall(grpc::CallbackServerContext& context, FrontDoor& door,
                         std::shared_ptr<RpcConnections> connections,
                         std::shared_ptr<const RpcMethod> method, const ApiKeys& keys,
                         const std::shared_future<std::vector<Address>>& listeners) {
  absl::StatusOr<std::shared_ptr<Account>> admitted = std::shared_ptr<Account>();
  if (method->needs_admin) {
    admitted = AuthenticateAdministrator(context, keys, listeners);
  } else if (method->needs_key) {
    admitted = AuthenticateClient(context, keys);
  }
  auto* call = new RpcCall(context, door, std::move(method));
  door.loop().Post([call, connections = std::move(connections), admitted] {
    call->Begin(connections, admitted);
  });
  return call;
}

}  // namespace plimsoll
