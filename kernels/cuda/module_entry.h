// The symbols that libplimsoll_cuda.so exports. The module and the executable come from one
// build, so C++ types may cross between them.
#ifndef PLIMSOLL_KERNELS_CUDA_MODULE_ENTRY_H_
#define PLIMSOLL_KERNELS_CUDA_MODULE_ENTRY_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {

struct CudaBuild {
  int cuda_version = 0;            // 12090 for 12.9
  const char* architectures = "";  // "sm_75, sm_86"
};

}  // namespace plimsoll

extern "C" __attribute__((visibility("default"))) void PlimsollDescribeCudaBuild(
    plimsoll::CudaBuild& build);

// Unimplemented, here or from the back end, means that the build has no code for the card.
extern "C" __attribute__((visibility("default"))) void PlimsollCreateCudaBackend(
    int ordinal, absl::StatusOr<std::unique_ptr<plimsoll::Backend>>& backend);

#endif  // PLIMSOLL_KERNELS_CUDA_MODULE_ENTRY_H_
