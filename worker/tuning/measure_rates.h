#ifndef PLIMSOLL_WORKER_TUNING_MEASURE_RATES_H_
#define PLIMSOLL_WORKER_TUNING_MEASURE_RATES_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "kernels/backend.h"
#include "kernels/measured_rates.h"

namespace plimsoll {

// Times the blocks of a made-up model with weights of each of `types`, which is not empty. The
// model is larger on a faster device, and its weights take at most `most_bytes`. Each figure is the
// median of several rounds, of which only the first may end after `deadline`. The back end must
// have no workspace.
absl::StatusOr<MeasuredRates> MeasureRates(Backend& backend, std::span<const TensorType> types,
                                           int64_t most_bytes, absl::Time deadline);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_TUNING_MEASURE_RATES_H_
