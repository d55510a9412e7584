// Which workers are left out of plans because they keep failing, and for how long.
#ifndef PLIMSOLL_COORDINATOR_FLEET_WORKER_BACKOFF_H_
#define PLIMSOLL_COORDINATOR_FLEET_WORKER_BACKOFF_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/fleet/roster.h"

namespace plimsoll {

// A device's record outlasts its process and its connection, but not its host's daemon, so whoever
// mends a worker and starts it again has it back at once.
class WorkerBackoff {
 public:
  // `roster` must outlive it.
  explicit WorkerBackoff(Roster& roster) : roster_(roster) {}

  // Leaves the worker out of plans for a pause, which doubles with each recent failure.
  void SetAside(WorkerId id, std::string_view reason, absl::Time now);
  // Records that a worker of the plan was lost. Call it before the worker leaves the roster.
  void NoteLoss(WorkerId id, absl::Time now);
  // Records that the last process on that device crashed in a step. Call it before Admit.
  void NoteCrash(const std::string& device, absl::Time now);
  // Sets a newcomer aside if it has crashed or been lost too often.
  void Admit(WorkerId id, absl::Time now);

  // Whether it has been set aside lately, so that a plan with it may well fail.
  bool IsDoubtful(WorkerId id) const;

  void NoteServing(WorkerId id);
  void NoteLinkFailure(const std::vector<WorkerId>& suspects);
  // Nobody can tell which end of a link is at fault. Of the workers that may be, this returns the
  // likeliest, once it has been among them twice since it served: a single failure may be a peer's
  // death.
  std::optional<WorkerId> BlameForLink(const std::vector<WorkerId>& suspects, WorkerId reporter);

  // Undoes SetAside, for a failure that was the model's.
  void Pardon(WorkerId id);
  // Takes back those of `ids` whose pause is over, and says whether there were any. Pauses are cut
  // short while requests wait for want of workers.
  bool Release(const std::vector<WorkerId>& ids, absl::Time now, bool is_short_of_workers);

 private:
  struct Record {
    int failures = 0;
    int crashes = 0;
    int link_failures = 0;  // That it may have caused since it last served.
    int times_blamed = 0;
    bool has_served = false;
    bool was_set_aside = false;
    absl::Time until = absl::InfinitePast();
  };
  using Key = std::string;  // A DeviceKey.

  Key KeyOf(WorkerId id) const;
  Record RecordOf(WorkerId id) const;
  void Forget(absl::Time now);
  Record& AddFailure(WorkerId id, absl::Time now);
  void Suspend(WorkerId id, std::string_view reason, absl::Time now, absl::Time until);

  Roster& roster_;
  std::map<Key, Record> records_;
  absl::Time forgets_at_ = absl::InfinitePast();  // Every tick would be needlessly often.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_WORKER_BACKOFF_H_
