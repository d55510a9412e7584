#ifndef PLIMSOLL_BASE_VERSION_H_
#define PLIMSOLL_BASE_VERSION_H_

namespace plimsoll {

// "0.1.0+3f9c2ab14e": the release, and a digest of the sources.
const char* Version();

}  // namespace plimsoll

#endif  // PLIMSOLL_BASE_VERSION_H_
