#include "worker/links/rendezvous.h"

#include "base/status.h"

namespace plimsoll {

void Rendezvous::Deliver(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  values_[key] = value;
  delivered_.notify_all();
}

absl::StatusOr<std::string> Rendezvous::Await(const std::string& key) {
  std::unique_lock lock(mutex_);
  if (delivered_.wait_for(lock, ended(), absl::ToChronoSeconds(kConnectTimeout),
                          [&] { return values_.contains(key); })) {
    return values_[key];
  }
  if (ended_.stop_requested()) return Cancelled("the epoch has ended");
  return DeadlineExceeded("no peer published '{}' within {}", key,
                          absl::FormatDuration(kConnectTimeout));
}

}  // namespace plimsoll
