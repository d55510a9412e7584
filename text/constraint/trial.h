#ifndef PLIMSOLL_TEXT_CONSTRAINT_TRIAL_H_
#define PLIMSOLL_TEXT_CONSTRAINT_TRIAL_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace plimsoll {

enum class TrialEnd { kFinished, kOutOfTime, kOutOfMemory, kCrashed };

// Finds out whether `work` keeps within limits, by running it in a copy of this process. Nothing
// that it does has any effect here. The copy has only the calling thread, so `work` must take no
// lock that another thread uses, but for the allocator's.
absl::StatusOr<TrialEnd> RunTrial(const std::function<void()>& work, absl::Duration cpu_time,
                                  int64_t memory_bytes);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_TRIAL_H_
