#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_

#include <cstdint>

namespace plimsoll {

// An end of an epoch that the steps in flight may have caused. A worker that is killed, frozen or
// cut off makes none. The news of a crash can come some epochs later.
struct Incident {
  enum Kind {
    kCrash,  // A worker's process crashed, or its device reported a failure.
    kStall,  // Every worker was alive, and none made progress.
  };

  int64_t epoch = 0;
  Kind kind = kCrash;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_
