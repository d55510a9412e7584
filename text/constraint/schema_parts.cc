#include "text/constraint/schema_parts.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "base/log.h"
#include "base/status.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr unsigned kNumberTypes = kIntegerType | kFractionType;
constexpr int kLargestCount = 1 << 30;
constexpr int kMostMultiples = 2000;

constexpr std::pair<std::string_view, unsigned> kTypeNames[] = {
    {"null", kNullType},      {"boolean", kBooleanType}, {"integer", kIntegerType},
    {"number", kNumberTypes}, {"string", kStringType},   {"array", kArrayType},
    {"object", kObjectType}};

constexpr std::pair<std::string_view, unsigned> kKeywordTypes[] = {
    {"minimum", kNumberTypes},
    {"maximum", kNumberTypes},
    {"exclusiveMinimum", kNumberTypes},
    {"exclusiveMaximum", kNumberTypes},
    {"multipleOf", kNumberTypes},
    {"minLength", kStringType},
    {"maxLength", kStringType},
    {"pattern", kStringType},
    {"items", kArrayType},
    {"prefixItems", kArrayType},
    {"minItems", kArrayType},
    {"maxItems", kArrayType},
    {"uniqueItems", kArrayType},
    {"properties", kObjectType},
    {"required", kObjectType},
    {"additionalProperties", kObjectType},
    {"patternProperties", kObjectType},
    {"propertyNames", kObjectType},
    {"minProperties", kObjectType},
    {"maxProperties", kObjectType}};

// Long keys are cut, since a place is kept for every part.
std::string PlaceOfMember(const std::string& place, std::string_view key) {
  constexpr size_t kMostBytes = 200;
  std::string member = place + "/" + Printable(key.substr(0, kMostBytes));
  if (member.size() > kMostBytes) member = "..." + member.substr(member.size() - kMostBytes);
  std::ranges::replace_if(
      member, [](char c) { return static_cast<uint8_t>(c) > 127; }, '?');
  return member;
}

int64_t SizeOfPattern(const Pattern& pattern) {
  int64_t size = 1 + std::ssize(pattern.characters) / 8;
  for (const Pattern& part : pattern.parts) size += SizeOfPattern(part);
  return size;
}

}  // namespace

std::optional<SchemaPart> SchemaPart::Find(std::string_view key) const {
  const auto found = json->find(std::string(key));
  if (found == json->end()) return std::nullopt;
  return SchemaPart{&*found, PlaceOfMember(place, key)};
}

SchemaPart SchemaPart::Item(size_t index) const {
  return {&(*json)[index], PlaceOfMember(place, std::to_string(index))};
}

unsigned TypeOfJson(const SchemaJson& value) {
  if (value.is_number()) {
    const auto number = value.get<long double>();
    return number == std::floor(number) ? kIntegerType : kFractionType;
  }
  if (value.is_null() || value.is_boolean()) return value.is_null() ? kNullType : kBooleanType;
  return value.is_string() ? kStringType : value.is_array() ? kArrayType : kObjectType;
}

void SchemaProblems::Malformed(const SchemaPart& keyword, std::string_view wanted) {
  Refuse(keyword, fmt::format("must be {}", wanted));
}

void SchemaProblems::Refuse(const SchemaPart& keyword, std::string_view problem) {
  if (!is_lenient_) status_.Update(InvalidArgument("{} {}", keyword.place, problem));
}

bool SchemaProblems::Spend(int64_t work) {
  work_left_ -= work;
  if (work_left_ < 0 && status_.ok()) {
    status_ =
        InvalidArgument("is too large, with its references and unions spelled out; simplify it");
  }
  return status_.ok();
}

std::vector<SchemaPart> SchemaParts::All(std::string_view keyword) const {
  std::vector<SchemaPart> values;
  for (const SchemaPart& part : parts_) {
    if (std::optional<SchemaPart> value = part.Find(keyword)) values.push_back(*std::move(value));
  }
  return values;
}

int SchemaParts::Least(std::string_view keyword) const {
  long double least = 0;
  for (const SchemaPart& count : All(keyword)) {
    if (TypeOfJson(*count.json) != kIntegerType || *count.json < 0) {
      problems_.Malformed(count, "a count");
    } else {
      least = std::max(least, count.json->get<long double>());
    }
  }
  return static_cast<int>(std::min<long double>(least, kLargestCount));
}

int SchemaParts::Most(std::string_view keyword) const {
  long double most = kLargestCount;
  for (const SchemaPart& count : All(keyword)) {
    if (TypeOfJson(*count.json) != kIntegerType || *count.json < 0) {
      problems_.Malformed(count, "a count");
    } else {
      most = std::min(most, count.json->get<long double>());
    }
  }
  return most == kLargestCount ? kEndless : static_cast<int>(most);
}

std::optional<unsigned> SchemaParts::StatedTypes() const {
  std::optional<unsigned> types;
  for (const SchemaPart& type : All("type")) {
    unsigned named = 0;
    if (type.json->is_object()) problems_.Malformed(type, "a name, or a list of names");
    problems_.Spend(std::ssize(*type.json));
    for (const SchemaJson& name : *type.json) {
      const auto* known = std::ranges::find_if(kTypeNames, [&](const auto& row) {
        return name.is_string() && name.get_ref<const std::string&>() == row.first;
      });
      if (known == std::end(kTypeNames)) problems_.Malformed(type, "one of JSON Schema's types");
      named |= known == std::end(kTypeNames) ? kEveryType : known->second;
    }
    types = types.value_or(kEveryType) & named;
  }
  return types;
}

unsigned SchemaParts::SuggestedTypes() const {
  unsigned types = 0;
  for (const auto& [keyword, its_types] : kKeywordTypes) {
    if (!All(keyword).empty()) types |= its_types;
  }
  return types;
}

bool SchemaParts::ReadConstants(unsigned types, Shape& shape) const {
  std::vector<std::vector<const SchemaJson*>> lists;
  for (const SchemaPart& only : All("const")) lists.push_back({only.json});
  for (const SchemaPart& list : All("enum")) {
    if (!list.json->is_array()) {
      problems_.Malformed(list, "a list");
      continue;
    }
    lists.emplace_back();
    for (const SchemaJson& value : *list.json) lists.back().push_back(&value);
  }
  if (lists.empty()) return false;
  for (const SchemaJson* value : lists.front()) {
    if (!problems_.Spend(std::ssize(parts_) + std::ssize(value->dump()) / 16)) break;
    const auto has_value = [&](const std::vector<const SchemaJson*>& list) {
      return problems_.Spend(std::ssize(list) / 16) &&
             std::ranges::any_of(list, [&](const SchemaJson* other) { return *other == *value; });
    };
    if ((TypeOfJson(*value) & types) != 0 &&
        std::all_of(lists.begin() + 1, lists.end(), has_value) && IsValidConstant(*value)) {
      shape.constants.push_back(*value);
    }
  }
  return true;
}

bool SchemaParts::IsValidConstant(const SchemaJson& value) const {
  if (value.is_number()) {
    const auto number = value.get<long double>();
    const std::optional<long double> multiple = Multiple();
    return RangeOf(false).Holds(number) && (!multiple || std::fmod(number, *multiple) == 0);
  }
  for (const auto& [keyword, types] : kKeywordTypes) {
    if ((types & TypeOfJson(value)) == 0 || keyword.ends_with("Length")) continue;
    for (const SchemaPart& part : All(keyword)) {
      problems_.Refuse(part, "cannot be enforced together with enum or const");
    }
  }
  if (!value.is_string()) return true;
  const auto& text = value.get_ref<const std::string&>();
  const auto length = std::ssize(text) - std::ranges::count_if(text, IsContinuationByte);
  const int most = Most("maxLength");
  return length >= Least("minLength") && (most == kEndless || length <= most);
}

NumberRange SchemaParts::RangeOf(bool is_integer) const {
  NumberRange range{.is_integer = is_integer};
  const auto read = [&](std::string_view plain, std::string_view exclusive, int inwards,
                        std::optional<long double>& end) {
    for (const SchemaPart& part : parts_) {
      // Draft 4 has a flag beside the plain bound.
      const std::optional<SchemaPart> flag = part.Find(exclusive);
      for (const std::string_view keyword : {plain, exclusive}) {
        const std::optional<SchemaPart> bound = part.Find(keyword);
        if (!bound || (keyword == exclusive && bound->json->is_boolean())) continue;
        if (!bound->json->is_number()) {
          problems_.Malformed(*bound, "a number");
          continue;
        }
        auto value = bound->json->get<long double>();
        if (keyword == exclusive || (flag && *flag->json == true)) {
          const double far = inwards * std::numeric_limits<double>::infinity();
          value = is_integer && value == std::floor(value)
                      ? value + inwards
                      : std::nextafter(static_cast<double>(value), far);
        }
        if (!end || (value - *end) * inwards > 0) end = value;
      }
    }
  };
  read("minimum", "exclusiveMinimum", 1, range.lowest);
  read("maximum", "exclusiveMaximum", -1, range.highest);
  return range;
}

// Validators divide in floating point, so only a step that is exact in binary means the same to
// all.
std::optional<long double> SchemaParts::Multiple() const {
  std::optional<long double> multiple;
  for (const SchemaPart& step : All("multipleOf")) {
    const long double size = step.json->is_number() ? step.json->get<long double>() : 0;
    if (size <= 0) {
      problems_.Malformed(step, "a number above 0");
    } else if (std::fmod(size * 1024, 1) != 0 || (multiple && multiple != size)) {
      problems_.Refuse(step);
    } else {
      multiple = size;
    }
  }
  return multiple;
}

void SchemaParts::ReadNumber(bool is_integer, Shape& shape) const {
  const std::optional<long double> multiple = Multiple();
  const NumberRange range = RangeOf(is_integer || multiple == 1);
  if (multiple && multiple != 1) {
    constexpr long double kFar = 1e12;
    const long double first = std::ceil(range.lowest.value_or(-kFar) / *multiple);
    const long double last = std::floor(range.highest.value_or(kFar) / *multiple);
    const long double size = std::max(std::abs(first), std::abs(last)) * *multiple;
    if (range.lowest && range.highest && last - first < kMostMultiples && size < kFar) {
      for (int i = 0; first + i <= last && problems_.Spend(1); ++i) {
        const auto value = static_cast<double>((first + i) * *multiple);
        if (value == std::floor(value)) {
          shape.constants.emplace_back(static_cast<int64_t>(value));
        } else if (!is_integer) {
          shape.constants.emplace_back(value);
        }
      }
      return;
    }
    problems_.Refuse(All("multipleOf").front(),
                     fmt::format("cannot be enforced without a minimum and a maximum that leave "
                                 "at most {} values",
                                 kMostMultiples));
  }
  problems_.Spend(range.lowest || range.highest ? 20 : 0);
  if (NumberRegex(range)) shape.number = range;
}

void SchemaParts::ReadString(Shape& shape) const {
  std::optional<Pattern> pattern;
  const std::vector<SchemaPart> patterns = All("pattern");
  for (const SchemaPart& regex : patterns) {
    if (!regex.json->is_string()) {
      problems_.Malformed(regex, "a string");
    } else if (*regex.json != *patterns.front().json) {
      problems_.Refuse(regex, "cannot be enforced together with another pattern");
    } else if (const auto& text = regex.json->get_ref<const std::string&>();
               !pattern && problems_.Spend(std::ssize(text) / 16)) {
      absl::StatusOr<Pattern> parsed = ParsePattern(text, Matching::kSearch);
      if (parsed.ok()) {
        pattern = *std::move(parsed);
      } else {
        problems_.Refuse(regex, Message(parsed.status()));
      }
    }
  }
  for (const SchemaPart& format : All("format")) {
    if (pattern || !format.json->is_string()) continue;
    const std::string_view regex = RegexOfFormat(format.json->get_ref<const std::string&>());
    if (!regex.empty()) pattern = ParsePattern(regex, Matching::kWhole).value();
  }
  const int least = Least("minLength");
  const int most = Most("maxLength");
  if (most != kEndless && least > most) return;
  shape.is_any_string = !pattern && least == 0 && most == kEndless;
  if (!pattern) pattern = Pattern::AnyText();
  if (!problems_.Spend(SizeOfPattern(*pattern))) return;
  shape.string = WithLength(*pattern, least, most);
  if (shape.string) return;
  const bool fails_on_least = !WithLength(*pattern, least, kEndless);
  problems_.Refuse(All(fails_on_least ? "minLength" : "maxLength").front(),
                   "cannot be enforced together with this pattern or format; put the lengths into "
                   "a pattern");
  shape.string = std::move(pattern);
}

}  // namespace plimsoll
