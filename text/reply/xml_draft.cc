#include "text/reply/xml_draft.h"

#include <utility>

#include "text/jinja/print.h"
#include "text/reply/json_draft.h"
#include "text/reply/named_call.h"
#include "text/reply/reply_text.h"
#include "text/reply/xml_call.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

// How far ahead a tag is looked for, so that waiting for one takes constant time.
constexpr size_t kDraftTagBytes = 512;
constexpr std::string_view kKeyOpener = "<parameter=";
constexpr std::string_view kValueCloser = "</parameter>";

// Takes <parameter=key>. Empty if that is not all there.
std::string_view TakeParameterKey(std::string_view& rest) {
  const std::string_view tag = TrimBlanksLeft(rest);
  if (!tag.starts_with(kKeyOpener)) return {};
  const size_t end = tag.find_first_of(" \t\r\n\"'<=>", kKeyOpener.size());
  if (end == std::string::npos || tag[end] != '>') return {};
  rest = tag.substr(end + 1);
  return tag.substr(kKeyOpener.size(), end - kKeyOpener.size());
}

// Whether a value that starts so can be no number, constant, list or object.
bool IsNoLiteral(std::string_view start) {
  start = TrimBlanksRight(TrimBlanksLeft(start.substr(0, kDraftTagBytes)));
  return start.size() > std::string_view("false").size() &&
         start.find_first_of("{[-0123456789") != 0;
}

// What a value has for certain: its last line end may be the one before the closing tag.
std::string_view CertainPart(std::string_view written) {
  if (written.starts_with("\r\n")) written.remove_prefix(1);
  if (written.starts_with('\n')) written.remove_prefix(1);
  if (written.ends_with('\n')) written.remove_suffix(1);
  if (written.ends_with('\r')) written.remove_suffix(1);
  return written;
}

}  // namespace

std::string XmlDraft::Advance(std::string_view text, const ToolSchemas& tools,
                              std::string_view function) {
  std::string json = std::exchange(has_brace_, true) ? "" : "{";
  const std::string_view key_opener = is_glm_ ? kGlmKeyOpener : kKeyOpener;
  const std::string_view closer = is_glm_ ? kGlmValueCloser : kValueCloser;
  while (true) {
    if (key_.empty()) {
      if (!ReadKey(text, json)) return json;
      // The parsed schema is not kept, since each choice of a request would hold a copy.
      string_chance_ = tools.ParametersOf(function).StringChanceOf(key_);
    }
    offset_ = FindTag(text);
    const std::string_view written = text.substr(start_, offset_ - start_);
    const std::string_view certain = is_glm_ ? written : CertainPart(written);
    if (string_chance_ == StringChance::kAlways ||
        (string_chance_ == StringChance::kUnlessLiteral && IsNoLiteral(certain))) {
      AddText(certain, json);
    }
    const std::string_view ahead = text.substr(offset_, kDraftTagBytes);
    if (!ahead.starts_with(closer) ||
        !TrimBlanksLeft(ahead.substr(closer.size())).starts_with(key_opener)) {
      return json;
    }
    const std::string_view value = is_glm_ ? written : WithoutLayout(written);
    if (given_bytes_ > 0) {
      AddText(value, json);
      json += '"';
    } else {
      json += jinja::ToJson(tools.ParametersOf(function).ReadBare(key_, value)).str();
    }
    offset_ += closer.size();
    key_.clear();
  }
}

bool XmlDraft::ReadKey(std::string_view text, std::string& json) {
  std::string_view tag = text.substr(offset_, kDraftTagBytes);
  const std::string_view key = is_glm_ ? TakeGlmKey(tag) : TakeParameterKey(tag);
  if (key.empty() || !keys_.emplace(key).second) return false;
  json += (keys_.size() > 1 ? ", \"" : "\"") + JsonEscaped(key) + "\": ";
  key_ = key;
  start_ = offset_ = tag.data() - text.data();
  given_bytes_ = 0;
  return true;
}

size_t XmlDraft::FindTag(std::string_view text) const {
  const std::string by_key = "</" + key_ + ">";
  const std::string_view tags[] = {"</parameter", "<parameter", "</function>", "</tool_call>",
                                   by_key};
  for (size_t at = offset_; (at = text.find('<', at)) != std::string::npos; ++at) {
    if (is_glm_) {
      if (MatchStart(text.substr(at), kGlmValueCloser) != Match::kNo) return at;
      continue;
    }
    for (const std::string_view tag : tags) {
      if (MatchStart(text.substr(at), tag) != Match::kNo) return at;
    }
  }
  return text.size();
}

void XmlDraft::AddText(std::string_view value, std::string& json) {
  if (value.size() <= given_bytes_) return;
  if (given_bytes_ == 0) json += '"';
  json += JsonEscaped(value.substr(std::exchange(given_bytes_, value.size())));
}

}  // namespace plimsoll
