#include "text/constraint/schema.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/json_limits.h"
#include "base/percent_encoding.h"
#include "base/size.h"
#include "base/status.h"
#include "text/constraint/schema_parts.h"

namespace plimsoll {
namespace {

constexpr int kMaxSchemaDepth = 64;
constexpr int kMaxSchemaValues = 20'000;
constexpr int64_t kWorkForAShape = 16;

// Any keyword that is neither here nor read below is an annotation, as JSON Schema says.
constexpr std::string_view kRefusedKeywords[] = {"not",
                                                 "if",
                                                 "contains",
                                                 "dependencies",
                                                 "dependentRequired",
                                                 "dependentSchemas",
                                                 "unevaluatedItems",
                                                 "unevaluatedProperties",
                                                 "$dynamicRef",
                                                 "$recursiveRef"};

// A shape stands for a set of schemas that all apply. An anyOf among them is taken apart: each of
// its branches makes a shape of the set with that branch added. Equal sets share a shape, which is
// what ends a recursive schema.
class SchemaReader {
 public:
  SchemaReader(const SchemaJson& json, SchemaOptions options, int64_t& work_left)
      : root_{&json, "#"},
        options_(options),
        work_left_(work_left),
        problems_(options.is_lenient, work_left) {}

  absl::StatusOr<Schema> Read() {
    std::vector<SchemaPart> parts = {root_};
    if (options_.is_object) parts.push_back(MadeUp("type", "object", root_));
    ShapeOf(std::move(parts));
    for (; !unread_.empty() && problems_.status().ok(); unread_.pop_front()) {
      schema_.shapes.push_back(ReadShape(unread_.front()));
    }
    RETURN_IF_ERROR(problems_.status());
    if (!PruneImpossible(schema_)) {
      return InvalidArgument("allows no {}", options_.is_object ? "object" : "value");
    }
    for (const auto& [place, branches] : one_ofs_) {
      if (options_.is_lenient || AreExclusive(schema_, branches, work_left_)) continue;
      problems_.Spend(0);
      problems_.Refuse({nullptr, place},
                       "cannot be enforced, since a value might fit two of its branches; use "
                       "anyOf, or give each a required property with a const of its own");
    }
    RETURN_IF_ERROR(problems_.status());
    return std::move(schema_);
  }

 private:
  struct Unread {
    std::vector<SchemaPart> parts;
    std::set<const SchemaJson*> settled;  // The lists of branches of which it has one.
  };

  SchemaPart MadeUp(const char* keyword, std::string_view value, const SchemaPart& cause) {
    SchemaJson& json = made_up_[{keyword, std::string(value)}];
    if (json.is_null()) json[keyword] = std::string(value);
    return {&json, cause.place};
  }

  std::optional<SchemaPart> Follow(const SchemaPart& reference) {
    const std::string target =
        reference.json->is_string() ? reference.json->get<std::string>() : "";
    if (target != "#" && !target.starts_with("#/")) {
      problems_.Refuse(reference, "must point into this schema, as \"#/$defs/Name\" does");
      return std::nullopt;
    }
    std::optional<SchemaPart> found = root_;
    const std::string pointer = PercentDecoded(target);
    const std::vector<std::string> steps = absl::StrSplit(pointer, '/');
    for (size_t i = 1; i < steps.size() && found; ++i) {
      problems_.Spend(1 + std::ssize(*found->json) / 64);
      size_t index = 0;
      const bool is_index = found->json->is_array() && absl::SimpleAtoi(steps[i], &index) &&
                            index < found->json->size();
      found = is_index ? found->Item(index)
                       : found->Find(absl::StrReplaceAll(steps[i], {{"~1", "/"}, {"~0", "~"}}));
    }
    if (!found) problems_.Refuse(reference, "points to nothing");
    return found;
  }

  // Its items; none if it is not a list.
  std::vector<SchemaPart> ItemsOf(const std::optional<SchemaPart>& list) {
    std::vector<SchemaPart> items;
    if (!list) return items;
    if (!list->json->is_array()) problems_.Malformed(*list, "a list");
    for (size_t i = 0; list->json->is_array() && i < list->json->size() && problems_.Spend(1);
         ++i) {
      items.push_back(list->Item(i));
    }
    return items;
  }

  // Adds what the parts include by $ref and allOf, and gives the set its shape.
  ShapeId ShapeOf(std::vector<SchemaPart> pending, std::set<const SchemaJson*> settled = {}) {
    Unread unread{.settled = std::move(settled)};
    std::set<const SchemaJson*> seen;
    for (size_t i = 0; i < pending.size() && problems_.Spend(1); ++i) {
      const SchemaPart part = pending[i];
      if (!part.json->is_object() && !part.json->is_boolean()) {
        problems_.Malformed(part, "a schema");
        continue;
      }
      if (*part.json == true || part.json->empty() || !seen.insert(part.json).second) continue;
      problems_.Spend(std::ssize(*part.json) / 4);
      unread.parts.push_back(part);
      if (const std::optional<SchemaPart> reference = part.Find("$ref")) {
        if (std::optional<SchemaPart> target = Follow(*reference)) pending.push_back(*target);
        // So that all plain references to one schema share its shape.
        if (part.json->size() == 1) unread.parts.pop_back();
      }
      for (SchemaPart& more : ItemsOf(part.Find("allOf"))) pending.push_back(std::move(more));
    }
    std::set<const SchemaJson*> key = unread.settled;
    for (const SchemaPart& part : unread.parts) key.insert(part.json);
    const auto [entry, is_new] = ids_.emplace(std::move(key), static_cast<ShapeId>(ids_.size()));
    if (is_new && problems_.Spend(kWorkForAShape)) unread_.push_back(std::move(unread));
    return entry->second;
  }

  Shape ReadShape(const Unread& unread) {
    Shape shape;
    const SchemaParts parts(unread.parts, problems_);
    if (std::ranges::any_of(unread.parts, [](const auto& part) { return *part.json == false; })) {
      return shape;
    }
    for (const std::string_view keyword : kRefusedKeywords) {
      for (const SchemaPart& value : parts.All(keyword)) problems_.Refuse(value);
    }
    if (ReadBranches(unread, parts, shape)) return shape;
    const std::optional<unsigned> stated = parts.StatedTypes();
    if (parts.ReadConstants(stated.value_or(kEveryType), shape)) return shape;
    const unsigned suggested = parts.SuggestedTypes();
    shape.has_guessed_type = !stated && suggested != 0;
    const unsigned types = stated.value_or(suggested != 0 ? suggested : kEveryType);
    if ((types & kNullType) != 0) shape.constants.emplace_back(nullptr);
    if ((types & kBooleanType) != 0) shape.constants.insert(shape.constants.end(), {true, false});
    if ((types & kIntegerType) != 0) parts.ReadNumber((types & kFractionType) == 0, shape);
    if ((types & kStringType) != 0) parts.ReadString(shape);
    if ((types & kArrayType) != 0) shape.array = ReadArray(parts);
    if ((types & kObjectType) != 0) shape.object = ReadObject(parts);
    return shape;
  }

  // Takes apart the first anyOf or oneOf that is not settled, if there is one.
  bool ReadBranches(const Unread& unread, const SchemaParts& parts, Shape& shape) {
    for (const std::string_view keyword : {"oneOf", "anyOf"}) {
      for (const SchemaPart& list : parts.All(keyword)) {
        std::set<const SchemaJson*> settled = unread.settled;
        if (!settled.insert(list.json).second) continue;
        for (const SchemaPart& branch : ItemsOf(list)) {
          if (!problems_.status().ok()) break;
          std::vector<SchemaPart> with_branch = unread.parts;
          with_branch.push_back(branch);
          shape.branches.push_back(ShapeOf(std::move(with_branch), settled));
        }
        if (keyword == "oneOf") one_ofs_.push_back({list.place, shape.branches});
        return true;
      }
    }
    return false;
  }

  std::optional<ArrayForm> ReadArray(const SchemaParts& parts) {
    const int least = parts.Least("minItems");
    const int most = parts.Most("maxItems");
    if (most != kEndless && least > most) return std::nullopt;
    for (const SchemaPart& unique : parts.All("uniqueItems")) {
      if (*unique.json != false && most != 0 && most != 1) problems_.Refuse(unique);
    }
    // Each part's first items, and its schema for the rest. Before 2020, `items` could be the list.
    std::vector<std::pair<std::vector<SchemaPart>, std::optional<SchemaPart>>> tuples;
    size_t first_count = 0;
    for (const SchemaPart& part : parts.list()) {
      const std::optional<SchemaPart> items = part.Find("items");
      const bool is_old = items && items->json->is_array();
      tuples.emplace_back(ItemsOf(is_old ? items : part.Find("prefixItems")),
                          is_old ? part.Find("additionalItems") : items);
      first_count = std::max(first_count, tuples.back().first.size());
    }
    const auto shape_at = [&](size_t index) {
      std::vector<SchemaPart> applying;
      for (const auto& [first, rest] : tuples) {
        if (index < first.size() || rest)
          applying.push_back(index < first.size() ? first[index] : *rest);
      }
      return ShapeOf(std::move(applying));
    };
    ArrayForm array{.item = shape_at(first_count)};
    const int written =
        std::min(static_cast<int>(first_count), most == kEndless ? kMaxSchemaValues : most);
    for (int i = 0; i < written && problems_.Spend(std::ssize(tuples)); ++i) {
      array.first_items.push_back(shape_at(i));
    }
    array.least = std::max(least - written, 0);
    array.most = most == kEndless ? kEndless : most - written;
    // Items past a tuple's are written only if the schema describes or demands them.
    const bool has_rest =
        std::ranges::any_of(tuples, [](const auto& t) { return t.second.has_value(); });
    if (first_count > 0 && !has_rest) array.most = array.least;
    return array;
  }

  std::optional<ObjectForm> ReadObject(const SchemaParts& parts) {
    ObjectForm object{.least = parts.Least("minProperties"), .most = parts.Most("maxProperties")};
    if (object.most != kEndless && object.least > object.most) return std::nullopt;
    const std::vector<SchemaPart> others = parts.All("additionalProperties");
    object.is_closed =
        std::ranges::any_of(others, [](const SchemaPart& p) { return *p.json == false; });
    object.properties = ReadProperties(parts);
    const bool describes_others = !others.empty() || !parts.All("patternProperties").empty();
    if (object.properties.empty() && (describes_others || parts.All("properties").empty())) {
      ReadMap(parts, object);
      return object;
    }
    for (const SchemaPart& patterns : parts.All("patternProperties")) {
      if (!patterns.json->empty())
        problems_.Refuse(patterns, "cannot be enforced beside properties");
    }
    for (const SchemaPart& names : parts.All("propertyNames")) {
      if (*names.json == SchemaJson{{"type", "string"}} || *names.json == true) continue;
      problems_.Refuse(names, "cannot be enforced beside properties");
    }
    if (object.least >
        std::ranges::count(object.properties, true, &ObjectForm::Property::is_required)) {
      problems_.Refuse(parts.All("minProperties").front(), "cannot be enforced beyond `required`");
    }
    if (object.most != kEndless && object.most < std::ssize(object.properties)) {
      problems_.Refuse(parts.All("maxProperties").front(),
                       "cannot be enforced beside more properties");
    }
    return object;
  }

  std::vector<ObjectForm::Property> ReadProperties(const SchemaParts& parts) {
    std::vector<ObjectForm::Property> properties;
    std::map<std::string, size_t> places;
    const auto property_named = [&](const std::string& name) -> ObjectForm::Property& {
      problems_.Spend(1 + std::ssize(name) / 64);
      const auto [place, is_new] = places.emplace(name, properties.size());
      return is_new ? properties.emplace_back(ObjectForm::Property{name})
                    : properties[place->second];
    };
    for (const SchemaPart& listed : parts.All("properties")) {
      if (!listed.json->is_object()) problems_.Malformed(listed, "an object");
      if (!listed.json->is_object() || !problems_.status().ok()) continue;
      for (const auto& member : listed.json->items()) property_named(member.key());
    }
    for (const SchemaPart& required : parts.All("required")) {
      for (const SchemaPart& name : ItemsOf(required)) {
        if (!name.json->is_string()) problems_.Malformed(name, "a string");
        if (name.json->is_string())
          property_named(name.json->get<std::string>()).is_required = true;
      }
    }
    for (ObjectForm::Property& property : properties) {
      if (!problems_.Spend(std::ssize(parts.list()))) break;
      std::vector<SchemaPart> applying;
      for (const SchemaPart& part : parts.list()) {
        const std::optional<SchemaPart> listed = part.Find("properties");
        std::optional<SchemaPart> own = listed ? listed->Find(property.name) : std::nullopt;
        if (!own) own = part.Find("additionalProperties");
        if (own) applying.push_back(*std::move(own));
      }
      property.shape = ShapeOf(std::move(applying));
    }
    return properties;
  }

  void ReadMap(const SchemaParts& parts, ObjectForm& object) {
    std::vector<SchemaPart> keys = parts.All("propertyNames");
    keys.push_back(MadeUp("type", "string", root_));
    std::vector<SchemaPart> values;
    for (const SchemaPart& part : parts.list()) {
      const std::optional<SchemaPart> patterns = part.Find("patternProperties");
      if (patterns && patterns->json->is_object() && !patterns->json->empty()) {
        if (patterns->json->size() > 1)
          problems_.Refuse(*patterns, "cannot be enforced with several patterns");
        const std::string& regex = patterns->json->begin().key();
        keys.push_back(MadeUp("pattern", regex, *patterns));
        values.push_back(patterns->Find(regex).value());
        object.is_closed = false;
      } else if (const std::optional<SchemaPart> others = part.Find("additionalProperties")) {
        values.push_back(*others);
      }
    }
    // A grammar cannot keep keys from repeating.
    if (object.least > 1)
      problems_.Refuse(parts.All("minProperties").front(), "cannot be enforced above 1");
    object.entry = {ShapeOf(std::move(keys)), ShapeOf(std::move(values))};
  }

  const SchemaPart root_;
  const SchemaOptions options_;
  int64_t& work_left_;
  SchemaProblems problems_;
  std::map<std::pair<std::string, std::string>, SchemaJson> made_up_;
  std::map<std::set<const SchemaJson*>, ShapeId> ids_;
  std::deque<Unread> unread_;  // In the order of their ids.
  std::vector<ExclusiveBranches> one_ofs_;
  Schema schema_;
};

}  // namespace

absl::StatusOr<SchemaJson> ParseSchemaJson(std::string_view text) {
  if (text.size() > kMaxGrammarBytes) {
    return InvalidArgument("has {} bytes, and the limit is {}", text.size(),
                           FormatSize(kMaxGrammarBytes));
  }
  JsonLimitChecker<SchemaJson> checker(kMaxSchemaDepth, kMaxSchemaValues);
  if (!SchemaJson::sax_parse(text, &checker)) return InvalidArgument("{}", checker.problem());
  return absl::StatusOr<SchemaJson>(absl::in_place, SchemaJson::parse(text));
}

absl::StatusOr<Schema> ReadSchema(const SchemaJson& json, SchemaOptions options,
                                  int64_t& work_left) {
  return SchemaReader(json, options, work_left).Read();
}

}  // namespace plimsoll
