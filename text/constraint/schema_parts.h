#ifndef PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_PARTS_H_
#define PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_PARTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "text/constraint/schema.h"

namespace plimsoll {

// A schema, or a keyword's value, and where it is: "#/properties/name".
struct SchemaPart {
  std::optional<SchemaPart> Find(std::string_view key) const;
  SchemaPart Item(size_t index) const;

  const SchemaJson* json = nullptr;
  std::string place;
};

// A set of JSON's types. A number is an integer or a fraction.
enum ValueTypes : unsigned {
  kNullType = 1,
  kBooleanType = 2,
  kIntegerType = 4,
  kFractionType = 8,
  kStringType = 16,
  kArrayType = 32,
  kObjectType = 64,
  kEveryType = 127,
};
unsigned TypeOfJson(const SchemaJson& value);

// What goes wrong while a schema is read. The first error sticks.
class SchemaProblems {
 public:
  SchemaProblems(bool is_lenient, int64_t& work_left)
      : is_lenient_(is_lenient), work_left_(work_left) {}

  // `keyword` has a value that JSON Schema does not allow.
  void Malformed(const SchemaPart& keyword, std::string_view wanted);
  // `keyword` is valid, but no grammar here holds a value to it.
  void Refuse(const SchemaPart& keyword, std::string_view problem = "cannot be enforced");
  // False once reading should stop.
  bool Spend(int64_t work);
  const absl::Status& status() const { return status_; }

 private:
  const bool is_lenient_;
  int64_t& work_left_;
  absl::Status status_;
};

// Schemas that all apply to one value, with their references and allOfs among them. This reads the
// keywords that need no other schema.
class SchemaParts {
 public:
  SchemaParts(std::vector<SchemaPart> parts, SchemaProblems& problems)
      : parts_(std::move(parts)), problems_(problems) {}

  const std::vector<SchemaPart>& list() const { return parts_; }
  // The keyword's value in each part that has it.
  std::vector<SchemaPart> All(std::string_view keyword) const;
  // Of several counts, the tightest.
  int Least(std::string_view keyword) const;
  int Most(std::string_view keyword) const;

  // Absent if no part names a type.
  std::optional<unsigned> StatedTypes() const;
  // The types that the keywords are about.
  unsigned SuggestedTypes() const;

  // False unless there is an enum or a const. Otherwise the shape gets the values that are valid.
  bool ReadConstants(unsigned types, Shape& shape) const;
  void ReadNumber(bool is_integer, Shape& shape) const;
  void ReadString(Shape& shape) const;

 private:
  NumberRange RangeOf(bool is_integer) const;
  std::optional<long double> Multiple() const;
  bool IsValidConstant(const SchemaJson& value) const;

  const std::vector<SchemaPart> parts_;
  SchemaProblems& problems_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_SCHEMA_PARTS_H_
