#ifndef PLIMSOLL_KERNELS_CHECK_REPACK_CHECK_H_
#define PLIMSOLL_KERNELS_CHECK_REPACK_CHECK_H_

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace plimsoll {

// Sends a few small matrices from the CPU's packing through pinned memory to the card, and compares
// their bytes with those of a plain upload. DataLoss if they differ.
absl::Status CheckRepacking(Backend& card, TensorType type);

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_REPACK_CHECK_H_
