#include "coordinator/net/upload_deadline.h"

#include <utility>

#include "base/status.h"

namespace plimsoll {
namespace {

void CheckUploadLater(Timer& timer, absl::Duration period, absl::Duration left,
                      WatchedUpload upload) {
  const int64_t before = upload.received_bytes();
  timer.Set(period, [&timer, period, left, before, upload = std::move(upload)] {
    if (upload.received_bytes() - before < kKiB) {
      upload.refuse(DeadlineExceeded("less than 1 KiB of the request arrived in {}",
                                     absl::FormatDuration(period)));
    } else if (left <= period) {
      upload.refuse(DeadlineExceeded("the request did not arrive within {}",
                                     absl::FormatDuration(kReadTimeout)));
    } else {
      CheckUploadLater(timer, period, left - period, upload);
    }
  });
}

}  // namespace

void SetUploadDeadline(Timer& timer, const DoorTimeouts& timeouts, WatchedUpload upload) {
  CheckUploadLater(timer, timeouts.upload_progress, kReadTimeout, std::move(upload));
}

}  // namespace plimsoll
