#include "text/reply/json_draft.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "fmt/format.h"
#include "text/jinja/print.h"
#include "text/reply/gemma_call.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMaxDraftWordBytes = 256;

// The size of the escape that starts `text`, which may not all have come. 1 for a stray backslash.
size_t EscapeSize(std::string_view text) {
  if (text.size() < 2) return 2;
  if (text[1] != 'u') return text.find_first_of("\"'\\/bfnrt", 1) == 1 ? 2 : 1;
  const std::string digits = absl::AsciiStrToLower(std::string(text.substr(2, 4)));
  if (!std::ranges::all_of(digits, absl::ascii_isxdigit)) return 1;
  const bool starts_pair = digits >= "d800" && digits <= "dbff";
  return starts_pair ? 12 : 6;
}

// Undefined unless `text` is one value.
jinja::Value ParseOneValue(std::string_view text) {
  const jinja::Value list = ParseLooseJson(fmt::format("[{}]", text));
  return list.has_items() && list.items().size() == 1 ? list.items().front() : jinja::Value();
}

}  // namespace

std::string JsonEscaped(std::string_view text) {
  const std::string quoted = jinja::ToJson(jinja::Value::Text(text)).str();
  return quoted.substr(1, quoted.size() - 2);
}

std::string JsonDraft::Advance(const ReplyText& text) {
  std::string json;
  for (bool has_more = true; has_more && offset_ < text.size();) {
    has_more = quote_.empty() ? ReadStructure(text, json) : ReadString(text, json);
  }
  return json;
}

void JsonDraft::StartItem(std::string_view start, size_t size, std::string& json) {
  if (std::exchange(has_comma_, false)) json += ", ";
  json += start;
  offset_ += size;
  awaits_key_ = start == "{";
}

bool JsonDraft::ReadStructure(const ReplyText& text, std::string& json) {
  const std::string_view rest = text.str().substr(offset_);
  const std::string_view first = rest.substr(0, 1);
  if (first == "," || TrimBlanksLeft(first).empty()) {
    has_comma_ |= first == ",";
    ++offset_;
  } else if (first == ":") {
    StartItem(": ", 1, json);
  } else if (first == "{" || first == "[") {
    if (awaits_key_) return false;  // Doubled braces.
    ++depth_;
    StartItem(first, 1, json);
  } else if (first == "}" || first == "]") {
    if (depth_ == 1) return false;
    --depth_;
    has_comma_ = false;
    StartItem(first, 1, json);
  } else if (is_gemma_ && rest.starts_with(kGemmaQuote)) {
    quote_ = kGemmaQuote;
    needs_token_ = text.IsToken(offset_);
    StartItem("\"", quote_.size(), json);
  } else if (first == "\"" || first == "'") {
    quote_ = first == "'" ? "'" : "\"";
    needs_token_ = false;
    StartItem("\"", 1, json);
  } else {
    return ReadWord(rest.substr(0, kMaxDraftWordBytes), json);
  }
  return true;
}

// A number, a constant or a key without quotes. Only what follows it shows that it is whole.
bool JsonDraft::ReadWord(std::string_view rest, std::string& json) {
  const auto is_in_word = [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || c == '+' || c == '-' || c == '.';
  };
  const std::string_view word(rest.begin(), std::ranges::find_if_not(rest, is_in_word));
  const std::string_view after = TrimBlanksLeft(rest.substr(word.size()));
  if (word.empty() || after.find_first_of(":,}]") != 0) return false;
  const jinja::Value value = after[0] == ':' ? jinja::Value::Text(word) : ParseOneValue(word);
  if (value.defined()) StartItem(jinja::ToJson(value).str(), word.size(), json);
  return value.defined();
}

bool JsonDraft::ReadString(const ReplyText& text, std::string& json) {
  std::string decoded;
  bool has_ended = false;
  while (offset_ < text.size() && !has_ended) {
    const std::string_view rest = text.str().substr(offset_);
    const bool may_be_quote = !needs_token_ || text.IsToken(offset_);
    const Match quote = may_be_quote ? MatchStart(rest, quote_) : Match::kNo;
    if (quote == Match::kMaybe) break;
    has_ended = quote == Match::kYes;
    if (has_ended) {
      offset_ += std::exchange(quote_, {}).size();
    } else if (rest[0] != '\\' || quote_ == kGemmaQuote) {
      decoded += rest[0];
      ++offset_;
    } else if (!ReadEscape(rest, decoded)) {
      break;
    }
  }
  json += JsonEscaped(decoded) + (has_ended ? "\"" : "");
  return has_ended;
}

bool JsonDraft::ReadEscape(std::string_view rest, std::string& decoded) {
  const size_t size = EscapeSize(rest.substr(0, 6));
  if (size > rest.size()) return false;
  const jinja::Value text = size == 1 ? jinja::Value::Text("\\")
                                      : ParseOneValue(fmt::format("\"{}\"", rest.substr(0, size)));
  if (!text.is_string()) return false;
  decoded += text.str();
  offset_ += size;
  return true;
}

}  // namespace plimsoll
