// The choice among the ways of multiplying.
#ifndef PLIMSOLL_KERNELS_CUDA_TIERS_H_
#define PLIMSOLL_KERNELS_CUDA_TIERS_H_

#include <optional>
#include <span>

#include "kernels/cuda/device.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

// One of kMatvec, kInt8Matmul, kMatmul and kBlas.
using Tier = KernelPath;

// Estimates, for a card that has not been timed.
ProductThresholds DefaultThresholds(const DeviceLimits& limits);

// These two count the path as taken. They give none if all that could do the work are off.
std::optional<Tier> ChooseTier(Device& device, const Input& input,
                               std::span<const Matrix> matrices);
std::optional<KernelPath> ChooseExpertsPath(Device& device, const ExpertsArgs& args);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_TIERS_H_
