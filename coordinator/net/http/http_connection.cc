#include "coordinator/net/http/http_connection.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/net/upload_deadline.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

constexpr size_t kHeadReadBytes = 512;
constexpr size_t kBulkBytes = 64 * kKiB;  // Of one read of a body, or one write.
constexpr absl::Duration kLinger = absl::Seconds(10);
// Proxies and clients give up on a stream that is silent for long, as in a queue or a recovery.
constexpr absl::Duration kLongestSilence = absl::Seconds(15);

size_t BodyReadBytes(size_t body_room) { return std::clamp(body_room, kHeadReadBytes, kBulkBytes); }

// With the buffers that it passes through.
int64_t BytesToReceive(size_t body_room) {
  return static_cast<int64_t>(body_room + 2 * BodyReadBytes(body_room));
}

// The stated length, or the least quarter, sixteenth and so on of it that holds `needed`.
size_t RoomForStatedBody(size_t stated, size_t needed) {
  while (stated / 4 >= std::max(needed, kHeadReadBytes)) stated /= 4;
  return stated;
}

}  // namespace

HttpConnection::HttpConnection(FrontDoor& door, std::shared_ptr<const HttpSite> site,
                               std::shared_ptr<ByteStream> stream,
                               std::function<void(HttpConnection&)> on_close)
    : door_(door),
      site_(std::move(site)),
      stream_(std::move(stream)),
      on_close_(std::move(on_close)),
      seat_(door.connections(), [this] { Close(); }),
      timer_(door.loop()),
      claim_(door.budget()),
      body_claim_(door.budget()) {}

void HttpConnection::Start() { AwaitRequest(); }

void HttpConnection::Stop(const absl::Status& error) {
  if (state_ == State::kWaiting || state_ == State::kBody) Fail(error);
  Close();
}

void HttpConnection::AwaitRequest() {
  state_ = State::kHead;
  parser_.emplace();
  request_id_.clear();
  is_streaming_ = false;
  input_.shrink_to_fit();
  seat_.Renew();
  timer_.Set(kReadTimeout, [this] { Close(); });
  Parse();
  Read();
}

void HttpConnection::Read() {
  if (endpoint_ == nullptr) seat_.SetIdle(HeldBytes());
  if (state_ == State::kClosed || is_reading_) return;
  if (has_input_ended_) {
    if (state_ == State::kEnding) return;
    // As a task, so that a health check is not behind the closing of thousands that left at once.
    door_.loop().Post([self = shared_from_this()] {
      if (self->state_ != State::kEnding) self->Close();
    });
    return;
  }
  // What a client sends ahead of its turn is left in the socket.
  if (is_answering() && input_.size() >= kHeadReadBytes) return;
  size_t bytes = std::max(kHeadReadBytes, input_.size());
  if (state_ == State::kBody) bytes = BodyReadBytes(parser_->body().capacity());
  if (state_ == State::kLingering && !parser_) bytes = kBulkBytes;
  if (reading_.size() != bytes) reading_ = std::vector<char>(bytes);
  is_reading_ = true;
  stream_->ReadSome(reading_, [self = shared_from_this()](size_t read) { self->OnRead(read); });
}

void HttpConnection::OnRead(size_t bytes) {
  is_reading_ = false;
  has_input_ended_ = bytes == 0;
  if (state_ != State::kLingering) input_.append(reading_.data(), bytes);
  Parse();
  Read();
}

void HttpConnection::Parse() {
  if (state_ == State::kHead) {
    if (const absl::Status parsed = parser_->Parse(input_); !parsed.ok()) return Refuse(parsed);
    if (parser_->has_head()) OnHead();
  }
  if (state_ == State::kBody) {
    absl::Status taken = ClaimBody();
    if (taken.ok()) taken = parser_->Parse(input_);
    if (!taken.ok()) return Refuse(taken);
    if (parser_->is_done()) OnBody();
  }
}

void HttpConnection::OnHead() {
  auto routed = site_->Route(parser_->head());
  if (auto* answer = std::get_if<HttpAnswer>(&routed)) return Respond(std::move(*answer));
  endpoint_ = std::get<HttpAdmission>(routed).endpoint;
  account_ = std::get<HttpAdmission>(routed).account;
  if (!endpoint_->id_prefix.empty()) request_id_ = NewRequestId(endpoint_->id_prefix);
  absl::Status admitted = claim_.Resize(HeldBytes());
  if (const std::optional<int64_t> stated = parser_->head().content_length;
      stated && admitted.ok()) {
    // A body that has no room now is refused before it has been sent.
    admitted = Claim(door_.budget()).Resize(BytesToReceive(*stated));
  }
  if (admitted.ok()) admitted = seat_.SetBusy();
  if (!admitted.ok()) return Refuse(admitted);
  state_ = State::kBody;
  SetUploadDeadline(timer_, door_.timeouts(),
                    {.received_bytes = [this] { return std::ssize(parser_->body()); },
                     .refuse = [this](const absl::Status& why) { Refuse(why); }});
  if (parser_->head().expects_continue) {
    output_.Append(FormatHead(100, {}));
    Write();
  }
}

// The claim grows with what has arrived, so that a length which is only stated holds nothing.
absl::Status HttpConnection::ClaimBody() {
  std::string& body = parser_->body();
  size_t room = body.size() + input_.size();
  if (const std::optional<int64_t> stated = parser_->head().content_length) {
    room = RoomForStatedBody(*stated, room);
  } else if (room > body.capacity()) {
    room = std::max(room, 2 * body.capacity());
  }
  room = std::max(room, body.capacity());
  RETURN_IF_ERROR(body_claim_.Resize(BytesToReceive(room)));
  body.reserve(room);
  return absl::OkStatus();
}

void HttpConnection::OnBody() {
  state_ = State::kWaiting;
  timer_.Cancel();
  input_.shrink_to_fit();
  const Lane lane = endpoint_->lane.value_or(door_.LaneFor(std::ssize(parser_->body())));
  relay_ = std::make_shared<Relay>(door_, static_cast<Relay::Client&>(*this));
  relay_->Start(lane, std::move(body_claim_),
                [site = site_, endpoint = endpoint_, &budget = door_.budget(), id = request_id_,
                 account = std::move(account_), body = std::move(parser_->body())](
                    std::function<void()> wake, bool may_compile) mutable {
                  return endpoint->respond({id, may_compile ? std::move(body) : body,
                                            std::move(wake), budget, may_compile, account});
                });
}

void HttpConnection::Refuse(const absl::Status& error) {
  if (endpoint_ != nullptr && endpoint_->note_unread) endpoint_->note_unread(request_id_, error);
  endpoint_ = nullptr;
  std::string().swap(parser_->body());
  body_claim_.Release();
  Respond(site_->Error(parser_->head(), error));
}

void HttpConnection::OpenStream() {
  is_streaming_ = true;
  HttpAnswer head{.content_type = "text/event-stream; charset=utf-8",
                  .headers = {{"X-Accel-Buffering", "no"}}};  // Or nginx holds the stream back.
  if (parser_->head().is_http_11) head.headers.emplace_back("Transfer-Encoding", "chunked");
  QueueHead(std::move(head));
  Write();
}

void HttpConnection::Send(ReplyPart part) {
  if (is_streaming_) return QueueEvents(std::string(part.data), part.is_last);
  RespondWith({}, std::move(part.data));
}

void HttpConnection::Fail(const absl::Status& error) {
  HttpAnswer answer = site_->Error(parser_->head(), error);
  if (!is_streaming_) return Respond(std::move(answer));
  const std::string name = answer.event.empty() ? "" : fmt::format("event: {}\n", answer.event);
  QueueEvents(fmt::format("{}data: {}\n\n", name, answer.body), /*are_last=*/true);
}

void HttpConnection::Respond(HttpAnswer answer) {
  absl::Cord body(std::move(answer.body));
  RespondWith(std::move(answer), std::move(body));
}

void HttpConnection::RespondWith(HttpAnswer head, absl::Cord body) {
  if (head.status != 204) head.headers.emplace_back("Content-Length", std::to_string(body.size()));
  QueueHead(std::move(head));
  if (parser_->head().method != "HEAD") output_.Append(std::move(body));
  state_ = State::kEnding;
  Write();
}

void HttpConnection::QueueHead(HttpAnswer answer) {
  HttpHeaders headers = site_->guard.CorsHeaders(parser_->head());
  headers.emplace_back("Content-Type", answer.content_type);
  headers.emplace_back("Cache-Control", "no-store");
  headers.emplace_back("X-Content-Type-Options", "nosniff");
  if (!request_id_.empty()) headers.emplace_back("X-Request-Id", request_id_);
  if (!KeepsAlive()) headers.emplace_back("Connection", "close");
  std::ranges::move(answer.headers, std::back_inserter(headers));
  output_.Append(FormatHead(answer.status, headers));
}

void HttpConnection::QueueEvents(std::string_view events, bool are_last) {
  const bool is_chunked = parser_->head().is_http_11;
  if (!events.empty()) output_.Append(is_chunked ? FormatChunk(events) : std::string(events));
  if (are_last && is_chunked) output_.Append(FormatChunk({}));
  if (are_last) state_ = State::kEnding;
  Write();
}

void HttpConnection::Write() {
  if (is_answering()) timer_.Set(kWriteTimeout, [this] { Close(); });
  if (!writing_.empty()) return;
  writing_ = std::string(output_.Subcord(0, kBulkBytes));
  output_.RemovePrefix(writing_.size());
  stream_->WriteAll(writing_, [self = shared_from_this()](size_t written) {
    std::string().swap(self->writing_);
    written == 0 ? self->Close() : self->OnWritten();
  });
}

void HttpConnection::OnWritten() {
  if (state_ == State::kClosed) return;
  if (!output_.empty()) return Write();
  if (state_ == State::kWaiting && is_streaming_) {
    timer_.Set(kLongestSilence, [this] { QueueEvents(": waiting\n\n", false); });
    return relay_->NoteSent();
  }
  if (state_ != State::kEnding) return;
  relay_.reset();
  claim_.Release();
  endpoint_ = nullptr;
  if (KeepsAlive()) return AwaitRequest();
  state_ = State::kLingering;
  stream_->EndOutput(/*peer_has_finished=*/parser_->is_done());
  // A body may still be on its way, from a client that reads only once it has sent all of it.
  if (!parser_->is_done()) parser_.reset();
  std::string().swap(input_);
  timer_.Set(parser_ ? kLinger : kReadTimeout, [this] { Close(); });
  Read();
}

bool HttpConnection::KeepsAlive() const {
  return parser_->is_done() && parser_->head().keeps_alive;
}

// Apart from the request's body and the reply.
int64_t HttpConnection::HeldBytes() const {
  constexpr int64_t kOwnBytes = 1536;
  const size_t buffers = reading_.size() + input_.capacity() + output_.size() + writing_.size();
  return kOwnBytes + stream_->held_bytes() + (parser_ ? parser_->head_bytes() : 0) +
         static_cast<int64_t>(buffers);
}

void HttpConnection::Close() {
  if (state_ == State::kClosed) return;
  const std::shared_ptr<HttpConnection> self = shared_from_this();
  if (state_ == State::kBody && endpoint_->note_unread) {
    endpoint_->note_unread(request_id_, Cancelled("the client closed the connection"));
  }
  state_ = State::kClosed;
  seat_.Leave();
  timer_.Cancel();
  relay_.reset();
  stream_->Close();
  on_close_(*this);
}

}  // namespace plimsoll
