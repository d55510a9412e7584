// How the coordinator and the workers know that the others are still there.
#ifndef PLIMSOLL_PROTO_LIVENESS_H_
#define PLIMSOLL_PROTO_LIVENESS_H_

#include "absl/time/time.h"

namespace plimsoll {

// Heartbeats have threads of their own, so a slow load or a long prompt is not silence.
inline constexpr absl::Duration kHeartbeatPeriod = absl::Milliseconds(500);
// Requests wait for a silent worker, so the coordinator soon goes on without it.
inline constexpr absl::Duration kLongestWorkerSilence = absl::Seconds(4);
// Where haste gains nothing: of the coordinator, and of a worker whose download fills its link.
inline constexpr absl::Duration kLongestSilence = absl::Seconds(10);
// The time limit for steps in flight on which no device makes progress.
inline constexpr absl::Duration kLongestStall = absl::Seconds(5);
// The time limit for a step that does make progress: enough for a very large model on a CPU, behind
// others in a pipeline.
inline constexpr absl::Duration kLongestStep = absl::Minutes(30);

}  // namespace plimsoll

#endif  // PLIMSOLL_PROTO_LIVENESS_H_
