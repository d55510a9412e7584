#include "coordinator/net/relay.h"

#include <malloc.h>

#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

// A client that takes longer than this over one part is behind, and is not waited for when memory
// is short.
constexpr absl::Duration kStall = absl::Seconds(1);
constexpr absl::Duration kRoomRetryPeriod = absl::Milliseconds(250);
// A backlog is claimed in whole steps, so a short answer never waits once it has begun.
constexpr int64_t kBacklogStepBytes = 4 * kKiB;

// Where a request of that lane goes if its grammar is new. A medium one needs the large lane's
// share of the memory to be read again.
Lane LaneToCompileOn(Lane lane) {
  if (lane == Lane::kSmall) return Lane::kGrammar;
  return lane == Lane::kMedium ? Lane::kLarge : lane;
}

ReplyOr MakeOrCatch(const Relay::MakeReply& make, std::function<void()> wake, bool may_compile) {
  try {
    return make(std::move(wake), may_compile);
  } catch (const std::exception& error) {
    return Internal("the request failed in the coordinator: {}", error.what());
  }
}

}  // namespace

struct Relay::Work {
  Claim body;
  MakeReply make;
  ChooseLane choose_lane;
};

// A place in a lane's queue. The work goes to whoever takes it first: the lane to run it, or the
// relay to free it.
class Relay::Turn {
 public:
  explicit Turn(Work work) : work_(std::make_shared<Work>(std::move(work))) {}

  std::shared_ptr<Work> Take() {
    const std::lock_guard lock(mutex_);
    return std::move(work_);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Work> work_;
};

Relay::Relay(FrontDoor& door, Client& client)
    : door_(door), client_(client), backlog_(door.budget()), timer_(door.loop()) {}

// Ending a generation takes the coordinator's lock and writes to the log. As a task, that gives way
// to other connections when thousands of clients leave at once.
Relay::~Relay() {
  if (turn_) turn_->Take();
  if (reply_) door_.loop().Post([reply = std::shared_ptr(std::move(reply_))] {});
}

void Relay::Start(Lane lane, Claim body, MakeReply make, ChooseLane choose_lane) {
  turn_ = std::make_shared<Turn>(Work{std::move(body), std::move(make), std::move(choose_lane)});
  timer_.Set(door_.timeouts().lane, [this] {
    if (!turn_->Take()) return;  // It is being worked on.
    Fail(ResourceExhausted("the request waited {} behind others to be read; try again soon",
                           absl::FormatDuration(door_.timeouts().lane)));
  });
  door_.Post(lane,
             [&loop = door_.loop(), weak = weak_from_this(), wake = NewWake(), lane, turn = turn_] {
               std::shared_ptr<Work> work = turn->Take();
               if (!work) return;
               const auto move_to = [&](Lane next) {
                 loop.Post([weak, next, work = std::move(work)] {
                   const std::shared_ptr<Relay> relay = weak.lock();
                   if (relay) relay->Start(next, std::move(work->body), std::move(work->make));
                 });
               };
               if (work->choose_lane) return move_to(work->choose_lane());
               const bool may_compile = LaneToCompileOn(lane) == lane;
               auto reply = std::make_shared<ReplyOr>(MakeOrCatch(work->make, wake, may_compile));
               if (!may_compile && reply->status() == MustCompile()) {
                 return move_to(LaneToCompileOn(lane));
               }
               work.reset();
               loop.Post([weak, reply = std::move(reply)] {
                 if (const std::shared_ptr<Relay> relay = weak.lock())
                   relay->Begin(std::move(*reply));
               });
               if (lane == Lane::kLarge) malloc_trim(0);  // Or the process would stay at its peak.
             });
}

void Relay::NoteSent() {
  if (!std::exchange(is_sending_, false)) return;
  timer_.Cancel();
  stalled_bytes_.reset();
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
  turn_.reset();
  timer_.Cancel();
  if (!reply.ok()) return client_.Fail(reply.status());
  reply_ = *std::move(reply);
  if (reply_->is_stream()) client_.OpenStream();
  Advance();
}

// Every token wakes it, so the claim follows the backlog even while nothing can be sent.
void Relay::Advance() {
  if (!reply_) return;
  const absl::Status claimed = ClaimBacklog();
  if (is_sending_) {
    if (stalled_bytes_ && !claimed.ok()) client_.Drop();
    return;
  }
  if (!claimed.ok()) return AwaitRoom(claimed);
  lacks_room_since_.reset();
  absl::StatusOr<std::optional<ReplyPart>> next = reply_->Next();
  if (!next.ok()) return Fail(next.status());
  ClaimBacklog().IgnoreError();  // A refusal counts before it reads any more.
  if (!next->has_value()) return;
  is_sending_ = true;
  if (reply_->is_stream()) {
    timer_.Set(kStall, [this, part_bytes = static_cast<int64_t>((*next)->data.size())] {
      stalled_bytes_ = part_bytes;
      Advance();
    });
  }
  client_.Send(**std::move(next));
}

absl::Status Relay::ClaimBacklog() {
  const int64_t bytes = stalled_bytes_.value_or(0) + reply_->backlog_bytes();
  return backlog_.ResizeRunning(bytes / kBacklogStepBytes * kBacklogStepBytes);
}

// Others' memory is no reason to lose the work so far. A reply that is not read pauses its request.
// If all are waiting for each other, the first to give up makes room for the rest.
void Relay::AwaitRoom(const absl::Status& refusal) {
  if (!lacks_room_since_) lacks_room_since_ = MonotonicNow();
  const bool is_too_late = MonotonicNow() - *lacks_room_since_ >= door_.timeouts().memory;
  if (is_too_late || !absl::IsResourceExhausted(refusal)) return Fail(refusal);
  timer_.Set(kRoomRetryPeriod, [this] { Advance(); });
}

void Relay::Fail(const absl::Status& error) {
  reply_.reset();
  backlog_.Release();
  client_.Fail(error);
}

}  // namespace plimsoll
