// The operation of a mixture of experts, as a series of kernels.
#ifndef PLIMSOLL_KERNELS_CUDA_MIXTURES_H_
#define PLIMSOLL_KERNELS_CUDA_MIXTURES_H_

#include "kernels/cuda/device.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

void RunExperts(Device& device, Workspace workspace, const ExpertsArgs& args);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MIXTURES_H_
