// The methods of strings, lists and dicts. As in Jinja's immutable sandbox, none changes its owner.
#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/utf8.h"

namespace plimsoll::jinja {
namespace {

constexpr int64_t kAbsent = -1;

template <Side kSide>
Value StripMethod(const Value& self, const Arguments& arguments) {
  return Strip(self.text(), arguments.Get(0, "chars"), kSide);
}

template <Side kFrom>
Value SplitMethod(const Value& self, const Arguments& arguments) {
  const int64_t max_splits = arguments.Get(1, "maxsplit", Value(kAbsent)).integer();
  return Value(Split(self.text(), arguments.Get(0, "sep"), max_splits, kFrom));
}

template <Side kFrom>
Value Partition(const Value& self, const Arguments& arguments) {
  const Value& separator = arguments.Require(0, "sep");
  const List parts = Split(self.text(), separator, 1, kFrom);
  if (parts.size() == 2) {
    const Value found(self.text().Slice(parts[0].str().size(), separator.str().size()));
    return Value(List{parts[0], found, parts[1]}, Value::kTuple);
  }
  const Value empty = Value::Text("");
  return Value(kFrom == Side::kLeft ? List{self, empty, empty} : List{empty, empty, self},
               Value::kTuple);
}

template <Case kCase>
Value CaseMethod(const Value& self, const Arguments&) {
  return ChangeCase(self.text(), kCase);
}

template <Case kCase>
Value HasCaseMethod(const Value& self, const Arguments&) {
  const bool has_case = HasCase(self.text(), kCase);
  return Value{has_case};
}

// The part of a string that the optional `start` and `end` after the first argument select.
Value Window(const Value& self, const Arguments& arguments) {
  if (arguments.positional.size() < 2) return self;
  return Slice(self, arguments.positional[1], arguments.Get(2, "end", Value::None()),
               Value::None());
}

bool HasAffix(std::string_view text, std::string_view affix, Side side) {
  Budget::SpendOnCopy(affix.size());
  return side == Side::kLeft ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value HasAffixMethod(const Value& self, const Arguments& arguments) {
  const Value window = Window(self, arguments);
  const Value& affixes = arguments.Require(0, "prefix");
  const auto matches = [&](const Value& affix) {
    return HasAffix(window.str(), affix.str(), kSide);
  };
  return Value(affixes.has_items() ? std::ranges::any_of(affixes.items(), matches)
                                   : matches(affixes));
}

template <Side kSide>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  const std::string& affix = arguments.Require(0, "affix").str();
  if (!HasAffix(self.str(), affix, kSide)) return self;
  const size_t start = kSide == Side::kLeft ? affix.size() : 0;
  return Value{self.text().Slice(start, self.str().size() - affix.size())};
}

template <Side kFrom>
Value FindMethodFrom(const Value& self, const Arguments& arguments) {
  const Value window = Window(self, arguments);
  const Value& needle = arguments.Require(0, "sub");
  const Value start = arguments.Get(1, "start");
  const int64_t skipped =
      start.is_nothing() ? 0 : Length(Slice(self, Value::None(), start, Value::None()));
  const int64_t near_end = skipped + (kFrom == Side::kLeft ? 0 : Length(window));
  if (needle.str().empty()) return Value{near_end};
  const List parts = Split(window.text(), needle, 1, kFrom);
  return Value(parts.size() == 2 ? skipped + Length(parts[0]) : kAbsent);
}

Value IndexOfText(const Value& self, const Arguments& arguments) {
  Value index = FindMethodFrom<Side::kLeft>(self, arguments);
  if (index.integer() == kAbsent) Fail("index() did not find its text");
  return index;
}

Value CountText(const Value& self, const Arguments& arguments) {
  const Value window = Window(self, arguments);
  const Value& needle = arguments.Require(0, "sub");
  if (needle.str().empty()) return Value(Length(window) + 1);
  return Value(std::ssize(Split(window.text(), needle, kAbsent, Side::kLeft)) - 1);
}

Value ReplaceMethod(const Value& self, const Arguments& arguments) {
  const Value count = arguments.Get(2, "count");
  return Replace(self.text(), arguments.Require(0, "old").str(), arguments.Require(1, "new").text(),
                 count.is_nothing() ? kAbsent : count.integer());
}

Value JoinMethod(const Value& self, const Arguments& arguments) {
  return ApplyFilter("join", arguments.Require(0, "iterable"), {.positional = {self}});
}

Value SplitLinesMethod(const Value& self, const Arguments& arguments) {
  return Value(SplitLines(self.text(), arguments.Flag(0, "keepends")));
}

Value FormatMethod(const Value& self, const Arguments& arguments) {
  return BraceFormat(self.text(), arguments);
}

bool IsDigit(char32_t code) { return code >= '0' && code <= '9'; }
bool IsLetterOrDigit(char32_t code) { return IsLetter(code) || IsDigit(code); }

template <bool (*kAccepts)(char32_t)>
Value AllCharacters(const Value& self, const Arguments&) {
  const std::string& text = self.str();
  Budget::SpendOnScan(text.size());
  for (size_t offset = 0; offset < text.size(); offset += CharacterAt(text, offset).size) {
    if (!kAccepts(CharacterAt(text, offset).code)) return Value(false);
  }
  return Value(!text.empty());
}

constexpr Named<Builtin> kStringMethods[] = {
    {"capitalize", CaseMethod<Case::kCapitalized>},
    {"count", CountText},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"find", FindMethodFrom<Side::kLeft>},
    {"format", FormatMethod},
    {"index", IndexOfText},
    {"isalnum", AllCharacters<IsLetterOrDigit>},
    {"isalpha", AllCharacters<IsLetter>},
    {"isdigit", AllCharacters<IsDigit>},
    {"islower", HasCaseMethod<Case::kLower>},
    {"isspace", AllCharacters<IsSpace>},
    {"isupper", HasCaseMethod<Case::kUpper>},
    {"join", JoinMethod},
    {"lower", CaseMethod<Case::kLower>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"partition", Partition<Side::kLeft>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"replace", ReplaceMethod},
    {"rfind", FindMethodFrom<Side::kRight>},
    {"rpartition", Partition<Side::kRight>},
    {"rsplit", SplitMethod<Side::kRight>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Side::kLeft>},
    {"splitlines", SplitLinesMethod},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"strip", StripMethod<Side::kBoth>},
    {"title", CaseMethod<Case::kTitle>},
    {"upper", CaseMethod<Case::kUpper>},
};

Value Copy(const Value& self, const Arguments&) { return self; }

Value CountItems(const Value& self, const Arguments& arguments) {
  const Value& wanted = arguments.Require(0, "value");
  return Value(
      std::ranges::count_if(self.items(), [&](const Value& item) { return Equal(item, wanted); }));
}

Value IndexOfItem(const Value& self, const Arguments& arguments) {
  const List& items = self.items();
  for (int64_t index = 0; index < std::ssize(items); ++index) {
    if (Equal(items[index], arguments.Require(0, "value"))) return Value(index);
  }
  Fail("index() did not find its item");
}

constexpr Named<Builtin> kListMethods[] = {
    {"copy", Copy}, {"count", CountItems}, {"index", IndexOfItem}};

Value Get(const Value& self, const Arguments& arguments) {
  const Value* found = self.dict().Find(arguments.Require(0, "key"));
  return found != nullptr ? *found : arguments.Get(1, "default", Value::None());
}

Value DictItems(const Value& self, const Arguments&) {
  List pairs;
  for (const auto& [key, value] : self.dict().entries())
    pairs.emplace_back(List{key, value}, Value::kTuple);
  return Value(std::move(pairs), Value::kView);
}

template <Value Dict::Entry::*kPart>
Value Column(const Value& self, const Arguments&) {
  List column;
  for (const Dict::Entry& entry : self.dict().entries()) column.push_back(entry.*kPart);
  return Value(std::move(column), Value::kView);
}

constexpr Named<Builtin> kDictMethods[] = {
    {"copy", Copy},
    {"get", Get},
    {"items", DictItems},
    {"keys", Column<&Dict::Entry::first>},
    {"values", Column<&Dict::Entry::second>},
};

}  // namespace

Builtin FindMethod(const Value& owner, std::string_view name) {
  if (owner.is_string()) return FindNamed(kStringMethods, name);
  if (owner.is_indexable()) return FindNamed(kListMethods, name);
  return owner.is_dict() ? FindNamed(kDictMethods, name) : nullptr;
}

}  // namespace plimsoll::jinja
