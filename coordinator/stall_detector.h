#ifndef PLIMSOLL_COORDINATOR_STALL_DETECTOR_H_
#define PLIMSOLL_COORDINATOR_STALL_DETECTOR_H_

#include <algorithm>

#include "absl/time/time.h"
#include "proto/liveness.h"

namespace plimsoll {

// Notices steps with which no device gets on, though every worker is alive: one hangs, or two
// cannot reach each other. A very slow link looks the same, so each stall doubles the next plan's
// limit, and a mistake is not made for ever.
class StallDetector {
 public:
  // When a plan starts to serve.
  void Start(absl::Duration limit, absl::Time now) {
    limit_ = std::min(limit * (1 << doublings_), kLongestStep);
    started_ = last_progress_ = now;
  }

  // Also while no step is in flight.
  void NoteProgress(absl::Time now) { last_progress_ = now; }
  bool IsStalled(absl::Time now) const { return now - last_progress_ > limit_; }
  absl::Duration limit() const { return limit_; }

  // When that plan ends.
  void Stop(absl::Time now) {
    if (!IsStalled(now) || last_progress_ - started_ > kGoodRun) doublings_ = 0;
    if (IsStalled(now)) doublings_ = std::min(doublings_ + 1, kMostDoublings);
  }

 private:
  static constexpr absl::Duration kGoodRun = absl::Minutes(10);
  static constexpr int kMostDoublings = 10;

  int doublings_ = 0;
  absl::Duration limit_;
  absl::Time started_;
  absl::Time last_progress_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_STALL_DETECTOR_H_
