#ifndef PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_
#define PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_

#include <string>

namespace plimsoll {

// For --version: a line with the release and commit, then one with the CUDA and NCCL versions and
// the GPU architectures of the build. Loads no NVIDIA library.
std::string BuildInfo();

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_BUILD_INFO_H_
