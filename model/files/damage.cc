#include "model/files/damage.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/byte_order_mark.h"
#include "base/log.h"
#include "base/status.h"

namespace plimsoll {
namespace {

struct Impostor {
  const char* prefix;
  const char* description;
};

constexpr char kWebPage[] = "a web page; download it from the file's /resolve/ link, not /blob/";
constexpr char kOldFormat[] = "in the GGML format that preceded GGUF; download a GGUF of the model";

constexpr Impostor kImpostors[] = {
    {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the real file"},
    {"<!doctype", kWebPage},
    {"<html", kWebPage},
    {"<head", kWebPage},
    {"<?xml", "a web server's error page; download it again"},
    {"lmgg", kOldFormat},
    {"fmgg", kOldFormat},
    {"tjgg", kOldFormat},
    {"PK\x03\x04", "a zip archive or a PyTorch checkpoint; use GGUF or safetensors weights"},
};

}  // namespace

absl::Status WrongKindOfFile(std::string_view name, std::string_view start,
                             std::string_view expected) {
  if (start.empty()) return InvalidArgument("{} is empty; download it again", name);
  const std::string_view bare = WithoutByteOrderMark(start);
  const absl::string_view text = absl::StripLeadingAsciiWhitespace({bare.data(), bare.size()});
  for (const Impostor& impostor : kImpostors) {
    if (absl::StartsWithIgnoreCase(text, impostor.prefix)) {
      return InvalidArgument("{} is not {}: it is {}", name, expected, impostor.description);
    }
  }
  if (start.find_first_not_of('\0') == std::string_view::npos) {
    return InvalidArgument("{} is not {}: it starts with zeros, as an unfinished download does",
                           name, expected);
  }
  return InvalidArgument("{} is not {}", name, expected);
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 200;
  return Printable(text.substr(0, kMaxBytes)) + (text.size() > kMaxBytes ? "..." : "");
}

}  // namespace plimsoll
