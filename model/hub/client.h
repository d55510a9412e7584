// The hub's API for one repository, with retries, and its refusals put into words.
#ifndef PLIMSOLL_MODEL_HUB_CLIENT_H_
#define PLIMSOLL_MODEL_HUB_CLIENT_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/hub/environment.h"
#include "model/hub/http.h"
#include "model/hub/listing.h"

namespace plimsoll {

// A cached copy to fall back on makes waiting for the hub pointless.
enum class Patience { kOneAttempt, kRetry };

// Bytes [begin, end) of a file of `size` bytes.
struct FileRange {
  std::string commit;
  std::string path;
  int64_t size = 0;
  int64_t begin = 0;
  int64_t end = 0;
};

// Safe to use from several threads. In offline mode every call fails without a request.
class HubClient {
 public:
  HubClient(HubEnvironment environment, std::string repository);

  absl::StatusOr<std::string> Commit(const std::string& revision, Patience patience) const;
  absl::StatusOr<Listing> List(const std::string& commit, Patience patience) const;

  // Gives `sink` each byte of the range once and in order, resuming after a broken connection.
  // Returns Cancelled soon after the optional `keep_going` returns false.
  absl::Status Stream(const FileRange& range,
                      const std::function<absl::Status(std::string_view)>& sink,
                      const std::function<bool()>& keep_going = nullptr) const;

 private:
  struct Page {
    std::string body;
    std::string link;  // The Link header.
  };

  HttpResponse Get(HttpRequest request) const;
  absl::StatusOr<Page> GetPage(const std::string& route, Patience patience) const;
  absl::Status CheckOnline() const;
  std::string TokenCure() const;
  absl::Status Explain(const HttpResponse& response) const;

  HubEnvironment environment_;
  std::string repository_;
  HttpClient http_;
  mutable std::atomic<bool> token_is_rejected_ = false;
  mutable std::atomic<bool> has_received_bytes_ = false;  // Of any file.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_CLIENT_H_
