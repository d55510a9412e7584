#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_

#include <cstdint>
#include <optional>
#include <string>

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
  std::string device;  // Of a crash: the DeviceKey.
  // Set if the other devices were tried without that one, and held only this context: 0 if no plan
  // fitted. A longer request has nowhere else to run.
  std::optional<int> context_without;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_INCIDENT_H_
