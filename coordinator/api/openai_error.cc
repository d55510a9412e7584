#include "coordinator/api/openai_error.h"

#include <algorithm>

#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/request/request.h"
#include "coordinator/users/account.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

struct ErrorForm {
  absl::StatusCode cause;
  int status;
  const char* type;
  std::string_view code;
};

constexpr ErrorForm kErrorForms[] = {
    {absl::StatusCode::kInvalidArgument, 400, "invalid_request_error"},
    {absl::StatusCode::kUnimplemented, 400, "invalid_request_error"},
    {absl::StatusCode::kUnauthenticated, 401, "invalid_request_error", "invalid_api_key"},
    {absl::StatusCode::kPermissionDenied, 403, "invalid_request_error", "forbidden"},
    {absl::StatusCode::kNotFound, 404, "invalid_request_error", "not_found"},
    {absl::StatusCode::kDeadlineExceeded, 408, "invalid_request_error", "request_timeout"},
    {absl::StatusCode::kOutOfRange, 413, "invalid_request_error", "request_too_large"},
    {absl::StatusCode::kResourceExhausted, 429, "rate_limit_error", "rate_limit_exceeded"},
    {absl::StatusCode::kUnavailable, 503, "server_error", "service_unavailable"},
};
constexpr ErrorForm kOtherError = {absl::StatusCode::kInternal, 500, "server_error"};

Json StringOrNull(std::string_view text) { return text.empty() ? Json() : Json(text); }

}  // namespace

HttpAnswer ErrorResponse(const absl::Status& status) {
  const auto* found = std::ranges::find(kErrorForms, status.code(), &ErrorForm::cause);
  const ErrorForm& form = found == std::end(kErrorForms) ? kOtherError : *found;
  const Json error = {
      {"message", Message(status)},
      {"type", form.type},
      {"param", StringOrNull(FieldOf(status))},
      {"code", StringOrNull(OverflowOf(status) ? "context_length_exceeded" : form.code)}};
  HttpAnswer response{.status = form.status, .body = WriteJson({{"error", error}})};
  if (form.status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (form.status == 429 || form.status == 503) {
    response.headers.emplace_back("Retry-After",
                                  std::to_string(RetrySecondsOf(status).value_or(2)));
  }
  return response;
}

}  // namespace plimsoll
