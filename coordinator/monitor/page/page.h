// The status page, which the build makes from the other files in this folder.
#ifndef PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_
#define PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_

namespace plimsoll {

struct StatusPage {
  const char* html;
  const char* style_digest;  // SHA-256, in hexadecimal.
  const char* script_digest;
};

extern const StatusPage kStatusPage;

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_PAGE_PAGE_H_
