// A JSON Schema as the values that a model may write for it.
//
// xgrammar can read schemas too, but it passes over what it cannot enforce, such as the siblings of
// a $ref. Here every keyword is either enforced or refused. Each value that is allowed is valid;
// some valid ones are not allowed, such as objects with their properties in another order.
#ifndef PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_H_
#define PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json.hpp"
#include "text/constraint/number_range.h"
#include "text/constraint/pattern.h"

namespace plimsoll {

using SchemaJson = nlohmann::ordered_json;
using ShapeId = int;  // An index into Schema::shapes.

struct ArrayForm {
  std::vector<ShapeId> first_items;  // All of these are written.
  std::optional<ShapeId> item;       // What may follow them,
  int least = 0;                     // and how often.
  int most = kEndless;
};

// An object with named properties, or else a map.
struct ObjectForm {
  struct Property {
    std::string name;
    ShapeId shape = 0;
    bool is_required = false;
  };
  struct Entry {
    ShapeId key = 0;
    ShapeId value = 0;
  };

  std::vector<Property> properties;
  std::optional<Entry> entry;  // Of a map, which has from `least` to `most`.
  int least = 0;
  int most = kEndless;
  bool is_closed = false;  // The schema forbids other properties, which are never written anyway.
};

// A value is allowed if any one member allows it.
struct Shape {
  std::vector<ShapeId> branches;
  std::vector<SchemaJson> constants;  // Null and the booleans are among these.
  std::optional<NumberRange> number;
  std::optional<Pattern> string;
  bool is_any_string = false;
  std::optional<ArrayForm> array;
  std::optional<ObjectForm> object;
  // The schema names no type, so values of more types are valid than its keywords suggest.
  bool has_guessed_type = false;
};

// Every shape that the first one leads to allows some value.
struct Schema {
  std::vector<Shape> shapes;
};

// The branches of a oneOf, no two of which may allow the same value.
struct ExclusiveBranches {
  std::string place;
  std::vector<ShapeId> branches;
};

struct SchemaOptions {
  bool is_object = false;   // As a function's arguments must be.
  bool is_lenient = false;  // What cannot be enforced is passed over.
};

// Within limits on its size and depth. Errors here are the rest of a sentence about the schema.
absl::StatusOr<SchemaJson> ParseSchemaJson(std::string_view text);

// `work_left` is counted down, and bounds the time and memory of all of a request's schemas.
inline constexpr int64_t kSchemaWork = 200'000;
absl::StatusOr<Schema> ReadSchema(const SchemaJson& json, SchemaOptions options,
                                  int64_t& work_left);

// The last steps of ReadSchema. The first takes out whatever allows no value, and is false if the
// whole schema does not.
bool PruneImpossible(Schema& schema);
bool AreExclusive(const Schema& schema, const std::vector<ShapeId>& branches, int64_t& work_left);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_H_
