#include "text/reply/loose_json.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/ascii.h"
#include "fmt/format.h"
#include "text/jinja/json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

bool IsOneOf(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

bool StartsWithHexEscape(std::string_view text) {
  return text.size() >= 6 && text.starts_with("\\u") &&
         std::ranges::all_of(text.substr(2, 4), absl::ascii_isxdigit);
}

// Moves the quoted string that starts `text` to `json`. False if it is unclosed or ambiguous.
bool RespellString(std::string_view& text, std::string& json) {
  const char quote = text[0];
  bool has_stray_backslash = false;
  bool has_backslash_escape = false;
  bool has_escaped_apostrophe = false;
  bool has_bare_apostrophe = false;
  json += '"';
  for (size_t i = 1; i < text.size(); ++i) {
    const char c = text[i];
    const char next = i + 1 < text.size() ? text[i + 1] : '\0';
    if (c == quote) {
      json += '"';
      text.remove_prefix(i + 1);
      // In "C:\new\dir" the \d shows that the \n may be no line end.
      if (has_stray_backslash && has_backslash_escape) return false;
      // In "'it\'s'" the bare apostrophes show that the backslash may be meant.
      return !(has_escaped_apostrophe && has_bare_apostrophe);
    }
    has_bare_apostrophe |= c == '\'';
    if (c != '\\') {
      json += c == '"' || static_cast<uint8_t>(c) < ' ' ? fmt::format("\\u{:04x}", int{c})
                                                        : std::string(1, c);
    } else if (next == '\'') {
      has_escaped_apostrophe = true;
      json += text[++i];
    } else if (IsOneOf(next, "\"\\/bfnrt") || StartsWithHexEscape(text.substr(i))) {
      has_backslash_escape |= next != '"';
      json += {c, text[++i]};
    } else if (quote == '\'' && IsOneOf(next, "x0U")) {
      return false;  // Escapes to Python, and not to JSON.
    } else {
      has_stray_backslash = true;
      json += "\\\\";
    }
  }
  return false;
}

// Moves the number, constant or bare key that starts `text` to `json`. False if there is none.
bool RespellWord(std::string_view& text, std::string& json) {
  const auto is_in_word = [](char c) { return absl::ascii_isalnum(c) || IsOneOf(c, "_+-."); };
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_in_word));
  text.remove_prefix(word.size());
  if (TrimBlanksLeft(text).starts_with(':')) {
    json += fmt::format("\"{}\"", word);
  } else {
    json += word == "True" ? "true" : word == "False" ? "false" : word == "None" ? "null" : word;
  }
  json += ' ';  // So that "1 2" does not become 12.
  return !word.empty();
}

}  // namespace

// Respells the text as strict JSON, whose parser then judges the structure.
jinja::Value TakeLooseJson(std::string_view& text, std::string_view closer, bool may_close_at_end) {
  if (!text.starts_with('{') && !text.starts_with('[')) return {};
  std::string_view rest = text;
  std::string json;
  std::string closers;  // Of the open brackets, outermost first.
  do {
    rest = TrimBlanksLeft(rest);
    if (rest.empty() ? may_close_at_end : !closer.empty() && rest.starts_with(closer)) {
      // After an opening bracket, as after a comma, the model had more to say.
      if (json.empty() || IsOneOf(json.back(), "{[")) return {};
      json.append(closers.rbegin(), closers.rend());
      break;
    }
    if (rest.empty() || std::ssize(closers) > jinja::kMaxDataDepth) return {};
    const char c = rest[0];
    if (!IsOneOf(c, "{}[],:")) {
      if (!(IsOneOf(c, "\"'") ? RespellString : RespellWord)(rest, json)) return {};
      continue;
    }
    if (IsOneOf(c, "{[")) closers += c == '{' ? '}' : ']';
    if (IsOneOf(c, "}]")) {
      closers.pop_back();
      if (json.back() == ',') json.pop_back();
    }
    json += c;
    rest.remove_prefix(1);
  } while (!closers.empty());
  jinja::Value value = jinja::ParseJson(json).value_or(jinja::Value());
  if (value.defined()) text = rest;
  return value;
}

jinja::Value ParseLooseJson(std::string_view text) {
  if (absl::StatusOr<jinja::Value> strict = jinja::ParseJson(text); strict.ok()) return *strict;
  text = TrimBlanksRight(TrimBlanksLeft(text));
  const jinja::Value value = TakeLooseJson(text);
  return text.empty() ? value : jinja::Value();
}

jinja::Value MemberOf(const jinja::Value& owner, std::string_view key) {
  const jinja::Value* member = owner.is_dict() ? owner.dict().Find(key) : nullptr;
  return member != nullptr ? *member : jinja::Value();
}

}  // namespace plimsoll
