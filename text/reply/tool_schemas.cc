#include "text/reply/tool_schemas.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "text/jinja/json.h"
#include "text/jinja/print.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Value;

// A set of JSON types.
using JsonTypes = unsigned;
enum : JsonTypes {
  kJsonNull = 1,
  kJsonBoolean = 2,
  kJsonInteger = 4,
  kJsonFraction = 8,
  kJsonString = 16,
  kJsonArray = 32,
  kJsonObject = 64,
  kJsonNumber = kJsonInteger | kJsonFraction,
  kJsonAny = 127,
};

// JSON Schema's names, and those that generated schemas borrow from Python.
constexpr std::pair<std::string_view, JsonTypes> kJsonTypeNames[] = {
    {"null", kJsonNull},       {"boolean", kJsonBoolean}, {"bool", kJsonBoolean},
    {"integer", kJsonInteger}, {"int", kJsonInteger},     {"number", kJsonNumber},
    {"float", kJsonNumber},    {"string", kJsonString},   {"str", kJsonString},
    {"array", kJsonArray},     {"list", kJsonArray},      {"object", kJsonObject},
    {"dict", kJsonObject}};

JsonTypes TypeNamed(const Value& name) {
  for (const auto& [spelling, types] : kJsonTypeNames) {
    if (name.is_string() && absl::AsciiStrToLower(name.str()) == spelling) return types;
  }
  return kJsonAny;
}

JsonTypes TypeOfValue(const Value& value) {
  if (!value.defined()) return 0;
  if (value.is_nothing()) return kJsonNull;
  if (value.type() == Value::kBool) return kJsonBoolean;
  if (value.type() == Value::kFloat) return kJsonFraction;
  if (value.is_string()) return kJsonString;
  if (value.has_items()) return kJsonArray;
  return value.is_dict() ? kJsonObject : kJsonInteger;
}

jinja::List ItemsOf(const Value& list) { return list.has_items() ? list.items() : jinja::List(); }

// Follows a schema's references and combinations. They may form cycles, so a walk has a budget.
class SchemaWalk {
 public:
  explicit SchemaWalk(const Value& root) : root_(root) {}

  // The types that `schema` lets the bare `text` have: a list of choices allows a string only if
  // `text` is among them.
  JsonTypes Allowed(const Value& schema, std::string_view text) {
    if (!schema.is_dict() || --visits_left_ < 0) return kJsonAny;
    JsonTypes types = OwnTypes(schema, text) & Allowed(Target(schema), text);
    for (const Value& part : ItemsOf(MemberOf(schema, "allOf"))) types &= Allowed(part, text);
    for (const char* key : {"anyOf", "oneOf"}) {
      const jinja::List choices = ItemsOf(MemberOf(schema, key));
      JsonTypes any = choices.empty() ? JsonTypes{kJsonAny} : 0;
      for (const Value& choice : choices) any |= Allowed(choice, text);
      types &= any;
    }
    return jinja::IsTrue(MemberOf(schema, "nullable")) ? types | kJsonNull : types;
  }

  // `schema` and every schema that it includes: those that may describe the same object.
  void Gather(const Value& schema, jinja::List& parts) {
    if (!schema.is_dict() || --visits_left_ < 0) return;
    parts.push_back(schema);
    for (const Value& part : {Target(schema), MemberOf(schema, "then"), MemberOf(schema, "else")}) {
      Gather(part, parts);
    }
    for (const char* key : {"allOf", "anyOf", "oneOf"}) {
      for (const Value& part : ItemsOf(MemberOf(schema, key))) Gather(part, parts);
    }
  }

 private:
  static JsonTypes OwnTypes(const Value& schema, std::string_view text) {
    const Value type = MemberOf(schema, "type");
    JsonTypes types = type.has_items() ? 0 : TypeNamed(type);
    for (const Value& name : ItemsOf(type)) types |= TypeNamed(name);
    jinja::List choices = ItemsOf(MemberOf(schema, "enum"));
    if (const Value only = MemberOf(schema, "const"); only.defined()) choices = {only};
    JsonTypes listed = choices.empty() ? JsonTypes{kJsonAny} : 0;
    for (const Value& choice : choices) {
      if (!choice.is_string()) {
        listed |= TypeOfValue(choice);
      } else if (choice.str() == text) {
        return kJsonString;
      }
    }
    return types & listed;
  }

  // What "$ref": "#/$defs/Name" points to. Undefined if there is no such reference.
  Value Target(const Value& schema) const {
    const Value reference = MemberOf(schema, "$ref");
    if (!reference.is_string() || !reference.str().starts_with('#')) return {};
    const std::string pointer = reference.str().substr(1);
    Value target = root_;
    for (const absl::string_view step : absl::StrSplit(pointer, '/', absl::SkipEmpty())) {
      size_t index = 0;
      const bool is_index =
          target.has_items() && absl::SimpleAtoi(step, &index) && index < target.items().size();
      target = is_index ? target.items()[index]
                        : MemberOf(target, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
    }
    return target;
  }

  const Value& root_;
  int visits_left_ = 500;
};

// The schemas that the parts of `root` give the parameter by name.
jinja::List SchemasNaming(const jinja::List& parts, std::string_view name) {
  jinja::List schemas;
  for (const Value& part : parts) {
    const Value schema = MemberOf(MemberOf(part, "properties"), name);
    if (schema.defined()) schemas.push_back(schema);
  }
  return schemas;
}

// The schemas that they give to parameters without a name. Patterns are not matched.
jinja::List SchemasForOthers(const jinja::List& parts) {
  jinja::List schemas;
  for (const Value& part : parts) {
    if (const Value rest = MemberOf(part, "additionalProperties"); rest.is_dict()) {
      schemas.push_back(rest);
    }
    if (const Value patterns = MemberOf(part, "patternProperties"); patterns.is_dict()) {
      for (const auto& entry : patterns.dict().entries()) schemas.push_back(entry.second);
    }
  }
  return schemas;
}

// The types that the bare `text` may have as this parameter of `root`.
JsonTypes TypesOfParameter(const Value& root, std::string_view name, std::string_view text) {
  jinja::List parts;
  SchemaWalk(root).Gather(root, parts);
  jinja::List schemas = SchemasNaming(parts, name);
  if (schemas.empty()) schemas = SchemasForOthers(parts);
  // A part that only describes the parameter says nothing against another's type.
  SchemaWalk walk(root);
  std::optional<JsonTypes> stated;
  for (const Value& schema : schemas) {
    const JsonTypes allowed = walk.Allowed(schema, text);
    if (allowed != kJsonAny) stated = stated.value_or(0) | allowed;
  }
  return stated.value_or(kJsonAny);
}

// `text` as anything but a string. Templates show the model earlier values as Python prints them.
Value ReadLiteral(std::string_view text) {
  text = TrimBlanksRight(TrimBlanksLeft(text));
  if (text == "True" || text == "False") return Value(text == "True");
  if (text == "None") return Value::None();
  return ParseLooseJson(text);
}

// For a parameter that cannot be a string, so that any reading is better than none.
Value ReadLeniently(std::string_view text, JsonTypes types) {
  Value value = ReadLiteral(text);
  if (value.is_string()) value = ReadLiteral(value.str());  // Needless quotes.
  if (!value.defined() && text.size() <= std::string_view("FALSE").size()) {
    value = ReadLiteral(absl::AsciiStrToLower(std::string(text)));
  }
  if (int64_t whole = 0; !value.defined() && absl::SimpleAtoi(std::string(text), &whole)) {
    value = Value(whole);  // "007" or "+7".
  }
  constexpr double kLargestExact = 0x1p53;
  if (value.type() == Value::kFloat && (types & kJsonNumber) == kJsonInteger &&
      value.number() == std::trunc(value.number()) && std::abs(value.number()) <= kLargestExact) {
    value = Value(static_cast<int64_t>(value.number()));
  }
  return value;
}

}  // namespace

bool ParameterSchema::Has(std::string_view name) const {
  jinja::List parts;
  SchemaWalk(root_).Gather(root_, parts);
  return !SchemasNaming(parts, name).empty();
}

Value ParameterSchema::ReadBare(std::string_view name, std::string_view text) const {
  const JsonTypes types = TypesOfParameter(root_, name, text);
  const bool may_be_string = (types & kJsonString) != 0;
  const Value value = may_be_string ? ReadLiteral(text) : ReadLeniently(text, types);
  const JsonTypes type = TypeOfValue(value);
  // Text that is an object or a list only once it is repaired is likelier to be text.
  if (may_be_string && (value.is_dict() || value.type() == Value::kList) &&
      !jinja::ParseJson(text).ok()) {
    return Value::Text(text);
  }
  if (type == kJsonNull && !may_be_string && types != 0) return value;
  if (type == kJsonString || (type & types) == 0) return Value::Text(text);
  // A version such as 1.10 would lose a digit as a number.
  const bool loses_spelling = (type & kJsonNumber) != 0 && jinja::ToJson(value).str() != text;
  return may_be_string && loses_spelling ? Value::Text(text) : value;
}

StringChance ParameterSchema::StringChanceOf(std::string_view name) const {
  const JsonTypes types = TypesOfParameter(root_, name, /*text=*/"");
  if (types == kJsonString) return StringChance::kAlways;
  return (types & kJsonString) != 0 ? StringChance::kUnlessLiteral : StringChance::kNever;
}

ToolSchemas::ToolSchemas(const std::vector<std::string>& tools_json) {
  for (const std::string& json : tools_json) {
    const Value tool = jinja::ParseJson(json).value_or(Value());
    const Value name = MemberOf(MemberOf(tool, "function"), "name");
    if (name.is_string()) json_by_name_.emplace(name.str(), json);
  }
}

bool ToolSchemas::HasPrefix(std::string_view prefix) const {
  const auto next = json_by_name_.lower_bound(prefix);
  return next != json_by_name_.end() && next->first.starts_with(prefix);
}

std::string_view ToolSchemas::Resolve(std::string_view written) const {
  for (const std::string_view space : {"functions.", "function.", "tools."}) {
    if (!Has(written) && written.starts_with(space) && Has(written.substr(space.size()))) {
      return written.substr(space.size());
    }
  }
  return written;
}

ParameterSchema ToolSchemas::ParametersOf(std::string_view name) const {
  const auto found = json_by_name_.find(name);
  if (found == json_by_name_.end()) return ParameterSchema(Value());
  const Value tool = jinja::ParseJson(found->second).value_or(Value());
  return ParameterSchema(MemberOf(MemberOf(tool, "function"), "parameters"));
}

}  // namespace plimsoll
