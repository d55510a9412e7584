// The status page, which the build makes from the other files in this folder.
#ifndef PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_
#define PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_

#include <string_view>

namespace plimsoll {

struct StatusPage {
  const char* html;
  std::string_view style_digest;  // The bytes of its SHA-256.
  std::string_view script_digest;
};

extern const StatusPage kStatusPage;

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_
