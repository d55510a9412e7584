// Everything that needs CUDA is in a module that is loaded on first use, so the executable starts
// on a host with no NVIDIA library. Modules lie beside the executable or in ../lib/plimsoll, and
// the executable knows nothing else of them.
#ifndef PLIMSOLL_KERNELS_CUDA_MODULE_H_
#define PLIMSOLL_KERNELS_CUDA_MODULE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend.h"

namespace plimsoll {

// The oldest toolkit among the modules, which the driver must at least run: 12 or 13, or 0 if there
// is no module. Does not touch the driver.
int BuildCudaMajor();

// Whether a module built for `architectures` ("sm_75, sm_80") runs on a card (86 for sm_86).
// Machine code serves the later cards of its own major version, and the newest one's PTX all later
// cards.
bool HasCodeFor(std::string_view architectures, int capability);

// All zero on a host with no driver or no card.
struct CudaDriver {
  int cards = 0;
  int cuda_version = 0;  // The newest that it runs: 12040 for 12.4.
};

absl::StatusOr<CudaDriver> AskCudaDriver();
// Why a build cannot use the driver's cards, and the cure.
absl::Status CheckCudaDriver(const CudaDriver& driver, int build_cuda_major);

// 0 on a host with no NVIDIA card. When there is a card but no way to use it (a build without CUDA,
// a driver that is too old), an error that gives the cause and the cure. Creates no CUDA context.
absl::StatusOr<int> CountCudaDevices();

// Loads the module that the driver and this card can run, opens the card, launches a test kernel,
// and warms every kernel and cuBLAS, so that Memory() reports what is really left.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(int ordinal);

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CUDA_MODULE_H_
