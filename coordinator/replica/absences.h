// What a replica could do without one of its devices. If it could do nothing, then that device's
// crashes are the only evidence that there will ever be against a poison request.
#ifndef PLIMSOLL_COORDINATOR_REPLICA_ABSENCES_H_
#define PLIMSOLL_COORDINATOR_REPLICA_ABSENCES_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/time/time.h"

namespace plimsoll {

// Devices are named by their DeviceKey.
class Absences {
 public:
  void NoteDeparture(const std::string& device, absl::Time now) {
    ForgetDepartures(now);
    departures_[device] = now;
  }

  void NoteArrival(const std::string& device) {
    departures_.erase(device);
    if (device != missed_device_) context_without_.reset();
  }

  // The devices that are not `left_out` hold `context`, which is 0 if no plan fits. That says
  // something of one device only if no other is left out, or has just gone and may well be back.
  void NoteContext(const std::set<std::string>& left_out, int context, absl::Time now) {
    ForgetDepartures(now);
    if (left_out.size() != 1 || !departures_.empty()) return;
    missed_device_ = *left_out.begin();
    context_without_ = context;
  }

  // The context that the others held while that device was last left out. Each absence counts once.
  std::optional<int> TakeContextWithout(const std::string& device) {
    return device == missed_device_ ? std::exchange(context_without_, std::nullopt) : std::nullopt;
  }

 private:
  void ForgetDepartures(absl::Time now) {
    std::erase_if(departures_,
                  [now](const auto& entry) { return now - entry.second > absl::Minutes(1); });
  }

  std::map<std::string, absl::Time> departures_;  // Of those that have not come back.
  std::string missed_device_;
  std::optional<int> context_without_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_ABSENCES_H_
