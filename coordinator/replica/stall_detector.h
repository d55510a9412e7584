#ifndef PLIMSOLL_COORDINATOR_REPLICA_STALL_DETECTOR_H_
#define PLIMSOLL_COORDINATOR_REPLICA_STALL_DETECTOR_H_

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "proto/liveness.h"

namespace plimsoll {

// Notices a step that makes no progress although every worker is alive: a device hangs, or two
// cannot reach each other. A very slow link looks the same, so each stall doubles the time limit of
// the next plan, and a slow cluster is not restarted for ever.
class StallDetector {
 public:
  // Call when a plan starts to serve.
  void Start(absl::Duration limit, absl::Time now) {
    limit_ = std::min(limit * (1 << doublings_), kLongestStep);
    started_ = last_progress_ = now;
    has_stalled_ = false;
  }

  // Call when a device makes progress, and also while no step is in flight.
  void NoteProgress(absl::Time when) { last_progress_ = std::max(last_progress_, when); }
  // True if the plan has stalled, and so must end.
  bool Check(absl::Time now) {
    has_stalled_ = now - last_progress_ > limit_;
    return has_stalled_;
  }
  absl::Duration limit() const { return limit_; }

  // Call when the plan ends. The silence before a worker is lost does not count as a stall.
  void Stop() {
    if (!has_stalled_ || last_progress_ - started_ > kGoodRun) doublings_ = 0;
    if (has_stalled_) doublings_ = std::min(doublings_ + 1, kMostDoublings);
  }
  // Call before the next plan starts. If a silent worker explains the stall, no link was slow.
  void NoteCauseFound() {
    if (std::exchange(has_stalled_, false)) --doublings_;
  }

 private:
  static constexpr absl::Duration kGoodRun = absl::Minutes(10);
  static constexpr int kMostDoublings = 10;

  int doublings_ = 0;
  bool has_stalled_ = false;
  absl::Duration limit_;
  absl::Time started_;
  absl::Time last_progress_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REPLICA_STALL_DETECTOR_H_
