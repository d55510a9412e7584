// The workers that are there: it admits them, keeps in touch with them, remembers their failures
// and leases each to a replica or to the pool of spares. It knows no model and no plan. A state
// machine with no threads and no clock: the caller sets the time before each event, and messages go
// out through WorkerConnections.
#ifndef PLIMSOLL_COORDINATOR_FLEET_FLEET_H_
#define PLIMSOLL_COORDINATOR_FLEET_FLEET_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/fleet/journal.h"
#include "coordinator/fleet/roster.h"
#include "coordinator/fleet/worker_backoff.h"

namespace plimsoll {

// Whoever has workers on lease, and so hears what becomes of them.
class Lessee {
 public:
  virtual ~Lessee() = default;

  virtual void OnLeased(WorkerId id) = 0;
  // Any message that names an epoch of this coordinator's.
  virtual void OnMessage(WorkerId id, const v1::WorkerMessage& message) = 0;
  // The worker is still in the roster, so that it can be blamed. The lessee must Dismiss it.
  virtual void OnLost(WorkerId id, std::string_view reason) = 0;
  // A process that was lost while it served `epoch` turns out to have crashed. `device` is its
  // DeviceKey.
  virtual void OnCrash(int64_t epoch, const std::string& device) = 0;
};

class Fleet {
 public:
  // `incarnation` tells this coordinator's epochs from those of any before it.
  explicit Fleet(uint64_t incarnation) { latest_epoch_.set_incarnation(incarnation); }
  Fleet(const Fleet&) = delete;

  // Call before any worker joins. `lessee` must last until the fleet's last event.
  void LeaseNewcomersTo(Lessee& lessee) { lessee_ = &lessee; }

  // The events.
  void SetTime(absl::Time now) { now_ = now; }
  absl::StatusOr<WorkerId> Join(const v1::Hello& hello, WorkerConnection* link);
  void Receive(WorkerId id, const v1::WorkerMessage& message);
  void Lose(WorkerId id, std::string_view reason);
  // Call several times a second. Returns the time since the last call, less any for which the
  // coordinator itself was stopped or starved.
  absl::Duration Tick();

  // Moves a worker that its present lessee has let go of.
  void Lease(WorkerId id, Lessee& lessee);
  // Call before destroying a lessee, which must have no worker left.
  void Forget(const Lessee& lessee);

  // For lessees. The lists are in the roster's order.
  std::vector<WorkerId> LeasedTo(const Lessee& lessee) const;
  std::vector<WorkerId> UsableBy(const Lessee& lessee) const;
  // No two epochs have the same number, whoever starts them.
  v1::Epoch NewEpoch();
  void Send(WorkerId id, const v1::Epoch& epoch, v1::CoordinatorMessage message);
  // Ends the worker's stream and its membership.
  void Dismiss(WorkerId id);
  void Note(LogLevel level, std::string_view text);

  absl::Time now() const { return now_; }
  uint64_t incarnation() const { return latest_epoch_.incarnation(); }
  Roster& roster() { return roster_; }
  const Roster& roster() const { return roster_; }
  WorkerBackoff& backoff() { return backoff_; }
  const Journal& journal() const { return journal_; }

 private:
  // A process that ended before it had answered the survey that followed its last step.
  struct LostProcess {
    std::string host;
    int supervisor_pid = 0;
    int pid = 0;
    int64_t epoch = 0;
    Lessee* lessee = nullptr;
  };

  void NoteCrashBefore(const v1::Hello& hello);
  void OnHeartbeat(Member& member, const v1::Heartbeat& vitals);

  Roster roster_;
  WorkerBackoff backoff_{roster_};
  Journal journal_;
  Lessee* lessee_ = nullptr;
  v1::Epoch latest_epoch_;
  absl::Time now_;  // Of the event in hand.
  absl::Time last_tick_ = absl::InfiniteFuture();
  absl::Time last_heartbeat_ = absl::InfinitePast();
  std::deque<LostProcess> lost_processes_;  // The latest, whose successors may report a crash.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_FLEET_H_
