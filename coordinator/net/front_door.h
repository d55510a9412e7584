// What the HTTP and gRPC servers share: their threads, their memory and their descriptors.
#ifndef PLIMSOLL_COORDINATOR_NET_FRONT_DOOR_H_
#define PLIMSOLL_COORDINATOR_NET_FRONT_DOOR_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>

#include "absl/time/time.h"
#include "coordinator/net/connection_table.h"
#include "coordinator/net/event_loop.h"
#include "coordinator/request/memory_budget.h"

namespace plimsoll {

// For an idle connection, then for a request's headers, and then for its body.
inline constexpr absl::Duration kReadTimeout = absl::Seconds(120);
// How long a client may go without reading any of its answer.
inline constexpr absl::Duration kWriteTimeout = absl::Minutes(5);

// The deadlines that tests shorten.
struct DoorTimeouts {
  // For each further KiB of a body or message.
  absl::Duration upload_progress = absl::Seconds(20);
  // For a request's turn on its lane.
  absl::Duration lane = absl::Seconds(120);
  // For room in the budget, when a reply that is under way needs more.
  absl::Duration memory = absl::Seconds(60);
};

// Where a request is parsed, rendered and tokenised. Each lane is a thread that takes one request
// at a time, so the memory for that work is bounded, and a request waits only for others of its
// size.
enum class Lane {
  kSmall,
  kMedium,
  kLarge,
  kGrammar,  // For a small request whose grammar is new, since compiling can take seconds.
  kPlanning,
  kExamination,  // It waits for the hosts, for minutes at worst.
  kModels,       // It opens a model for `plimsoll load`, which may download.
  kLoop,         // No thread but the event loop's, for what takes no time and must not wait.
};

// Every connection and call lives on the thread of loop(), and so needs no lock.
class FrontDoor {
 public:
  explicit FrontDoor(int64_t request_memory = kDefaultRequestMemory, DoorTimeouts timeouts = {});

  EventLoop& loop() { return loop_; }
  MemoryBudget& budget() { return budget_; }
  const DoorTimeouts& timeouts() const { return timeouts_; }
  Lane LaneFor(int64_t body_bytes) const;

  // These are for the loop's thread.
  ConnectionTable& connections() { return connections_; }
  void Post(Lane lane, std::function<void()> work);
  // After large buffers were freed. The allocator would keep them for the thread that had them, and
  // then the threads' peaks would add up.
  void ReturnFreeMemory();

  // From any other thread: waits for the work that was posted, and for what that posts to the loop.
  void Flush();

 private:
  const DoorTimeouts timeouts_;
  MemoryBudget budget_;
  ConnectionTable connections_;
  std::atomic<bool> is_returning_memory_ = false;
  EventLoop loop_;
  std::array<std::optional<EventLoop>, static_cast<size_t>(Lane::kLoop)> lanes_;  // From first use.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_FRONT_DOOR_H_
