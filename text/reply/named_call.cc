#include "text/reply/named_call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "text/reply/tool_schemas.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr size_t kMostNameBytes = 256;

// Passes over white space, and `mark` if it comes next.
bool PassMark(std::string_view& rest, std::string_view mark) {
  rest = TrimBlanksLeft(rest);
  if (!rest.starts_with(mark)) return false;
  rest.remove_prefix(mark.size());
  return true;
}

std::string_view TakeBareName(std::string_view& rest) {
  rest = TrimBlanksLeft(rest);
  const std::string_view name = rest.substr(0, rest.find_first_of(" \t\r\n<{`"));
  rest.remove_prefix(name.size());
  return name;
}

// A value may quote its own closer. That ends it only where the call can go on, and only as a
// token if a token opened it.
size_t EndOfGlmValue(std::string_view rest, const ReplyText& text, bool is_final) {
  const size_t offset = rest.data() - text.str().data();
  const bool needs_token = text.IsToken(offset - kGlmValueOpener.size());
  for (size_t end = 0; (end = rest.find(kGlmValueCloser, end)) != std::string::npos; ++end) {
    if (needs_token && !text.IsToken(offset + end)) continue;
    const std::string_view next = TrimBlanksLeft(rest.substr(end + kGlmValueCloser.size()));
    if (next.empty() ? is_final
                     : next.starts_with(kGlmKeyOpener) || next.starts_with(kGlmCallCloser))
      return end;
  }
  return std::string::npos;
}

}  // namespace

Match StartsGlmCall(std::string_view body) {
  body = body.substr(0, kMostNameBytes);
  const bool is_full = body.size() == kMostNameBytes;
  const std::string_view name = TakeBareName(body);
  if (!IsFunctionName(name)) return Match::kNo;
  body = TrimBlanksLeft(body);
  if (body.empty()) return is_full ? Match::kNo : Match::kMaybe;
  return body.starts_with('<') ? Match::kYes : Match::kNo;
}

std::string_view TakeGlmKey(std::string_view& rest) {
  if (!PassMark(rest, kGlmKeyOpener)) return {};
  const std::string_view key = rest.substr(0, rest.find('<'));
  rest.remove_prefix(key.size());
  if (!PassMark(rest, kGlmKeyCloser) || !PassMark(rest, kGlmValueOpener)) return {};
  return TrimBlanksRight(TrimBlanksLeft(key));
}

std::optional<XmlCall> TakeGlmCall(std::string_view& rest, const ReplyText& text,
                                   const ToolSchemas& tools, bool is_final) {
  const std::string_view name = TakeBareName(rest);
  const ParameterSchema schema = tools.ParametersOf(tools.Resolve(name));
  jinja::Dict arguments;
  while (true) {
    rest = TrimBlanksLeft(rest);
    if (rest.empty() ? is_final : rest.starts_with(kGlmCallCloser)) break;
    const std::string_view key = TakeGlmKey(rest);
    const size_t end = key.empty() ? std::string::npos : EndOfGlmValue(rest, text, is_final);
    if (end == std::string::npos) return std::nullopt;
    arguments.Set(key, schema.ReadBare(key, rest.substr(0, end)));
    rest.remove_prefix(end + kGlmValueCloser.size());
  }
  return XmlCall{name, jinja::Value(std::move(arguments))};
}

std::string_view TakeMarkedName(std::string_view& rest, const CallSyntax& syntax) {
  std::string_view name = TakeBareName(rest);
  if (!PassMark(rest, syntax.name_closer)) return {};
  rest = TrimBlanksLeft(rest);
  if (syntax.style == ToolCallStyle::kKimi) {
    if (name.starts_with(kKimiNameStart)) name.remove_prefix(kKimiNameStart.size());
    const size_t last = name.find_last_not_of("0123456789");
    if (last != std::string::npos && name[last] == ':') name = name.substr(0, last);
  } else if (name == "function" && !rest.starts_with('{')) {
    name = TakeBareName(rest);
  }
  if (PassMark(rest, "```")) PassMark(rest, "json");
  rest = TrimBlanksLeft(rest);
  return name;
}

}  // namespace plimsoll
