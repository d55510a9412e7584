// The operations that multiply by dense weights, in the tier that tiers.h chooses.
#ifndef PLIMSOLL_KERNELS_CUDA_PRODUCTS_H_
#define PLIMSOLL_KERNELS_CUDA_PRODUCTS_H_

#include "kernels/cuda/device.h"
#include "kernels/cuda/launchers.h"

namespace plimsoll::cuda {

void RunQkv(Device& device, const Workspace& workspace, const QkvArgs& args);
void RunProjectNormed(Device& device, const Workspace& workspace, const ProjectNormedArgs& args);
void RunProject(Device& device, const Workspace& workspace, const ProjectArgs& args);
void RunGateUp(Device& device, const Workspace& workspace, const GateUpArgs& args);
void RunLogits(Device& device, const Workspace& workspace, const LogitsArgs& args);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_PRODUCTS_H_
