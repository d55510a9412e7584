// What can be said of a schema only once all of its shapes are known.
#include <algorithm>
#include <cmath>

#include "text/constraint/schema.h"

namespace plimsoll {
namespace {

bool HasPossibleArray(const Shape& shape, const std::vector<bool>& is_possible) {
  return shape.array && (shape.array->least == 0 || is_possible[*shape.array->item]) &&
         std::ranges::all_of(shape.array->first_items, [&](ShapeId id) { return is_possible[id]; });
}

bool HasPossibleEntry(const ObjectForm& object, const std::vector<bool>& is_possible) {
  return object.entry && is_possible[object.entry->key] && is_possible[object.entry->value];
}

bool HasPossibleObject(const Shape& shape, const std::vector<bool>& is_possible) {
  if (!shape.object) return false;
  const ObjectForm& object = *shape.object;
  if (object.entry) return object.least == 0 || HasPossibleEntry(object, is_possible);
  return std::ranges::all_of(object.properties, [&](const ObjectForm::Property& property) {
    return !property.is_required || is_possible[property.shape];
  });
}

// Shows that no value which is written for one shape is valid for another. Where it cannot tell, it
// says no.
class ExclusionProof {
 public:
  ExclusionProof(const Schema& schema, int64_t& work_left)
      : shapes_(schema.shapes), work_left_(work_left) {}

  bool Excludes(ShapeId written_id, ShapeId other_id, int depth_left) {
    if (depth_left == 0 || --work_left_ < 0) return false;
    const Shape& written = shapes_[written_id];
    const Shape& other = shapes_[other_id];
    if (!written.branches.empty()) {
      return std::ranges::all_of(
          written.branches, [&](ShapeId id) { return Excludes(id, other_id, depth_left - 1); });
    }
    if (!other.branches.empty()) {
      return std::ranges::all_of(
          other.branches, [&](ShapeId id) { return Excludes(written_id, id, depth_left - 1); });
    }
    if (other.has_guessed_type && !(written.object && other.object && IsOnlyObjects(written))) {
      return false;
    }
    work_left_ -= std::ssize(written.constants) * std::ssize(other.constants) / 16;
    const auto is_in_other = [&](const SchemaJson& value) {
      return MayHold(other, value) || std::ranges::count(other.constants, value) > 0;
    };
    const auto is_written = [&](const SchemaJson& value) { return MayHold(written, value); };
    if (work_left_ < 0 || std::ranges::any_of(written.constants, is_in_other) ||
        std::ranges::any_of(other.constants, is_written)) {
      return false;
    }
    if (written.string && other.string) return false;
    if (written.number && other.number && !IsBelow(*written.number, *other.number) &&
        !IsBelow(*other.number, *written.number)) {
      return false;
    }
    if (written.array && other.array) return false;
    return !written.object || !other.object ||
           ExcludesObject(*written.object, *other.object, depth_left - 1);
  }

 private:
  static bool IsOnlyObjects(const Shape& shape) {
    return shape.constants.empty() && !shape.number && !shape.string && !shape.array;
  }

  static bool IsBelow(const NumberRange& low, const NumberRange& high) {
    return low.highest && high.lowest && *low.highest < *high.lowest;
  }

  // Other than as one of its constants.
  static bool MayHold(const Shape& shape, const SchemaJson& value) {
    if (value.is_number()) {
      const auto number = value.get<long double>();
      return shape.number && shape.number->Holds(number) &&
             (!shape.number->is_integer || number == std::floor(number));
    }
    return (value.is_string() && shape.string) || (value.is_array() && shape.array) ||
           (value.is_object() && shape.object);
  }

  bool ExcludesObject(const ObjectForm& written, const ObjectForm& other, int depth_left) {
    if (written.entry) return false;
    work_left_ -= std::ssize(written.properties) * std::ssize(other.properties) / 16;
    if (work_left_ < 0) return false;
    using Property = ObjectForm::Property;
    for (const Property& property : written.properties) {
      if (!property.is_required) continue;
      const auto twin = std::ranges::find(other.properties, property.name, &Property::name);
      if (twin == other.properties.end() ? other.is_closed
                                         : Excludes(property.shape, twin->shape, depth_left)) {
        return true;
      }
    }
    return std::ranges::any_of(other.properties, [&](const Property& property) {
      return property.is_required &&
             std::ranges::count(written.properties, property.name, &Property::name) == 0;
    });
  }

  const std::vector<Shape>& shapes_;
  int64_t& work_left_;
};

}  // namespace

bool PruneImpossible(Schema& schema) {
  std::vector<Shape>& shapes = schema.shapes;
  std::vector<bool> is_possible(shapes.size());
  const auto possible = [&](ShapeId id) -> bool { return is_possible[id]; };
  // From the last, since a shape's parts mostly come after it.
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (auto id = std::ssize(shapes) - 1; id >= 0; --id) {
      const Shape& shape = shapes[id];
      if (is_possible[id]) continue;
      is_possible[id] = !shape.constants.empty() || shape.number || shape.string ||
                        std::ranges::any_of(shape.branches, possible) ||
                        HasPossibleArray(shape, is_possible) ||
                        HasPossibleObject(shape, is_possible);
      has_changed |= is_possible[id];
    }
  }
  for (Shape& shape : shapes) {
    std::erase_if(shape.branches, std::not_fn(possible));
    if (!HasPossibleArray(shape, is_possible)) shape.array.reset();
    if (shape.array && !possible(*shape.array->item)) shape.array->item.reset();
    if (!HasPossibleObject(shape, is_possible)) shape.object.reset();
    if (!shape.object) continue;
    if (!HasPossibleEntry(*shape.object, is_possible)) shape.object->entry.reset();
    std::erase_if(shape.object->properties, [&](const auto& one) { return !possible(one.shape); });
  }
  return is_possible.front();
}

bool AreExclusive(const Schema& schema, const std::vector<ShapeId>& branches, int64_t& work_left) {
  constexpr int kProofDepth = 12;
  ExclusionProof proof(schema, work_left);
  for (const ShapeId& written : branches) {
    for (const ShapeId& other : branches) {
      if (&written != &other && !proof.Excludes(written, other, kProofDepth)) return false;
    }
  }
  return true;
}

}  // namespace plimsoll
