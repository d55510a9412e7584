#include "text/jinja/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>

#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace plimsoll::jinja {
namespace {

using EscapeSequence = std::optional<std::string>;

std::string FloatText(double value) {
  if (std::isnan(value)) return "nan";
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

EscapeSequence CommonEscape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) {
    return std::string{'\\', static_cast<char>(code)};
  }
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return std::nullopt;
}

EscapeSequence PythonEscape(uint32_t code, char quote) {
  if (EscapeSequence common = CommonEscape(code, quote)) return common;
  if (IsPrintable(code)) return std::nullopt;
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

EscapeSequence JsonEscape(uint32_t code, bool ensure_ascii) {
  if (EscapeSequence common = CommonEscape(code, '"')) return common;
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= 0x20 && (code < 0x7F || !ensure_ascii)) return std::nullopt;
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

void WriteRepr(const Value& value, TextBuilder& out);

void WriteStringRepr(const MarkedText& text, TextBuilder& out) {
  const auto has = [&](char quote) { return text.str().find(quote) != std::string::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  out.Append({&quote, 1});
  out.Append(Rewrite(text, [&](char32_t code) { return PythonEscape(code, quote); }).text());
  out.Append({&quote, 1});
}

void WriteItemsRepr(const Value& value, TextBuilder& out) {
  const bool is_tuple = value.type() == Value::kTuple;
  out.Append(is_tuple ? "(" : "[");
  for (const Value& item : value.items()) {
    if (&item != value.items().data()) out.Append(", ");
    WriteRepr(item, out);
  }
  out.Append(!is_tuple ? "]" : value.items().size() == 1 ? ",)" : ")");
}

void WriteDictRepr(const Dict& dict, TextBuilder& out) {
  out.Append("{");
  for (const Dict::Entry& entry : dict.entries()) {
    if (&entry != dict.entries().data()) out.Append(", ");
    WriteRepr(entry.first, out);
    out.Append(": ");
    WriteRepr(entry.second, out);
  }
  out.Append("}");
}

void WriteRepr(const Value& value, TextBuilder& out) {
  switch (value.type()) {
    case Value::kUndefined:
      return out.Append("Undefined");
    case Value::kNone:
      return out.Append("None");
    case Value::kBool:
      return out.Append(IsTrue(value) ? "True" : "False");
    case Value::kInteger:
      return out.Append(std::to_string(value.integer()));
    case Value::kFloat:
      return out.Append(FloatText(value.number()));
    case Value::kString:
      return WriteStringRepr(value.text(), out);
    case Value::kDict:
      return WriteDictRepr(value.dict(), out);
    case Value::kObject:
      return out.Append(value.object().Literal().value_or("<object>"));
    default:
      return WriteItemsRepr(value, out);
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void Write(const Value& value, int level) {
    if (value.is_string()) return WriteString(value.text());
    if (value.is_indexable()) return WriteList(value.items(), level);
    if (value.is_dict()) return WriteDict(value.dict(), level);
    out_.Append(Scalar(value));
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.type() == Value::kNone) return "null";
    if (value.type() == Value::kBool) return IsTrue(value) ? "true" : "false";
    if (value.is_number()) {
      if (std::isfinite(value.number())) return ToString(value).str();
      return std::isnan(value.number()) ? "NaN" : value.number() > 0 ? "Infinity" : "-Infinity";
    }
    if (value.type() == Value::kObject && value.object().Literal())
      return *value.object().Literal();
    Fail("{} cannot be written as JSON", value.type_name());
  }

  void WriteString(const MarkedText& text) {
    const auto escape = [&](char32_t code) { return JsonEscape(code, style_.ensure_ascii); };
    out_.Append("\"");
    out_.Append(Rewrite(text, escape).text());
    out_.Append("\"");
  }

  void WriteList(const List& items, int level) {
    out_.Append("[");
    for (const Value& item : items) {
      if (&item != items.data()) out_.Append(style_.item_separator);
      BreakLine(level + 1);
      Write(item, level + 1);
    }
    if (!items.empty()) BreakLine(level);
    out_.Append("]");
  }

  void WriteDict(const Dict& dict, int level) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [](auto* a, auto* b) { return Less(a->first, b->first); });
    }
    out_.Append("{");
    for (const Dict::Entry* entry : entries) {
      if (entry != entries[0]) out_.Append(style_.item_separator);
      BreakLine(level + 1);
      const auto& [key, value] = *entry;
      WriteString(key.is_string() ? key.text() : MarkedText(Scalar(key)));
      out_.Append(style_.key_separator);
      Write(value, level + 1);
    }
    if (!entries.empty()) BreakLine(level);
    out_.Append("}");
  }

  void BreakLine(int level) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < level; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
};

// `options` is what stands between the % and the `conversion` letter.
void WriteConversion(const Value& value, std::string_view options, char conversion,
                     TextBuilder& out) {
  constexpr size_t kMaxOptions = 4;  // Which bounds the width.
  const auto number_format = [&](char type) { return fmt::format("{{:{}{}}}", options, type); };
  try {
    if (conversion == 's' && options.empty()) return out.Append(ToString(value).text());
    if (conversion == 'r' && options.empty()) return WriteRepr(value, out);
    if ((conversion == 'd' || conversion == 'i') && options.size() <= kMaxOptions) {
      return out.Append(fmt::format(fmt::runtime(number_format('d')), Truncate(value)));
    }
    if (conversion == 'f' && options.size() <= kMaxOptions) {
      return out.Append(fmt::format(fmt::runtime(number_format('f')), value.number()));
    }
  } catch (const std::runtime_error& error) {
    Fail("the format %{}{} is wrong: {}", options, conversion, error.what());
  }
  Fail("the format %{}{} is not supported", options, conversion);
}

}  // namespace

Value ToString(const Value& value) {
  if (value.is_string()) return value;
  TextBuilder out;
  if (value.defined()) WriteRepr(value, out);
  return out.Finish();
}

Value ToJson(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(style, out).Write(value, 0);
  return out.Finish();
}

Value PercentFormat(const MarkedText& format, const List& values) {
  const std::string_view source = format.str();
  TextBuilder out;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = source.find('%'); at != std::string::npos; at = source.find('%', done)) {
    out.Append(format, done, at - done);
    const size_t letter = source.find_first_not_of("0123456789.", at + 1);
    if (letter == std::string::npos) Fail("a format ends in the middle of a %");
    if (source[letter] == '%') {
      out.Append(format, letter, 1);
    } else {
      if (used == values.size()) Fail("a format needs more than {} values", used);
      WriteConversion(values[used++], source.substr(at + 1, letter - at - 1), source[letter], out);
    }
    done = letter + 1;
  }
  if (used < values.size()) Fail("a format uses {} of {} values", used, values.size());
  out.Append(format, done);
  return out.Finish();
}

Value BraceFormat(const MarkedText& format, const Arguments& arguments) {
  const std::string_view source = format.str();
  TextBuilder out;
  size_t done = 0;
  size_t next_index = 0;
  for (size_t at = source.find_first_of("{}"); at != std::string::npos;
       at = source.find_first_of("{}", done)) {
    out.Append(format, done, at - done);
    if (at + 1 < source.size() && source[at + 1] == source[at]) {
      out.Append(format, at, 1);
      done = at + 2;
      continue;
    }
    const size_t close = source.find('}', at);
    if (close == at || close == std::string::npos) Fail("a format has an unpaired brace");
    const std::string_view field = source.substr(at + 1, close - at - 1);
    if (field.find_first_of(":!.[") != std::string::npos)
      Fail("the format {{{}}} is not supported", field);
    size_t index = field.empty() ? next_index++ : std::string::npos;
    std::from_chars(field.begin(), field.end(), index);
    out.Append(ToString(arguments.Require(index, field)).text());
    done = close + 1;
  }
  out.Append(format, done);
  return out.Finish();
}

}  // namespace plimsoll::jinja
