#include "cli/terminal/build_info.h"

#include "base/version.h"

namespace plimsoll {

std::string BuildInfo() { return std::string("plimsoll ") + Version() + "\n" PLIMSOLL_GPU_SUPPORT; }

}  // namespace plimsoll
