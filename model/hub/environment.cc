#include "model/hub/environment.h"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/byte_order_mark.h"
#include "base/status.h"
#include "model/files/folder.h"

namespace plimsoll {
namespace {

// The first of `names` that is set and not blank.
std::string Variable(std::initializer_list<const char*> names, const std::string& fallback = "") {
  for (const char* name : names) {
    const absl::string_view value =
        absl::StripAsciiWhitespace(absl::NullSafeStringView(std::getenv(name)));
    if (!value.empty()) return std::string{value};
  }
  return fallback;
}

int Seconds(const char* name) {
  constexpr double kDefault = 10;
  constexpr double kLongest = 300;
  double seconds = 0;
  if (!absl::SimpleAtod(Variable({name}), &seconds) || !(seconds > 0)) seconds = kDefault;
  return static_cast<int>(std::clamp(seconds, 1.0, kLongest));
}

bool IsSwitchedOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(Variable(names));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

absl::StatusOr<std::string> ReadToken(const std::filesystem::path& home, std::string& origin) {
  if (IsSwitchedOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  origin = "HF_TOKEN";
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) {
    origin = ExpandHome(Variable({"HF_TOKEN_PATH"}, home / "token"));
    // In a cache that several users share, the token file may be another's and unreadable.
    const auto file = OpenLocalFile(origin);
    if (!file.ok()) return "";
    ASSIGN_OR_RETURN(const std::string text, ReadWhole(**file));
    token = WithoutByteOrderMark(text);
    absl::StripAsciiWhitespace(&token);
  }
  if (!std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InvalidArgument(
        "the token in {} has a space or a character outside ASCII in it; "
        "copy it again",
        origin);
  }
  return token;
}

}  // namespace

absl::StatusOr<HubEnvironment> ReadHubEnvironment() {
  const std::filesystem::path home =
      ExpandHome(Variable({"HF_HOME"}, Variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface"));
  HubEnvironment environment{
      .endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .cache = ExpandHome(Variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub")),
      .offline = IsSwitchedOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .api_stall_seconds = Seconds("HF_HUB_ETAG_TIMEOUT"),
      .download_stall_seconds = Seconds("HF_HUB_DOWNLOAD_TIMEOUT")};
  while (environment.endpoint.ends_with('/')) environment.endpoint.pop_back();
  // Left to guess, libcurl would send the token in plain text.
  if (!environment.endpoint.starts_with("https://") &&
      !environment.endpoint.starts_with("http://")) {
    return InvalidArgument("HF_ENDPOINT must start with https:// or http://");
  }
  ASSIGN_OR_RETURN(environment.token, ReadToken(home, environment.token_origin));
  return environment;
}

}  // namespace plimsoll
