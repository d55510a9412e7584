// NVIDIA's libraries give their versions as one number.
#ifndef PLIMSOLL_BASE_NVIDIA_VERSION_H_
#define PLIMSOLL_BASE_NVIDIA_VERSION_H_

#include <string>

#include "fmt/core.h"

namespace plimsoll {

// "12.4" for 12040.
inline std::string CudaVersionName(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

// "2.28.9" for 22809.
inline std::string NcclVersionName(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_NVIDIA_VERSION_H_
