#include "model/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"

namespace plimsoll {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kMaxRedirects = 10;
constexpr long kReceiveBufferBytes = 512 * 1024L;

struct Transfer {
  CURL* handle;
  const HttpRequest& request;
  HttpResponse response;
  bool stopped = false;  // By us.
};

size_t OnHeader(char* data, size_t, size_t size, Transfer* transfer) {
  const absl::string_view line(data, size);
  if (line.substr(0, 5) == "HTTP/") {
    transfer->response.headers.clear();
  } else if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
    transfer->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        std::string{absl::StripAsciiWhitespace(line.substr(colon + 1))};
  }
  return size;
}

size_t OnBody(char* data, size_t, size_t size, Transfer* transfer) {
  HttpResponse& response = transfer->response;
  curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, &response.code);
  transfer->stopped =
      response.code / 100 != 2 || !transfer->request.on_body(response, {data, size});
  return transfer->stopped ? 0 : size;
}

int OnTick(Transfer* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  if (transfer->request.keep_going && !transfer->request.keep_going()) transfer->stopped = true;
  return transfer->stopped ? 1 : 0;
}

// The curl program reads these variables, but the library does not.
void TrustCertificatesFromEnvironment(CURL* handle) {
  constexpr std::pair<const char*, CURLoption> kVariables[] = {// Later ones win.
                                                               {"SSL_CERT_DIR", CURLOPT_CAPATH},
                                                               {"SSL_CERT_FILE", CURLOPT_CAINFO},
                                                               {"CURL_CA_BUNDLE", CURLOPT_CAINFO}};
  for (const auto& [name, option] : kVariables) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') curl_easy_setopt(handle, option, value);
  }
}

}  // namespace

HttpClient::HttpClient(std::string token) : token_(std::move(token)) {
  [[maybe_unused]] static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
}

HttpClient::~HttpClient() {
  for (CURL* handle : idle_handles_) curl_easy_cleanup(handle);
}

void* HttpClient::TakeHandle() const {
  const std::lock_guard lock(mutex_);
  if (!idle_handles_.empty()) {
    CURL* handle = idle_handles_.back();
    idle_handles_.pop_back();
    return handle;
  }
  CURL* handle = curl_easy_init();
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "plimsoll");
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, kMaxRedirects);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, kReceiveBufferBytes);
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, OnTick);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  TrustCertificatesFromEnvironment(handle);
  return handle;
}

HttpResponse HttpClient::Get(const HttpRequest& request) const {
  CURL* handle = TakeHandle();
  Transfer transfer{.handle = handle, .request = request};
  std::array<char, CURL_ERROR_SIZE> detail{};
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_RANGE, request.range.empty() ? nullptr : request.range.c_str());
  // libcurl withholds this when a redirect changes the scheme, the host or the port.
  curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER,
                   request.sends_token && !token_.empty() ? token_.c_str() : nullptr);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, long{request.stall_seconds});
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    curl_easy_setopt(handle, option, &transfer);
  }

  const CURLcode result = curl_easy_perform(handle);
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &transfer.response.code);
  if (result != CURLE_OK && !transfer.stopped) {
    transfer.response.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(result);
  }

  // The handle outlives the buffer.
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
  const std::lock_guard lock(mutex_);
  idle_handles_.push_back(handle);
  return std::move(transfer.response);
}

std::string UrlEscape(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

std::string UrlUnescape(std::string_view text) {
  const std::unique_ptr<char, decltype(&curl_free)> plain(
      curl_easy_unescape(nullptr, std::string(text).c_str(), 0, nullptr), curl_free);
  return plain.get();
}

}  // namespace plimsoll
