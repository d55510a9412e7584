#include "coordinator/net/relay.h"

#include <malloc.h>

#include <atomic>
#include <exception>
#include <utility>

#include "base/status.h"

namespace plimsoll {
namespace {

// A client that takes longer than this over one part is behind, and is charged for its backlog.
constexpr absl::Duration kStall = absl::Seconds(1);

ReplyOr MakeOrCatch(const Relay::MakeReply& make, std::function<void()> wake) {
  try {
    return make(std::move(wake));
  } catch (const std::exception& error) {
    return Internal("the request failed in the coordinator: {}", error.what());
  }
}

}  // namespace

Relay::Relay(FrontDoor& door, Client& client)
    : door_(door), client_(client), backlog_(door.budget()), stall_(door.loop()) {}

// Ending a generation takes the coordinator's lock and writes to the log. As a task, that gives way
// to other connections when thousands of clients leave at once.
Relay::~Relay() {
  if (reply_) door_.loop().Post([reply = std::shared_ptr(std::move(reply_))] {});
}

void Relay::Start(Lane lane, Claim body, MakeReply make) {
  door_.Post(
      lane, [&loop = door_.loop(), weak = weak_from_this(), wake = NewWake(), lane,
             body = std::make_shared<Claim>(std::move(body)), make = std::move(make)]() mutable {
        if (weak.expired()) return;
        auto reply = std::make_shared<ReplyOr>(MakeOrCatch(std::exchange(make, nullptr), wake));
        body->Release();
        loop.Post([weak, reply = std::move(reply)] {
          if (const std::shared_ptr<Relay> relay = weak.lock()) relay->Begin(std::move(*reply));
        });
        if (lane == Lane::kLarge) malloc_trim(0);  // Or the process would stay at its peak.
      });
}

void Relay::NoteSent() {
  if (!std::exchange(is_sending_, false)) return;
  stall_.Cancel();
  backlog_.Release();
  // As a task, so that many busy streams take their turns between looks at the sockets.
  door_.loop().Post([weak = weak_from_this()] {
    if (const std::shared_ptr<Relay> relay = weak.lock()) relay->Advance();
  });
}

// However often it is called, one task at most is on the loop's queue.
std::function<void()> Relay::NewWake() {
  return [&loop = door_.loop(), weak = weak_from_this(),
          is_posted = std::make_shared<std::atomic<bool>>(false)] {
    if (is_posted->exchange(true)) return;
    loop.Post([weak, is_posted] {
      *is_posted = false;
      if (const std::shared_ptr<Relay> relay = weak.lock()) relay->Advance();
    });
  };
}

void Relay::Begin(ReplyOr reply) {
  if (!reply.ok()) return client_.Fail(reply.status());
  reply_ = *std::move(reply);
  if (reply_->is_stream()) client_.OpenStream();
  Advance();
}

void Relay::Advance() {
  if (!reply_ || is_sending_) return;
  absl::StatusOr<std::optional<ReplyPart>> next = reply_->Next();
  if (!next.ok()) {
    reply_.reset();
    return client_.Fail(next.status());
  }
  if (!next->has_value()) return;
  is_sending_ = true;
  if (reply_->is_stream()) {
    stall_.Set(kStall, [this, part_bytes = static_cast<int64_t>((*next)->data.size())] {
      if (!backlog_.Resize(part_bytes + reply_->backlog_bytes()).ok()) client_.Drop();
    });
  }
  client_.Send(**std::move(next));
}

}  // namespace plimsoll
