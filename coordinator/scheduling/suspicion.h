#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_SUSPICION_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_SUSPICION_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "coordinator/scheduling/incident.h"

namespace plimsoll {

// Whether a request is what keeps failing the workers: a poison request. Any interruptions make it
// a suspect, which runs alone, but only incidents are evidence against it. Progress clears it.
// Crashes of one device may be that device's fault, so they count for little while another could
// take the request.
class Suspicion {
 public:
  // The epoch ended with the request in flight. `now` is on any clock, the same as IsResting's.
  void NoteInterruption(int64_t epoch, bool was_alone, absl::Duration now);
  // Ignored unless it interrupted this request, which may come to `most_tokens`.
  void NoteIncident(const Incident& incident, int64_t most_tokens);
  // The workers have computed its prompt up to `position`.
  void NotePromptRead(int position);
  void NoteToken();
  // It goes to a replica with another clock.
  void NoteMove() { rests_until_ = absl::ZeroDuration(); }

  bool is_suspect() const;
  // One that is interrupted again and again lets the others go first, for longer each time.
  bool IsResting(absl::Duration now) const { return now < rests_until_; }
  // Not OK once the evidence is enough to fail it.
  absl::Status Verdict() const;

 private:
  struct Interruption {
    int64_t epoch = 0;
    bool was_alone = false;
    bool stalled = false;
    std::set<std::string> crashed_devices;
    bool had_no_other_device = false;
  };

  std::vector<Interruption> interruptions_;  // The latest, since it last made progress.
  int tokens_ = 0;                           // Gained since the last of them.
  int furthest_position_ = 0;
  absl::Duration rests_until_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_SUSPICION_H_
