// The CUDA back end, with its real kernels, on a model of a card that runs on the calling thread.
// It is slow, so keep shapes small. It has no network.
#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/cuda/stream.h"

namespace plimsoll::cuda {

// Real limits, except for the number of multiprocessors: few enough that small shapes loop, and
// many enough that they are split.
inline constexpr DeviceLimits kEmulatedPascal{61, 2, 48 << 10, 3 << 20};
inline constexpr DeviceLimits kEmulatedTuring{75, 3, 64 << 10, 4 << 20};
inline constexpr DeviceLimits kEmulatedAmpere{86, 4, 99 << 10, 6 << 20};
inline constexpr DeviceLimits kEmulatedHopper{90, 5, 227 << 10, 50 << 20};

absl::StatusOr<std::unique_ptr<Backend>> CreateEmulatedBackend(
    const DeviceLimits& limits = kEmulatedHopper);

using LaunchWatcher =
    std::function<void(const Kernel&, const LaunchShape&, const void* parameters)>;

// Runs no kernel, and shows each launch to `watcher`. So shapes may be of any size, and pointers
// need not lead anywhere. A call of cuBLAS shows as a kernel named "cublas".
absl::StatusOr<std::unique_ptr<Backend>> CreateWatchedBackend(const DeviceLimits& limits,
                                                              LaunchWatcher watcher);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_EMULATED_BACKEND_H_
