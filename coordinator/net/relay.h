#ifndef PLIMSOLL_COORDINATOR_NET_RELAY_H_
#define PLIMSOLL_COORDINATOR_NET_RELAY_H_

#include <functional>
#include <memory>

#include "coordinator/net/endpoint.h"

namespace plimsoll {

// Has a reply made on a lane, and passes it to the client part by part, as fast as the client
// reads. While it waits for either, it has no thread and polls nothing. For the event loop's thread
// alone. Destroying it abandons the request.
class Relay : public std::enable_shared_from_this<Relay> {
 public:
  // One protocol's end of a call. It owns the relay, and may destroy it in any of these.
  class Client {
   public:
    virtual ~Client() = default;
    // Before any part, if the reply is a stream.
    virtual void OpenStream() = 0;
    // Calls NoteSent when the part is on its way.
    virtual void Send(ReplyPart part) = 0;
    // Never while a part is being sent.
    virtual void Fail(const absl::Status& error) = 0;
    // The client is not reading, and there is no memory for what piles up.
    virtual void Drop() = 0;
  };
  // Takes what becomes CallInput::wake.
  using MakeReply = std::function<ReplyOr(std::function<void()> wake)>;

  Relay(FrontDoor& door, Client& client);
  ~Relay();

  // `body` is the claim for what `make` holds. It is released when that has run.
  void Start(Lane lane, Claim body, MakeReply make);
  void NoteSent();

 private:
  std::function<void()> NewWake();
  void Begin(ReplyOr reply);
  void Advance();

  FrontDoor& door_;
  Client& client_;
  std::unique_ptr<Reply> reply_;
  bool is_sending_ = false;
  Claim backlog_;
  Timer stall_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RELAY_H_
