#include "coordinator/scheduling/suspicion.h"

#include <algorithm>

#include "base/status.h"

namespace plimsoll {
namespace {

// One failure is nearly always a worker's own, so it costs a request nothing.
constexpr int kInterruptionsToSuspect = 2;
constexpr int kInterruptionsToRest = 4;
constexpr int kInterruptionsKept = 12;
constexpr absl::Duration kFirstRest = absl::Seconds(5);
constexpr int kCrashesToReject = 3;
constexpr int kCrashesAloneToReject = 2;
// Crashes that were all of one device. The pauses between them give an absent one time to return.
constexpr int kCrashesOfOneDeviceToReject = 6;
// A stall is far more often a device's or a link's, and each one doubles the time that is allowed.
constexpr int kStallsAloneToReject = 8;
// More than one, since a request may get through its prompt and then kill a worker by decoding.
constexpr int kTokensToClear = 4;

}  // namespace

void Suspicion::NoteInterruption(int64_t epoch, bool was_alone, absl::Duration now) {
  if (interruptions_.size() == kInterruptionsKept) interruptions_.erase(interruptions_.begin());
  interruptions_.push_back({epoch, was_alone});
  tokens_ = 0;
  const auto doublings = std::ssize(interruptions_) - kInterruptionsToRest;
  if (doublings >= 0) rests_until_ = now + kFirstRest * (1 << doublings);
}

void Suspicion::NoteIncident(const Incident& incident, int64_t most_tokens) {
  const auto found = std::ranges::find(interruptions_, incident.epoch, &Interruption::epoch);
  if (found == interruptions_.end()) return;
  found->stalled |= incident.kind == Incident::kStall;
  if (incident.kind == Incident::kCrash) found->crashed_devices.insert(incident.device);
  found->had_no_other_device |= incident.context_without.value_or(most_tokens) < most_tokens;
}

// Every attempt reads the prompt from its start, so only new ground counts.
void Suspicion::NotePromptRead(int position) {
  if (position <= furthest_position_) return;
  furthest_position_ = position;
  interruptions_.clear();
}

void Suspicion::NoteToken() {
  if (!interruptions_.empty() && ++tokens_ >= kTokensToClear) interruptions_.clear();
}

bool Suspicion::is_suspect() const { return interruptions_.size() >= kInterruptionsToSuspect; }

absl::Status Suspicion::Verdict() const {
  int crashes = 0;
  int crashes_alone = 0;
  int stalls_alone = 0;
  std::set<std::string_view> devices;  // That crashed while it ran alone.
  bool has_no_other_device = false;    // As of the latest such crash.
  for (const Interruption& one : interruptions_) {
    crashes += !one.crashed_devices.empty();
    stalls_alone += one.stalled && one.was_alone;
    if (!one.was_alone || one.crashed_devices.empty()) continue;
    ++crashes_alone;
    devices.insert(one.crashed_devices.begin(), one.crashed_devices.end());
    has_no_other_device = one.had_no_other_device;
  }
  const bool may_be_the_device = devices.size() < 2 && !has_no_other_device;
  const bool kills =
      crashes >= kCrashesToReject &&
      crashes_alone >= (may_be_the_device ? kCrashesOfOneDeviceToReject : kCrashesAloneToReject);
  if (!kills && stalls_alone < kStallsAloneToReject) return absl::OkStatus();
  return Unavailable(
      "the workers {} {} times in a row while computing this request, even with no other; see the "
      "coordinator's log",
      kills ? "failed" : "hung", kills ? crashes : stalls_alone);
}

}  // namespace plimsoll
