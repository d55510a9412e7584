#ifndef PLIMSOLL_KERNELS_CUDA_RUNTIME_DRIVER_MEMORY_H_
#define PLIMSOLL_KERNELS_CUDA_RUNTIME_DRIVER_MEMORY_H_

#include <cstdint>
#include <optional>
#include <string>

namespace plimsoll::cuda {

// A card's free memory by the driver's management library, which unlike the CUDA runtime can tell
// before this process has a context. Nothing where that library is missing.
std::optional<int64_t> FreeBytesByDriver(const std::string& uuid);

// "535.183.01", by the same library. Empty without it.
std::string DriverRelease();

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_RUNTIME_DRIVER_MEMORY_H_
