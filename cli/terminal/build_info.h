#ifndef PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_
#define PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_

#include <string>

namespace plimsoll {

// For --version: a line with the release and commit, then one for each CUDA module with its CUDA
// and NCCL versions and GPU architectures. Loads no NVIDIA library.
std::string BuildInfo();

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_
