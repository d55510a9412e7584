// How an API answers a request's body, whichever protocol carried it.
#ifndef PLIMSOLL_COORDINATOR_NET_ENDPOINT_H_
#define PLIMSOLL_COORDINATOR_NET_ENDPOINT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "coordinator/net/front_door.h"

namespace plimsoll {

class Account;

// Bytes of an HTTP body, or one gRPC message.
struct ReplyPart {
  absl::Cord data;
  bool is_last = false;
};

// Made on a lane, and then read on the event loop, so Next must neither wait nor work for long. It
// is destroyed when its last part has been sent or the client has gone.
class Reply {
 public:
  virtual ~Reply() = default;

  // Called once the part before has been sent. After it returns nothing, it is not called again
  // until CallInput::wake is. An error ends the reply.
  virtual absl::StatusOr<std::optional<ReplyPart>> Next() = 0;
  // If not, its first part is its last.
  virtual bool is_stream() const = 0;
  // The memory that it has come to hold beyond its own claims: what has been generated and not yet
  // sent. The relay claims that, and does not call Next while there is no room.
  virtual int64_t backlog_bytes() const { return 0; }
};

struct CallInput {
  std::string id;  // Empty unless the endpoint has an id_prefix.
  std::string body;
  // Has the reply's Next called. It may be called from any thread, even after the call has ended.
  std::function<void()> wake;
  MemoryBudget& budget;
  bool may_compile;                  // For Request::may_compile.
  std::shared_ptr<Account> account;  // Of the key that the client showed, if it needed one.
};

using ReplyOr = absl::StatusOr<std::unique_ptr<Reply>>;

struct Endpoint {
  // Called on a lane, and only for a client that has shown its key.
  std::function<ReplyOr(CallInput)> respond;
  std::optional<Lane> lane;  // Absent: by the size of the body.
  // If not empty, each call gets an id, which the client is told as X-Request-Id.
  std::string_view id_prefix;
  // If set, it hears of each call with a key whose body was refused or never came.
  std::function<void(const std::string& id, const absl::Status& why)> note_unread;
};

// A reply of one part.
ReplyOr WholeReply(absl::Cord data, MemoryBudget& budget);

// The refusal of a body or message of more than kMaxRequestBytes.
absl::Status BodyTooLarge();

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_ENDPOINT_H_
