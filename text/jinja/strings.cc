#include "text/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "text/utf8.h"

namespace plimsoll::jinja {
namespace {

utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

bool StartsWord(Case style, char32_t previous) {
  if (style == Case::kTitle) {
    return CategoryOf(previous) < UTF8PROC_CATEGORY_LU ||
           CategoryOf(previous) > UTF8PROC_CATEGORY_LT;
  }
  return IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) != std::string::npos;
}

Value Between(const MarkedText& text, size_t begin, size_t end) {
  return Value(text.Slice(begin, end - begin));
}

struct Span {
  size_t begin, end;
};

// `text` holds no more separators than a Budget allows steps, so these vectors are bounded.
std::vector<Span> FindSpaceRuns(std::string_view text) {
  std::vector<Span> runs;
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size] = CharacterAt(text, offset);
    if (IsSpace(code)) {
      Budget::Spend(4);
      if (runs.empty() || runs.back().end != offset) runs.push_back({offset, offset});
      runs.back().end += size;
    }
    offset += size;
  }
  return runs;
}

// Matches that could overlap are taken from the given side. The result is in the text's order.
std::vector<Span> FindSeparators(std::string text, std::string separator, Side from) {
  if (separator.empty()) Fail("cannot split at an empty separator");
  if (from == Side::kRight) {
    std::ranges::reverse(text);
    std::ranges::reverse(separator);
  }
  std::vector<Span> spans;
  for (size_t at = FindText(text, separator); at != std::string::npos;
       at = FindText(text, separator, at + separator.size())) {
    Budget::Spend(4);
    const size_t begin = from == Side::kRight ? text.size() - at - separator.size() : at;
    spans.push_back({begin, begin + separator.size()});
  }
  if (from == Side::kRight) std::ranges::reverse(spans);
  return spans;
}

}  // namespace

bool IsSpace(char32_t code) { return IsWhiteSpace(code) || (code >= 0x1C && code <= 0x1F); }

bool IsPrintable(char32_t code) {
  return code == ' ' ||
         (CategoryOf(code) >= UTF8PROC_CATEGORY_LU && CategoryOf(code) <= UTF8PROC_CATEGORY_SO);
}

bool IsLetter(char32_t code) {
  return CategoryOf(code) >= UTF8PROC_CATEGORY_LU && CategoryOf(code) <= UTF8PROC_CATEGORY_LO;
}

int64_t CountCharacters(std::string_view text) {
  Budget::SpendOnCopy(text.size());
  return std::ssize(text) - std::ranges::count_if(text, IsContinuationByte);
}

std::vector<uint32_t> CharacterOffsets(std::string_view text) {
  Budget::SpendOnScan(text.size());
  std::vector<uint32_t> offsets;
  for (uint32_t offset = 0; offset <= text.size(); ++offset) {
    if (offset == text.size() || !IsContinuationByte(text[offset])) offsets.push_back(offset);
  }
  return offsets;
}

size_t FindText(std::string_view text, std::string_view needle, size_t from) {
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, needle.data(), needle.size()));
  const size_t at = found == nullptr ? std::string::npos : found - text.data();
  Budget::SpendOnCopy(std::min(at, text.size()) - from + needle.size());
  return at;
}

Value Rewrite(const MarkedText& text,
              const std::function<std::optional<std::string>(char32_t)>& rewrite) {
  Budget::SpendOnScan(text.size());
  TextBuilder result;
  size_t done = 0;
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size] = CharacterAt(text.str(), offset);
    if (const std::optional<std::string> replacement = rewrite(code)) {
      result.Append(text, done, offset - done);
      result.Append(*replacement, text.AuthorOf(offset, size));
      done = offset + size;
    }
    offset += size;
  }
  result.Append(text, done);
  return result.Finish();
}

Value ChangeCase(const MarkedText& text, Case wanted) {
  std::optional<char32_t> previous;
  return Rewrite(text, [&](char32_t code) -> std::optional<std::string> {
    const bool is_title = wanted == Case::kTitle || wanted == Case::kSpacedTitle;
    const bool upper = wanted == Case::kUpper || (wanted != Case::kLower && !previous) ||
                       (is_title && StartsWord(wanted, *previous));
    previous = code;
    if (upper && code == U'ß') return "SS";
    const auto changed = static_cast<char32_t>(
        (upper ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(code)));
    return changed == code ? std::nullopt : std::optional(ToUtf8(changed));
  });
}

bool HasCase(const MarkedText& text, Case wanted) {
  const Case other = wanted == Case::kLower ? Case::kUpper : Case::kLower;
  return ChangeCase(text, wanted).str() == text.str() &&
         ChangeCase(text, other).str() != text.str();
}

Value Strip(const MarkedText& text, const Value& characters, Side side) {
  const auto goes = [&](char32_t code) {
    Budget::Spend(1);
    return characters.is_nothing() ? IsSpace(code)
                                   : FindText(characters.str(), ToUtf8(code)) != std::string::npos;
  };
  size_t begin = 0;
  size_t end = text.size();
  while (side != Side::kRight && begin < end && goes(CharacterAt(text.str(), begin).code)) {
    begin += CharacterAt(text.str(), begin).size;
  }
  while (side != Side::kLeft && begin < end && goes(CharacterBefore(text.str(), end).code)) {
    end -= CharacterBefore(text.str(), end).size;
  }
  return Between(text, begin, end);
}

List Split(const MarkedText& text, const Value& separator, int64_t max_splits, Side from) {
  Budget::SpendOnScan(text.size());
  const bool at_spaces = separator.is_nothing();
  std::vector<Span> cuts =
      at_spaces ? FindSpaceRuns(text.str()) : FindSeparators(text.str(), separator.str(), from);
  if (max_splits >= 0) {
    // White space at the starting end is no split: it is only taken off.
    const bool padded =
        at_spaces && !cuts.empty() &&
        (from == Side::kRight ? cuts.back().end == text.size() : cuts[0].begin == 0);
    const auto kept =
        static_cast<ptrdiff_t>(std::min(cuts.size(), static_cast<size_t>(max_splits) + padded));
    cuts = from == Side::kRight ? std::vector(cuts.end() - kept, cuts.end())
                                : std::vector(cuts.begin(), cuts.begin() + kept);
  }
  cuts.push_back({text.size(), text.size()});
  List parts;
  size_t begin = 0;
  for (const Span& cut : cuts) {
    if (!at_spaces || cut.begin > begin) parts.push_back(Between(text, begin, cut.begin));
    begin = cut.end;
  }
  return parts;
}

List SplitLines(const MarkedText& text, bool keep_ends) {
  constexpr std::u32string_view kLineEnds = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  Budget::SpendOnScan(text.size());
  List lines;
  size_t begin = 0;
  for (size_t offset = 0; offset < text.size();) {
    const auto [code, size] = CharacterAt(text.str(), offset);
    const size_t next = offset + size + (code == '\r' && text.str()[offset + 1] == '\n');
    if (kLineEnds.find(code) != std::string::npos) {
      lines.push_back(Between(text, begin, keep_ends ? next : offset));
      begin = next;
    }
    offset = next;
  }
  if (begin < text.size()) lines.push_back(Between(text, begin, text.size()));
  return lines;
}

Value Replace(const MarkedText& text, std::string_view old, const MarkedText& replacement,
              int64_t max_count) {
  TextBuilder result;
  size_t done = 0;
  for (size_t from = 0; max_count != 0 && from <= text.size(); max_count -= max_count > 0) {
    const size_t at = FindText(text.str(), old, from);
    if (at == std::string::npos) break;
    result.Append(text, done, at - done);
    result.Append(replacement);
    done = at + old.size();
    // The empty string is found once before each character, and at the end.
    from = old.empty() ? done + CharacterAt(text.str(), done).size : done;
  }
  result.Append(text, done);
  return result.Finish();
}

Value EscapeHtml(const Value& string) {
  if (string.is_markup()) return string;
  constexpr std::pair<char32_t, const char*> kEntities[] = {
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&#34;"}, {'\'', "&#39;"}};
  const auto escape = [&](char32_t code) -> std::optional<std::string> {
    for (const auto& [character, entity] : kEntities) {
      if (code == character) return entity;
    }
    return std::nullopt;
  };
  return Rewrite(string.text(), escape).AsMarkup();
}

}  // namespace plimsoll::jinja
