#include "model/hub/client.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/size.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/formats/json.h"

namespace plimsoll {
namespace {

constexpr int kAttempts = 5;
constexpr absl::Duration kFirstPause = absl::Milliseconds(200);
// A download that is under way is worth waiting for. So many attempts take some five minutes.
constexpr int kAttemptsInDownload = 36;
constexpr absl::Duration kLongestPause = absl::Seconds(10);
constexpr int kLongestRateLimitSeconds = 300;  // The hub counts requests over five minutes.
constexpr int kImpatientStallSeconds = 10;
constexpr size_t kMaxPageBytes = 16 * kMiB;
constexpr int kMaxPages = 100;
// The hub does not serve its largest files in one response.
constexpr int64_t kMaxRequestBytes = 8 * kGiB;
// How much may be thrown away to reach a few bytes, when a server ignores ranges.
constexpr int64_t kMaxSkippedBytes = 128 * kMiB;

// From `RateLimit: "api";r=0;t=55`, or from Retry-After.
std::optional<int> SecondsUntilAllowed(const HttpResponse& response) {
  int seconds = 0;
  const std::string limit = response.Header("ratelimit");
  for (absl::string_view field : absl::StrSplit(limit, absl::ByAnyChar("; ,"))) {
    if (absl::ConsumePrefix(&field, "t=") && absl::SimpleAtoi(field, &seconds)) return seconds;
  }
  if (absl::SimpleAtoi(response.Header("retry-after"), &seconds)) return seconds;
  return std::nullopt;
}

// Waits before the attempt that follows `failures` failed ones. False means give up.
bool AwaitRetry(const HttpResponse& response, int failures, const std::function<bool()>& keep_going,
                int attempts = kAttempts) {
  if (failures >= attempts) return false;
  absl::Duration pause = std::min(kFirstPause * (int64_t{1} << (failures - 1)), kLongestPause);
  if (const std::optional<int> seconds = SecondsUntilAllowed(response);
      seconds && response.code == 429) {
    if (*seconds > kLongestRateLimitSeconds) return false;
    LogWarning("the hub's rate limit is reached; waiting {} s", *seconds);
    pause += absl::Seconds(*seconds);
  }
  for (; pause > absl::ZeroDuration(); pause -= kFirstPause) {
    if (keep_going && !keep_going()) return false;
    absl::SleepFor(kFirstPause);
  }
  return true;
}

// The query of the link marked "next". Its host is not followed: a mirror's links lead elsewhere.
std::string NextPageQuery(const std::string& links) {
  for (const absl::string_view link : absl::StrSplit(links, '<')) {
    const size_t query = link.find('?');
    const size_t end = link.find('>');
    if (query < end && end != absl::string_view::npos &&
        absl::StrContains(link.substr(end), "next")) {
      return std::string{link.substr(query, end - query)};
    }
  }
  return "";
}

// Where in the file a response's body starts: 0 when the server ignored the range.
absl::StatusOr<int64_t> BodyOffset(const HttpResponse& response, const FileRange& range,
                                   int64_t wanted) {
  if (response.code == 206) {
    const std::string stated = response.Header("content-range");
    if (stated.starts_with(fmt::format("bytes {}-", wanted)) &&
        (stated.ends_with(fmt::format("/{}", range.size)) || stated.ends_with("/*"))) {
      return wanted;
    }
    return Unavailable("asked for byte {} onwards of {}, the server sent '{}'", wanted, range.size,
                       Excerpt(stated));
  }
  const std::string length = response.Header("content-length");
  if (!length.empty() && length != std::to_string(range.size)) {
    return Unavailable("the server sent {} bytes for a file of {}", Excerpt(length), range.size);
  }
  if (wanted > kMaxSkippedBytes && range.end != range.size) {
    return Unavailable("the server ignores range requests; download the model first");
  }
  return 0;
}

// Picks the wanted bytes out of one response after another.
class RangeReceiver {
 public:
  RangeReceiver(const FileRange& range, const std::function<absl::Status(std::string_view)>& sink)
      : range_(range), sink_(sink), next_(range.begin) {}

  // The Range header for what is still wanted; empty for the whole file.
  std::string StartRequest() {
    position_.reset();
    const int64_t end = std::min(range_.end, next_ + kMaxRequestBytes);
    return next_ == 0 && end == range_.size ? "" : fmt::format("{}-{}", next_, end - 1);
  }

  bool Receive(const HttpResponse& response, std::string_view bytes) {
    if (!position_) {
      const absl::StatusOr<int64_t> offset = BodyOffset(response, range_, next_);
      status_ = offset.status();
      if (!offset.ok()) return false;
      position_ = *offset;
    }
    const int64_t start = std::exchange(*position_, *position_ + std::ssize(bytes));
    const int64_t end = std::min(*position_, range_.end);
    if (end > next_) {
      status_ = sink_(bytes.substr(next_ - start, end - next_));
      next_ = end;
    }
    return status_.ok() && *position_ <= range_.end;
  }

  int64_t next() const { return next_; }
  const absl::Status& status() const { return status_; }

 private:
  const FileRange& range_;
  const std::function<absl::Status(std::string_view)>& sink_;
  int64_t next_;                     // The first byte that the sink has not had.
  std::optional<int64_t> position_;  // Of the response's next byte, once its body has begun.
  absl::Status status_;
};

// What a server sends is not the user's fault.
absl::Status BlameServer(const absl::Status& status) {
  return status.ok() ? status : absl::UnavailableError(status.message());
}

}  // namespace

HubClient::HubClient(HubEnvironment environment, std::string repository)
    : environment_(std::move(environment)),
      repository_(std::move(repository)),
      http_(environment_.token) {}

absl::Status HubClient::CheckOnline() const {
  if (!environment_.offline) return absl::OkStatus();
  return NotFound("it is not in the cache ({}), and HF_HUB_OFFLINE forbids downloading it",
                  environment_.cache.native());
}

// The hub refuses an expired token even for a public model, which needs none.
HttpResponse HubClient::Get(HttpRequest request) const {
  request.sends_token = !token_is_rejected_;
  HttpResponse response = http_.Get(request);
  if (response.code != 401 || environment_.token.empty() || !request.sends_token) return response;
  request.sends_token = false;
  HttpResponse anonymous = http_.Get(request);
  if (anonymous.code == 401) return response;
  if (anonymous.code / 100 == 2 && !token_is_rejected_.exchange(true)) {
    LogWarning("going on without a token; {}", TokenCure());
  }
  return anonymous;
}

std::string HubClient::TokenCure() const {
  if (environment_.token.empty()) return "set HF_TOKEN to a token that may read it";
  const std::string& origin = environment_.token_origin;
  const char* renewal = origin == "HF_TOKEN" ? "" : "; `hf auth login` renews it";
  if (token_is_rejected_) return fmt::format("the hub rejects the token in {}{}", origin, renewal);
  return fmt::format("check that your token ({}) is valid and may read it{}", origin, renewal);
}

// Unavailable marks what may work if tried again.
absl::Status HubClient::Explain(const HttpResponse& response) const {
  if (!response.failure.empty()) {
    return Unavailable("cannot reach the hub: {}; check the network, or HF_ENDPOINT if it is set",
                       Excerpt(response.failure));
  }
  if (response.code / 100 == 2) return absl::OkStatus();
  const std::string reason = response.Header("x-error-code");
  const std::string message = response.Header("x-error-message");
  const std::string quote = message.empty() ? "" : fmt::format(" ('{}')", Excerpt(message));
  const std::string cure = TokenCure() + quote;
  if (response.code == 401 && !environment_.token.empty() && reason != "GatedRepo" &&
      (absl::StrContains(message, "Invalid credentials") ||
       absl::StrContains(message, "expired"))) {
    return PermissionDenied("the hub rejects the token, and has no public model of this name; {}",
                            cure);
  }
  if (reason == "GatedRepo") {
    return PermissionDenied(
        "the model is gated; accept its terms at https://huggingface.co/{}, "
        "and {}",
        repository_, cure);
  }
  if (reason == "RevisionNotFound") return NotFound("the repository has no such revision");
  if (reason == "EntryNotFound") return NotFound("the hub has no such file");
  if (response.code == 401 || response.code == 404) {
    return NotFound(
        "the hub has no such repository or revision, or it is private (HTTP {}); check the "
        "spelling, or {}",
        response.code, cure);
  }
  if (response.code == 403) return PermissionDenied("the hub refuses access (HTTP 403); {}", cure);
  if (response.code == 429) {
    return Unavailable("the hub's rate limit is reached; try again in {} s{}",
                       SecondsUntilAllowed(response).value_or(kLongestRateLimitSeconds),
                       environment_.token.empty() ? ", or set HF_TOKEN for a higher limit" : "");
  }
  return Unavailable("the hub answered HTTP {}{}; try again later", response.code, quote);
}

absl::StatusOr<HubClient::Page> HubClient::GetPage(const std::string& route,
                                                   Patience patience) const {
  RETURN_IF_ERROR(CheckOnline());
  const bool retry = patience == Patience::kRetry;
  const int stall_seconds = environment_.api_stall_seconds;
  for (int attempt = 1;; ++attempt) {
    std::string body;
    const HttpResponse response = Get(
        {.url = fmt::format("{}/api/models/{}/{}", environment_.endpoint, repository_, route),
         .stall_seconds = retry ? stall_seconds : std::min(stall_seconds, kImpatientStallSeconds),
         .on_body = [&](const HttpResponse&, std::string_view bytes) {
           return body.append(bytes).size() <= kMaxPageBytes;
         }});
    if (body.size() > kMaxPageBytes) {
      return Unavailable("the hub's answer is over the limit of {}", FormatSize(kMaxPageBytes));
    }
    const absl::Status status = Explain(response);
    if (status.ok()) return Page{.body = std::move(body), .link = response.Header("link")};
    if (!retry || !absl::IsUnavailable(status) || !AwaitRetry(response, attempt, nullptr)) {
      return status;
    }
  }
}

absl::StatusOr<std::string> HubClient::Commit(const std::string& revision,
                                              Patience patience) const {
  ASSIGN_OR_RETURN(const Page page, GetPage("revision/" + UrlEscape(revision), patience));
  const absl::StatusOr<Metadata> answer = FlattenJson("the hub's answer", page.body);
  RETURN_IF_ERROR(BlameServer(answer.status()));
  const auto* commit = answer->Find<std::string>("sha");
  if (commit == nullptr || !IsCommit(*commit)) return Unavailable("the hub named no commit");
  return *commit;
}

absl::StatusOr<Listing> HubClient::List(const std::string& commit, Patience patience) const {
  Listing listing;
  std::string query = "?recursive=true&expand=false";
  for (int pages = 0; !query.empty(); ++pages) {
    if (pages == kMaxPages)
      return Unavailable("the list of files is over {} pages long", kMaxPages);
    ASSIGN_OR_RETURN(const Page page, GetPage(fmt::format("tree/{}{}", commit, query), patience));
    RETURN_IF_ERROR(BlameServer(AddListingPage("the hub's answer", page.body, listing)));
    query = NextPageQuery(page.link);
  }
  return listing;
}

absl::Status HubClient::Stream(const FileRange& range,
                               const std::function<absl::Status(std::string_view)>& sink,
                               const std::function<bool()>& keep_going) const {
  RETURN_IF_ERROR(CheckOnline());
  bool cancelled = false;
  RangeReceiver receiver(range, sink);
  // Every attempt starts from this URL, because the signed one that it redirects to expires.
  HttpRequest request{
      .url = fmt::format("{}/{}/resolve/{}/{}", environment_.endpoint, repository_, range.commit,
                         absl::StrReplaceAll(UrlEscape(range.path), {{"%2F", "/"}})),
      .stall_seconds = environment_.download_stall_seconds,
      .on_body = std::bind_front(&RangeReceiver::Receive, &receiver),
      .keep_going = [&] { return !(cancelled = cancelled || (keep_going && !keep_going())); }};
  int failures = 0;
  while (receiver.next() < range.end && !cancelled) {
    const int64_t before = receiver.next();
    request.range = receiver.StartRequest();
    const HttpResponse response = Get(request);
    RETURN_IF_ERROR(receiver.status());
    if (receiver.next() > before || cancelled) {
      has_received_bytes_ = true;
      failures = 0;
      continue;
    }
    absl::Status status = Explain(response);
    // The storage host refuses a signed link that has gone wrong, and the next attempt gets
    // another.
    if (response.code == 403 && response.Header("x-error-code").empty()) {
      status = absl::UnavailableError(status.message());
    }
    status.Update(Unavailable("the server's answer ended at byte {} of {}", before, range.size));
    if (!absl::IsUnavailable(status)) return status;
    // Only a caller that can cancel is kept waiting through an outage.
    const bool is_outage = !response.failure.empty() || response.code / 100 == 5;
    const int attempts =
        is_outage && keep_going && has_received_bytes_ ? kAttemptsInDownload : kAttempts;
    if (++failures == kAttempts && attempts > kAttempts) {
      LogWarning("{}: trying for five minutes more: {}", range.path, Message(status));
    }
    if (!AwaitRetry(response, failures, request.keep_going, attempts) && !cancelled) return status;
  }
  return cancelled ? Cancelled("the download was cancelled; it resumes next time")
                   : absl::OkStatus();
}

}  // namespace plimsoll
