#ifndef PLIMSOLL_KERNELS_CUDA_RUNTIME_NCCL_NETWORK_H_
#define PLIMSOLL_KERNELS_CUDA_RUNTIME_NCCL_NETWORK_H_

#include <memory>

#include "kernels/backend.h"
#include "kernels/cuda/runtime/runtime_stream.h"

namespace plimsoll::cuda {

// Its communicators block, queue their work on `stream`, and must be destroyed before it is.
// Destroying one makes the stream forget its recordings, which NCCL would otherwise wait for.
std::unique_ptr<DeviceNetwork> CreateNcclNetwork(RuntimeStream& stream, int64_t card_bytes);

// Of the library that was loaded: 22809 for 2.28.9.
int NcclVersion();

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_RUNTIME_NCCL_NETWORK_H_
