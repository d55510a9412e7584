// How the files hold a tensor whose bytes do not lie in them as they are loaded.
#ifndef PLIMSOLL_MODEL_WEIGHTS_TENSOR_ORIGIN_H_
#define PLIMSOLL_MODEL_WEIGHTS_TENSOR_ORIGIN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/range.h"
#include "model/spec.h"

namespace plimsoll {

struct FilePlace {
  int file = 0;
  int64_t offset = 0;
};

// One F32 for a whole matrix of a type that HasMatrixScale.
struct MatrixScale {
  FilePlace place;
  bool divides = false;
};

// Row-major, in the tensor's own type or in a float type that is converted to it.
struct PlainMatrix {
  TensorType type = TensorType::kF32;
  FilePlace values;
  std::optional<MatrixScale> scale;
};

// Which columns of a GPTQ matrix share a scale and a zero point.
struct GptqGroups {
  int columns = 0;
  int size = 0;                    // A multiple of 32. The last group may have fewer.
  std::optional<FilePlace> index;  // int32 [columns]: each column's group.
  bool scattered = false;          // Act-order. Otherwise a group's columns are neighbours.
};

// Of GPTQ, AutoRound or AWQ. Loaded with its columns sorted by group: as Q4_0 or Q8_0 if it is
// symmetric, and otherwise as Q4_1. A word holds n = 32 / bits codes, the first lowest.
struct GptqMatrix {
  FilePlace codes;   // int32 [columns / n, stored_rows]
  FilePlace zeros;   // int32 [groups, stored_rows / n]
  FilePlace scales;  // scale_type [groups, stored_rows]
  TensorType scale_type = TensorType::kF16;
  int bits = 4;
  // AWQ's codes are [columns, stored_rows / 8]. Each of its words holds rows 0, 2, 4, 6, 1, 3,
  // 5, 7.
  bool is_awq = false;
  bool zeros_lack_one = true;
  int stored_rows = 0;
  int first_row = 0;  // Above 0 for a later part of a fused matrix.
  GptqGroups groups;
  // Those of the matrix that takes this one's outputs, if they are scattered: the rows are loaded
  // in the order of its sorted columns.
  std::optional<GptqGroups> row_groups;
};

// Row-major codes, with their scales in another tensor: FP8, MXFP4 and compressed-tensors' formats.
// The tensor's type says what a code means. Integers are stored unsigned, as in Q4_0.
struct ScaledMatrix {
  FilePlace codes;  // [rows, columns] of `bits` bits, the first lowest
  int bits = 4;
  bool is_e4m3 = false;  // Then the codes are FP8 even if the tensor's type is Q8_0.
  FilePlace scales;      // [rows / group_rows, columns / group_columns], rounded up
  // Absent for a byte each: E4M3 in NVFP4, and otherwise a power of two, 2^(byte - 127).
  std::optional<TensorType> scale_type;
  int group_rows = 1;
  int group_columns = 0;
  std::optional<FilePlace> zeros;  // For Q4_1: int32 [rows / 8, groups], the first row lowest.
  std::optional<MatrixScale> scale;
  int first_row = 0;  // Above 0 for a later part of a fused matrix.

  int64_t ScaleBytes() const { return scale_type ? RowBytes(*scale_type, 1) : 1; }
};

using StoredMatrix = std::variant<PlainMatrix, GptqMatrix, ScaledMatrix>;

struct Derivation;

struct TensorOrigin {
  std::vector<StoredMatrix> matrices;  // One for each of the stack.
  float addend = 0;                    // To each value of a plain matrix.
  // If set, the tensor is made from another, and `matrices` are that one's.
  std::shared_ptr<const Derivation> derivation;
};

// Where one matrix of the stack lies, whether or not the tensor has an origin.
StoredMatrix StoredMatrixOf(const Tensor& tensor, int expert);

// The tensor's origin, or one that means the same as having none.
TensorOrigin OriginOf(const Tensor& tensor);

// Whether reading any of its rows takes a pass over all of them.
bool HasScatteredRows(const Tensor& tensor);

// Those rows of each of its matrices and of its adapter, as a tensor. It must have no derivation.
Tensor RowsOf(const Tensor& tensor, Range rows);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_TENSOR_ORIGIN_H_
