#ifndef PLIMSOLL_WORKER_COMPUTE_FIRST_RUN_CHECK_H_
#define PLIMSOLL_WORKER_COMPUTE_FIRST_RUN_CHECK_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "kernels/backend.h"
#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// Compares the kernels that the shard will use with the CPU's, and turns off, with a warning, the
// paths that disagree. An error if that leaves none. A kernel that faults the card or hangs ends
// the process, and the next one does without it.
//
// Verdicts are kept under `cache_dir` for each build, card and driver, so a case runs only once. It
// does nothing on a CPU. The back end must have no workspace. `variant` ends the name of each case,
// so that other settings of the back end have verdicts of their own.
absl::Status ProveKernels(const ModelSpec& model, const Shard& shard, const Limits& limits,
                          Backend& backend, const std::string& cache_dir,
                          std::string_view variant = "");

// Part of a file's name, which changes with the card, its driver and the build.
std::string StampOfCard(const DeviceInfo& card);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_FIRST_RUN_CHECK_H_
