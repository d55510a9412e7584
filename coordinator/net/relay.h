#ifndef PLIMSOLL_COORDINATOR_NET_RELAY_H_
#define PLIMSOLL_COORDINATOR_NET_RELAY_H_

#include <functional>
#include <memory>
#include <optional>

#include "coordinator/net/endpoint.h"

namespace plimsoll {

// Has a reply made on a lane, and passes it to the client part by part, as fast as the client
// reads. While it waits for either, it has no thread and polls nothing. It claims the memory that
// the reply comes to hold. For the event loop's thread alone. Destroying it abandons the request.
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
  // Takes those fields of CallInput. Unless `may_compile`, it may be called again.
  using MakeReply = std::function<ReplyOr(std::function<void()> wake, bool may_compile)>;
  using ChooseLane = std::function<Lane()>;

  Relay(FrontDoor& door, Client& client);
  ~Relay();

  // `body` is the claim for what `make` holds. It is released when that has run. If there is a
  // `choose_lane`, that runs on `lane`, and `make` on the lane that it returns.
  void Start(Lane lane, Claim body, MakeReply make, ChooseLane choose_lane = nullptr);
  void NoteSent();

 private:
  struct Work;
  class Turn;

  std::function<void()> NewWake();
  void Begin(ReplyOr reply);
  void Advance();
  absl::Status ClaimBacklog();
  void AwaitRoom(const absl::Status& refusal);
  void Fail(const absl::Status& error);

  FrontDoor& door_;
  Client& client_;
  std::shared_ptr<Turn> turn_;  // Until there is a reply.
  std::unique_ptr<Reply> reply_;
  bool is_sending_ = false;
  std::optional<int64_t> stalled_bytes_;  // The size of the part, if the client is slow to take it.
  std::optional<absl::Time> lacks_room_since_;
  Claim backlog_;
  Timer timer_;  // For whatever it is waiting for: its turn, room, or the client.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RELAY_H_
