#ifndef PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_CONNECTION_H_
#define PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_CONNECTION_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/cord.h"
#include "coordinator/net/http/byte_stream.h"
#include "coordinator/net/http/http_site.h"
#include "coordinator/net/relay.h"

namespace plimsoll {

// Answers the requests of one connection in turn. For the event loop's thread alone. A read is
// under way during an answer too, which is how it notices that the client has left.
class HttpConnection final : public std::enable_shared_from_this<HttpConnection>, Relay::Client {
 public:
  // `on_close` is called once, and may let go of the connection.
  HttpConnection(FrontDoor& door, std::shared_ptr<const HttpSite> site,
                 std::shared_ptr<ByteStream> stream, std::function<void(HttpConnection&)> on_close);

  void Start();
  // Sends `error` to a request under way, if that needs no waiting, and closes.
  void Stop(const absl::Status& error);
  bool is_answering() const { return state_ == State::kWaiting || state_ == State::kEnding; }

 private:
  enum class State {
    kHead,
    kBody,
    kWaiting,    // For the relay, which may have begun a stream.
    kEnding,     // All of the answer is in `output_`.
    kLingering,  // Closing with input unread would reset the connection, and lose the answer.
    kClosed,
  };

  void AwaitRequest();
  void Read();
  void OnRead(size_t bytes);
  void Parse();
  void OnHead();
  absl::Status ClaimBody();
  void OnBody();
  void Refuse(const absl::Status& error);

  void OpenStream() override;
  void Send(ReplyPart part) override;
  void Fail(const absl::Status& error) override;
  void Drop() override { Close(); }

  void Respond(HttpAnswer answer);
  void RespondWith(HttpAnswer head, absl::Cord body);
  void QueueHead(HttpAnswer answer);
  void QueueEvents(std::string_view events, bool are_last);
  void Write();
  void OnWritten();
  bool KeepsAlive() const;
  int64_t HeldBytes() const;
  void Close();

  FrontDoor& door_;
  const std::shared_ptr<const HttpSite> site_;
  const std::shared_ptr<ByteStream> stream_;
  const std::function<void(HttpConnection&)> on_close_;
  ConnectionTable::Seat seat_;
  Timer timer_;
  State state_ = State::kHead;
  std::vector<char> reading_;  // What the read under way fills.
  std::string input_;          // Read and not yet parsed.
  absl::Cord output_;          // Not yet written.
  std::string writing_;        // What the write under way sends; empty if there is none.
  bool is_reading_ = false;
  bool has_input_ended_ = false;

  // Of the present request.
  std::optional<HttpParser> parser_;
  const Endpoint* endpoint_ = nullptr;  // Once it has been let in.
  std::shared_ptr<Account> account_;
  std::string request_id_;
  Claim claim_;  // For the connection itself; the table counts an idle one.
  Claim body_claim_;
  std::shared_ptr<Relay> relay_;
  bool is_streaming_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_HTTP_HTTP_CONNECTION_H_
