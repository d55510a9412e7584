#ifndef PLIMSOLL_WORKER_LINKS_RENDEZVOUS_H_
#define PLIMSOLL_WORKER_LINKS_RENDEZVOUS_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace plimsoll {

inline constexpr absl::Duration kConnectTimeout = absl::Seconds(60);

// How the workers of one epoch find each other, and learn that it has ended. Thread-safe.
class Rendezvous {
 public:
  // Must lead to Deliver on every worker of the epoch.
  using Publisher = std::function<void(const std::string& key, const std::string& value)>;

  explicit Rendezvous(Publisher publish) : publish_(std::move(publish)) {}

  void Publish(const std::string& key, const std::string& value) const { publish_(key, value); }
  void Deliver(const std::string& key, const std::string& value);
  // For up to kConnectTimeout.
  absl::StatusOr<std::string> Await(const std::string& key);

  void End() { ended_.request_stop(); }
  std::stop_token ended() const { return ended_.get_token(); }

 private:
  const Publisher publish_;
  std::stop_source ended_;
  std::mutex mutex_;
  std::condition_variable_any delivered_;
  std::map<std::string, std::string> values_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_RENDEZVOUS_H_
