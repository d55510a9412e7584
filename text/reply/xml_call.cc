#include "text/reply/xml_call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr std::string_view kCallOpener = "<tool_call>";
constexpr std::string_view kCallCloser = "</tool_call>";
constexpr std::string_view kFunctionOpener = "<function=";
constexpr std::string_view kFunctionCloser = "</function>";
constexpr std::string_view kParameterOpener = "<parameter=";
constexpr std::string_view kParameterCloser = "</parameter>";
constexpr std::string_view kParameterCloserStem = "</parameter";
constexpr size_t kMaxTagBytes = 512;

// Passes over `mark` and the white space after it, if `text` starts with it.
bool SkipMark(std::string_view& text, std::string_view mark) {
  if (!text.starts_with(mark)) return false;
  text = TrimBlanksLeft(text.substr(mark.size()));
  return true;
}

struct OpeningTag {
  std::string_view name;
  size_t size;
};

// <element=name>, <element="name"> or <element name="name">, if `text` starts with one.
std::optional<OpeningTag> ReadOpeningTag(std::string_view text, std::string_view element) {
  const size_t end = text.substr(0, kMaxTagBytes).find('>');
  if (!text.starts_with('<') || end == std::string::npos) return std::nullopt;
  std::string_view name = text.substr(1, end - 1);
  if (!SkipMark(name, element) || !(SkipMark(name, "=") || SkipMark(name, "name="))) {
    return std::nullopt;
  }
  name = TrimBlanksRight(name);
  if (name.size() > 2 && name.front() == name.back() && (name[0] == '"' || name[0] == '\'')) {
    name = name.substr(1, name.size() - 2);
  }
  if (name.empty() || name.find_first_of("\r\n\"<=") != std::string::npos) return std::nullopt;
  return OpeningTag{name, end + 1};
}

// Reads a function's parameters, and finds where each value ends.
class ParameterReader {
 public:
  ParameterReader(ParameterSchema schema, bool is_final)
      : schema_(std::move(schema)), is_final_(is_final) {}

  // Takes them off the front of `text`. Undefined on failure.
  jinja::Value TakeAll(std::string_view& text) {
    while (const std::optional<OpeningTag> tag = ReadOpeningTag(text, "parameter")) {
      key_ = tag->name;
      text.remove_prefix(tag->size);
      std::optional<Extent> extent = FindBalancedEnd(text);
      if (!extent && is_final_) extent = FindLikelyEnd(text);
      if (!extent || HasTwoReadings(text, *extent)) return {};
      const jinja::Value value =
          schema_.ReadBare(key_, WithoutLayout(text.substr(0, extent->value_size)));
      const jinja::Value* earlier = arguments_.Find(key_);
      if (earlier != nullptr && !jinja::Equal(*earlier, value)) return {};
      arguments_.Set(key_, value);
      text = TrimBlanksLeft(text.substr(extent->size));
    }
    return jinja::Value(std::move(arguments_));
  }

  // Whether `text` ends the function, and is not a value's mention of that.
  bool EndsFunction(std::string_view text) const {
    const bool is_closed = SkipMark(text, kFunctionCloser);
    if (is_closed && text.starts_with(kFunctionOpener)) return true;
    const bool ends_call = SkipMark(text, kCallCloser);
    if (text.empty()) return is_closed || is_final_;
    return is_final_ && (is_closed || ends_call) &&
           (text.starts_with(kCallOpener) || text.starts_with(kFunctionOpener));
  }

 private:
  struct Extent {
    size_t value_size;
    size_t size;  // With the closing tag.
  };

  // Real XML has <parameter name="..."> too, so that counts only with a name from the schema.
  bool StartsParameter(std::string_view text) const {
    if (text.starts_with(kParameterOpener)) return true;
    const std::optional<OpeningTag> tag = ReadOpeningTag(text, "parameter");
    return tag && schema_.Has(tag->name);
  }

  // Whether a slip in a tag would explain the value as well as its being meant so.
  bool HasTwoReadings(std::string_view text, const Extent& extent) const {
    const std::string_view value = TrimBlanksRight(text.substr(0, extent.value_size));
    for (size_t at = 0; (at = value.find(kParameterCloser, at)) != std::string::npos;) {
      at += kParameterCloser.size();
      if (StartsWithSpoiltOpener(TrimBlanksLeft(value.substr(at)))) return true;
    }
    // A closer at its end that nothing in it opens may be its own, misspelled or doubled.
    const size_t last = value.rfind("</");
    if (last == std::string::npos || !value.ends_with('>')) return false;
    const std::string element(value.substr(last + 2, value.size() - last - 3));
    return (extent.size == extent.value_size || element == "parameter") &&
           value.find("<" + element) == std::string::npos;
  }

  // Such as <key>, <param=key> or parameter=key>, for a parameter that has not been read.
  bool StartsWithSpoiltOpener(std::string_view text) const {
    const size_t end = text.substr(0, kMaxTagBytes).find_first_of(">\n");
    if (end == std::string::npos || text[end] != '>' || StartsParameter(text)) return false;
    std::string_view name = text.substr(0, end);
    name = name.substr(0, name.find_last_not_of("\"' ") + 1);
    name.remove_prefix(name.find_last_of("<=:\"' ") + 1);
    return name != key_ && schema_.Has(name) && arguments_.Find(name) == nullptr;
  }

  // Pairs of tags inside the value are part of it, as is a closer that no other tag follows.
  std::optional<Extent> FindBalancedEnd(std::string_view text) const {
    int depth = 0;
    for (size_t at = text.find('<'); at != std::string::npos; at = text.find('<', at + 1)) {
      std::string_view rest = text.substr(at);
      if (StartsParameter(rest)) ++depth;
      if (!SkipMark(rest, kParameterCloser)) continue;
      if (depth > 0) {
        --depth;
        continue;
      }
      const Extent extent{SizeBeforeCloser(text.substr(0, at)), at + kParameterCloser.size()};
      if (StartsParameter(rest) || EndsFunction(rest)) return extent;
      const bool ends_call = rest.starts_with(kFunctionCloser) || rest.starts_with(kCallCloser);
      if (is_final_ && ends_call && !HasLoneCloser(rest)) return extent;
    }
    return std::nullopt;
  }

  // Whether `text` closes a parameter before it opens one: it is then still inside a value.
  static bool HasLoneCloser(std::string_view text) {
    return text.find(kParameterCloser) < text.find(kParameterOpener);
  }

  // The size of `value`, less a closer that the model wrote twice.
  static size_t SizeBeforeCloser(std::string_view value) {
    const size_t first = value.find(kParameterCloser);
    const bool is_doubled = first != std::string::npos && first > 0 && value[first - 1] == '\n' &&
                            TrimBlanksRight(value.substr(first)) == kParameterCloser &&
                            value.find("<parameter") == std::string::npos;
    return is_doubled ? first : value.size();
  }

  // The size of the closer that starts `text`, or 0. Models write </parameter/>, </parameter1>,
  // </parameter_function>, a bare </parameter, and </KEY>.
  size_t MisspelledCloserSize(std::string_view text, std::string_view value) const {
    const std::string by_key = "</" + std::string(key_);
    if (text.starts_with(by_key + ">")) {
      return value.find("<" + std::string(key_)) == std::string::npos ? by_key.size() + 1 : 0;
    }
    if (!text.starts_with(kParameterCloserStem)) return 0;
    size_t size = kParameterCloserStem.size();
    const auto next_is = [&](char c) { return size < text.size() && text[size] == c; };
    while (next_is('_') || next_is('/') ||
           (size < text.size() && absl::ascii_isalnum(text[size]))) {
      ++size;
    }
    return next_is('>') ? size + 1 : size;
  }

  // For a value whose closer is misspelled or missing. Gives up where there are two readings.
  std::optional<Extent> FindLikelyEnd(std::string_view text) const {
    for (size_t at = text.find('<'); at != std::string::npos; at = text.find('<', at + 1)) {
      const std::string_view value = text.substr(0, at);
      const std::string_view rest = text.substr(at);
      if (const size_t size = MisspelledCloserSize(rest, value); size > 0) {
        const std::string_view after = TrimBlanksLeft(rest.substr(size));
        if (StartsParameter(after) || EndsFunction(after)) return Extent{at, at + size};
        if (rest.starts_with(kParameterCloserStem)) return std::nullopt;
      } else if (StartsParameter(rest)) {
        const std::optional<OpeningTag> tag = ReadOpeningTag(rest, "parameter");
        const bool is_awaited = tag && tag->name != key_ && schema_.Has(tag->name) &&
                                arguments_.Find(tag->name) == nullptr;
        const bool starts_line = value.ends_with('\n');
        if (is_awaited && (starts_line || value.find('\n') == std::string::npos)) {
          return Extent{at, at};
        }
        if (is_awaited || starts_line) return std::nullopt;
      } else if (EndsFunction(rest)) {
        return Extent{at, at};
      }
    }
    return std::nullopt;
  }

  const ParameterSchema schema_;
  const bool is_final_;
  std::string_view key_;  // Of the value that is being read.
  jinja::Dict arguments_;
};

}  // namespace

std::string_view WithoutLayout(std::string_view value) {
  const std::string_view line_end = value.starts_with("\r\n") ? "\r\n" : "\n";
  if (value.starts_with(line_end)) value.remove_prefix(line_end.size());
  if (value.ends_with(line_end)) value.remove_suffix(line_end.size());
  return value;
}

std::optional<XmlCall> TakeXmlCall(std::string_view& text, const ToolSchemas& tools,
                                   bool is_final) {
  const std::optional<OpeningTag> function = ReadOpeningTag(text, "function");
  if (!function) return std::nullopt;
  std::string_view rest = TrimBlanksLeft(text.substr(function->size));
  ParameterReader reader(tools.ParametersOf(tools.Resolve(function->name)), is_final);
  // Llama 3.1 puts a JSON object between these tags.
  jinja::Value arguments = rest.starts_with('{') ? TakeLooseJson(rest) : reader.TakeAll(rest);
  rest = TrimBlanksLeft(rest);
  // A reply that ends right after the function's name has not said what the arguments are.
  const bool is_complete = rest.starts_with(kFunctionCloser) || rest.starts_with(kCallCloser) ||
                           (rest.empty() && is_final && jinja::IsTrue(arguments));
  if (!arguments.defined() || !is_complete) return std::nullopt;
  SkipMark(rest, kFunctionCloser);
  text = rest;
  return XmlCall{function->name, std::move(arguments)};
}

}  // namespace plimsoll
