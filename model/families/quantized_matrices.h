// The matrices that a quantised safetensors checkpoint keeps in several tensors each: codes, scales
// and perhaps more. Each is handed out as one Tensor, of a type that it is repacked to as it loads.
#ifndef PLIMSOLL_MODEL_FAMILIES_QUANTIZED_MATRICES_H_
#define PLIMSOLL_MODEL_FAMILIES_QUANTIZED_MATRICES_H_

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "model/families/quantization.h"
#include "model/formats/header.h"
#include "model/spec.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {

inline constexpr int64_t kMaxRowsOrColumns = 1 << 22;

struct StackShape {
  int stack = 1;
  int rows = 1;
  int columns = 1;

  bool operator==(const StackShape&) const = default;
};

// An error that names both shapes, if they differ.
absl::Status CheckShape(std::string_view name, StackShape stored, StackShape needed);

// A `stem` is as in TensorTable.
class QuantizedMatrices {
 public:
  explicit QuantizedMatrices(Quantization settings) : settings_(std::move(settings)) {}

  const std::string& name() const { return settings_.name; }

  static bool IsPart(const StoredTensor& tensor);
  // Whether it only serves kernels that quantise activations or the KV cache in their own way.
  static bool IsUnneeded(const StoredTensor& tensor);

  // Checks a part's size, and keeps it as `key`.
  absl::Status Add(const std::string& key, const StoredTensor& stored, int file);

  int RowCount(const std::string& stem) const;  // 0 if it is not here.
  bool IsGptq(const std::string& stem) const { return parts_.contains(stem + ".qweight"); }
  // For a stem that is here.
  absl::StatusOr<Tensor> Take(const std::string& stem, StackShape shape);

  // The parts that are left.
  size_t size() const { return parts_.size(); }
  const std::string& FirstName() const { return parts_.begin()->second.name; }

 private:
  struct Part {
    std::string name;
    std::string type_name;
    StackShape shape;
    FilePlace place;
  };
  using TypeNames = std::initializer_list<std::string_view>;

  const Part* FindCodes(const std::string& stem, std::string* key = nullptr) const;
  absl::StatusOr<Part> TakePart(const std::string& key, TypeNames types, StackShape shape);
  absl::StatusOr<Tensor> TakeGptq(const std::string& stem, StackShape shape);
  absl::StatusOr<TensorType> TakeIntegers(const std::string& stem, StackShape shape,
                                          ScaledMatrix& out);
  absl::StatusOr<TensorType> TakeFp4(const std::string& codes_key, StackShape shape,
                                     ScaledMatrix& out);
  absl::StatusOr<TensorType> TakeFp8(const std::string& codes_key, StackShape shape,
                                     ScaledMatrix& out);
  StackShape ShapeOf(const std::string& key) const;

  Quantization settings_;
  std::map<std::string, Part, std::less<>> parts_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_QUANTIZED_MATRICES_H_
