#include "model/families/quantized_matrices.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "model/files/damage.h"

namespace plimsoll {
namespace {

constexpr std::string_view kPartEndings[] = {".qweight",
                                             ".qzeros",
                                             ".scales",
                                             ".g_idx",
                                             ".weight_packed",
                                             ".weight_scale",
                                             ".weight_zero_point",
                                             ".weight_global_scale",
                                             "_scale_inv",
                                             "_blocks",
                                             "_scales"};
constexpr std::string_view kUnneededEndings[] = {
    ".weight_shape",     ".input_scale",     ".input_global_scale",
    ".input_zero_point", "activation_scale", ".q_scale",
    ".k_scale",          ".v_scale",         ".kv_scale"};
constexpr std::pair<std::string_view, int> kPartTypeBytes[] = {
    {"I32", 4}, {"F32", 4}, {"F16", 2}, {"BF16", 2}, {"U8", 1}, {"F8_E4M3", 1}, {"F8_E8M0", 1}};

bool EndsWithAny(std::string_view name, std::span<const std::string_view> endings) {
  return std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

// Absent for a type of one byte.
std::optional<TensorType> FloatTypeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kTensorTypes, name, &TensorTypeInfo::name);
  return found == std::end(kTensorTypes) ? std::nullopt : std::optional(found->type);
}

// The one of `sizes` that cuts `total` into `groups`. If none does, another, so that the caller's
// check of the shape says what the settings need.
absl::StatusOr<int> GroupSize(const std::set<int>& sizes, int total, int groups,
                              std::string_view stem) {
  if (groups == 1 || sizes.empty()) return total;
  std::vector<int> fitting;
  std::ranges::copy_if(sizes, std::back_inserter(fitting),
                       [&](int size) { return CeilDiv(total, size) == groups; });
  if (fitting.size() > 1) {
    return Unsupported(
        "the scales of '{}' fit groups of {} alike; use a checkpoint with one group size", stem,
        fmt::join(fitting, " and "));
  }
  return fitting.empty() ? *sizes.rbegin() : fitting.front();
}

absl::Status CheckColumns(std::string_view stem, int columns, int group_columns, TensorType type) {
  const int block = InfoOf(type).block_values;
  if (columns % block == 0 && group_columns % block == 0) return absl::OkStatus();
  return Unsupported(
      "quantised matrix '{}' has {} inputs in groups of {}; to load as {} both must be multiples "
      "of "
      "{}",
      stem, columns, group_columns, InfoOf(type).name, block);
}

absl::StatusOr<TensorType> IntegerType(std::string_view stem, int bits, bool symmetric) {
  if (bits == 4) return symmetric ? TensorType::kQ4_0 : TensorType::kQ4_1;
  if (symmetric) return TensorType::kQ8_0;
  return Unsupported("'{}' has 8 bits and zero points; use a symmetric or a 4-bit checkpoint",
                     stem);
}

}  // namespace

absl::Status CheckShape(std::string_view name, StackShape stored, StackShape needed) {
  if (stored == needed) return absl::OkStatus();
  const auto text = [](StackShape shape) {
    return fmt::format("{}{} x {}", shape.stack == 1 ? "" : fmt::format("{} x ", shape.stack),
                       shape.rows, shape.columns);
  };
  return InvalidArgument("tensor '{}' is {}, but the model's settings need {}", name, text(stored),
                         text(needed));
}

bool QuantizedMatrices::IsPart(const StoredTensor& tensor) {
  return tensor.type_name == "F8_E4M3" || EndsWithAny(tensor.name, kPartEndings);
}

bool QuantizedMatrices::IsUnneeded(const StoredTensor& tensor) {
  return EndsWithAny(tensor.name, kUnneededEndings);
}

absl::Status QuantizedMatrices::Add(const std::string& key, const StoredTensor& stored, int file) {
  const auto* type = std::ranges::find_if(
      kPartTypeBytes, [&](const auto& entry) { return entry.first == stored.type_name; });
  if (type == std::end(kPartTypeBytes)) {
    return Unsupported("tensor '{}' is {}, which is no type of a {} checkpoint",
                       Excerpt(stored.name), Excerpt(stored.type_name), name());
  }
  std::vector<int64_t> sides = stored.shape;
  // MXFP4's last two sides are a row's blocks and their bytes.
  if (sides.size() >= 3 && key.ends_with("_blocks") && sides.back() == 16) {
    sides.pop_back();
    sides.back() *= 16;
  }
  if (sides.size() < 3) sides.insert(sides.begin(), 3 - sides.size(), 1);
  const auto in_range = [](int64_t side) { return side >= 1 && side <= kMaxRowsOrColumns; };
  if (sides.size() > 3 || !std::ranges::all_of(sides, in_range) || sides[0] > kMaxExperts ||
      stored.byte_size != sides[0] * sides[1] * sides[2] * type->second) {
    return InvalidArgument("tensor '{}' is damaged: it has shape [{}] of {} in {} bytes",
                           Excerpt(stored.name), fmt::join(stored.shape, ", "), stored.type_name,
                           stored.byte_size.value_or(0));
  }
  const StackShape shape{static_cast<int>(sides[0]), static_cast<int>(sides[1]),
                         static_cast<int>(sides[2])};
  if (!parts_.emplace(key, Part{stored.name, stored.type_name, shape, {file, stored.offset}})
           .second) {
    return InvalidArgument("tensor '{}' appears twice", Excerpt(stored.name));
  }
  return absl::OkStatus();
}

const QuantizedMatrices::Part* QuantizedMatrices::FindCodes(const std::string& stem,
                                                            std::string* key) const {
  for (const char* ending : {".qweight", ".weight_packed", "_blocks", ".weight", ""}) {
    const auto found = parts_.find(stem + ending);
    if (found == parts_.end()) continue;
    if (key != nullptr) *key = found->first;
    return &found->second;
  }
  return nullptr;
}

int QuantizedMatrices::RowCount(const std::string& stem) const {
  const Part* codes = FindCodes(stem);
  if (codes == nullptr) return 0;
  return IsGptq(stem) ? codes->shape.columns * (settings_.is_awq ? 8 : 1) : codes->shape.rows;
}

absl::StatusOr<Tensor> QuantizedMatrices::Take(const std::string& stem, StackShape shape) {
  if (IsGptq(stem)) return TakeGptq(stem, shape);
  std::string key;
  const Part codes = *FindCodes(stem, &key);
  ScaledMatrix matrix{.codes = codes.place};
  ASSIGN_OR_RETURN(const TensorType type, codes.type_name == "F8_E4M3" ? TakeFp8(key, shape, matrix)
                                          : codes.type_name == "U8"
                                              ? TakeFp4(key, shape, matrix)
                                              : TakeIntegers(stem, shape, matrix));
  const int64_t scale_bytes = int64_t{CeilDiv(shape.rows, matrix.group_rows)} *
                              CeilDiv(shape.columns, matrix.group_columns) * matrix.ScaleBytes();
  TensorOrigin origin;
  for (int i = 0; i < shape.stack; ++i) {
    origin.matrices.emplace_back(matrix);
    matrix.codes.offset += int64_t{shape.rows} * shape.columns * matrix.bits / 8;
    matrix.scales.offset += scale_bytes;
    if (matrix.scale) matrix.scale->place.offset += sizeof(float);
  }
  const size_t suffix = key.ends_with("_blocks") ? key.size() - stem.size() : 0;
  return Tensor{.name = codes.name.substr(0, codes.name.size() - suffix),
                .type = type,
                .rows = shape.rows,
                .columns = shape.columns,
                .file = codes.place.file,
                .offset = codes.place.offset,
                .stack = shape.stack,
                .origin = std::make_shared<TensorOrigin>(std::move(origin))};
}

StackShape QuantizedMatrices::ShapeOf(const std::string& key) const {
  const auto found = parts_.find(key);
  return found == parts_.end() ? StackShape{} : found->second.shape;
}

absl::StatusOr<QuantizedMatrices::Part> QuantizedMatrices::TakePart(const std::string& key,
                                                                    TypeNames types,
                                                                    StackShape shape) {
  auto node = parts_.extract(key);
  if (node.empty()) return InvalidArgument("tensor '{}' is missing", key);
  Part& part = node.mapped();
  if (std::ranges::count(types, part.type_name) == 0) {
    return Unsupported("tensor '{}' is {}; it must be {}", part.name, part.type_name,
                       fmt::join(types, " or "));
  }
  RETURN_IF_ERROR(CheckShape(part.name, part.shape, shape));
  return std::move(part);
}

absl::StatusOr<Tensor> QuantizedMatrices::TakeGptq(const std::string& stem, StackShape shape) {
  const auto [stack, rows, columns] = shape;
  if (columns % 32 != 0 || rows % 8 != 0 || stack != 1) {
    return Unsupported(
        "{} matrix '{}' has {} inputs and {} outputs; they must be multiples of 32 and 8, and each "
        "expert a tensor of its own",
        name(), stem, columns, rows);
  }
  const bool has_bytes = ShapeOf(stem + ".qweight").rows == columns / 4;
  const int bits = settings_.bits.contains(8) && (has_bytes || settings_.bits.size() == 1) ? 8 : 4;
  const int per_word = 32 / bits;
  ASSIGN_OR_RETURN(const TensorType type, IntegerType(stem, bits, settings_.symmetric));
  ASSIGN_OR_RETURN(const int size, GroupSize(settings_.group_columns, columns,
                                             ShapeOf(stem + ".scales").rows, stem));
  RETURN_IF_ERROR(CheckColumns(stem, columns, size, type));
  const int groups = CeilDiv(columns, size);
  ASSIGN_OR_RETURN(const Part codes,
                   TakePart(stem + ".qweight", {"I32"},
                            settings_.is_awq ? StackShape{1, columns, rows / per_word}
                                             : StackShape{1, columns / per_word, rows}));
  ASSIGN_OR_RETURN(const Part scales,
                   TakePart(stem + ".scales", {"F16", "BF16", "F32"}, {1, groups, rows}));
  ASSIGN_OR_RETURN(const Part zeros,
                   TakePart(stem + ".qzeros", {"I32"}, {1, groups, rows / per_word}));
  GptqMatrix matrix{
      .codes = codes.place,
      .zeros = zeros.place,
      .scales = scales.place,
      .scale_type = *FloatTypeNamed(scales.type_name),
      .bits = bits,
      .is_awq = settings_.is_awq,
      .zeros_lack_one = settings_.zeros_lack_one,
      .stored_rows = rows,
      .groups = {.columns = columns, .size = size, .scattered = settings_.act_order && groups > 1}};
  if (matrix.groups.scattered || parts_.contains(stem + ".g_idx")) {
    ASSIGN_OR_RETURN(const Part index, TakePart(stem + ".g_idx", {"I32"}, {1, 1, columns}));
    matrix.groups.index = index.place;
  }
  return Tensor{.name = codes.name,
                .type = type,
                .rows = rows,
                .columns = columns,
                .file = codes.place.file,
                .offset = codes.place.offset,
                .reordered = matrix.groups.scattered,
                .origin = std::make_shared<TensorOrigin>(TensorOrigin{.matrices = {matrix}})};
}

absl::StatusOr<TensorType> QuantizedMatrices::TakeIntegers(const std::string& stem,
                                                           StackShape shape, ScaledMatrix& out) {
  const auto [stack, rows, columns] = shape;
  const std::string codes = stem + ".weight_packed", scales = stem + ".weight_scale",
                    zeros = stem + ".weight_zero_point";
  out.bits = settings_.bits.contains(8) && ShapeOf(codes).columns == columns / 4 ? 8 : 4;
  const bool symmetric = stack > 1 || !parts_.contains(zeros);
  ASSIGN_OR_RETURN(const TensorType type, IntegerType(stem, out.bits, symmetric));
  ASSIGN_OR_RETURN(out.group_columns,
                   GroupSize(settings_.group_columns, columns, ShapeOf(scales).columns, stem));
  RETURN_IF_ERROR(CheckColumns(stem, columns, out.group_columns, type));
  const int groups = CeilDiv(columns, out.group_columns);
  RETURN_IF_ERROR(TakePart(codes, {"I32"}, {stack, rows, columns * out.bits / 32}).status());
  ASSIGN_OR_RETURN(Part part, TakePart(scales, {"F16", "BF16", "F32"}, {stack, rows, groups}));
  out.scales = part.place;
  out.scale_type = FloatTypeNamed(part.type_name);
  if (!symmetric) {
    ASSIGN_OR_RETURN(part, TakePart(zeros, {"I32"}, {1, CeilDiv(rows, 8), groups}));
    out.zeros = part.place;
  }
  return type;
}

absl::StatusOr<TensorType> QuantizedMatrices::TakeFp4(const std::string& codes_key,
                                                      StackShape shape, ScaledMatrix& out) {
  const auto [stack, rows, columns] = shape;
  // "..._blocks" has "..._scales", and "...weight_packed" has "...weight_scale".
  const std::string base = codes_key.substr(0, codes_key.rfind('_'));
  const std::string scales = base + (codes_key.ends_with("_blocks") ? "_scales" : "_scale");
  const bool is_nvfp4 = parts_.contains(base + "_global_scale");
  const TensorType type = is_nvfp4 ? TensorType::kNVFP4 : TensorType::kMXFP4;
  RETURN_IF_ERROR(CheckColumns(codes_key, columns, columns, type));
  RETURN_IF_ERROR(TakePart(codes_key, {"U8"}, {stack, rows, columns / 2}).status());
  out.bits = 4;
  out.group_columns = is_nvfp4 ? 16 : 32;
  const StackShape scales_shape{stack, rows, columns / out.group_columns};
  ASSIGN_OR_RETURN(Part part, is_nvfp4 ? TakePart(scales, {"F8_E4M3"}, scales_shape)
                                       : TakePart(scales, {"U8", "F8_E8M0"}, scales_shape));
  out.scales = part.place;
  if (is_nvfp4) {
    ASSIGN_OR_RETURN(part, TakePart(base + "_global_scale", {"F32"}, {1, 1, stack}));
    out.scale = MatrixScale{.place = part.place, .divides = true};
  }
  return type;
}

absl::StatusOr<TensorType> QuantizedMatrices::TakeFp8(const std::string& codes_key,
                                                      StackShape shape, ScaledMatrix& out) {
  // Despite the first name, both multiply.
  const std::string scales =
      codes_key + (parts_.contains(codes_key + "_scale") ? "_scale" : "_scale_inv");
  const StackShape grid = ShapeOf(scales);
  out.bits = 8;
  ASSIGN_OR_RETURN(out.group_rows,
                   GroupSize(settings_.group_rows, shape.rows, grid.rows, codes_key));
  ASSIGN_OR_RETURN(out.group_columns,
                   GroupSize(settings_.group_columns, shape.columns, grid.columns, codes_key));
  RETURN_IF_ERROR(TakePart(codes_key, {"F8_E4M3"}, shape).status());
  // Rows that are no whole FP8 blocks are rounded to Q8_0, which is as small and several times
  // finer.
  const int block = InfoOf(TensorType::kFP8).block_values;
  const bool has_whole_blocks = shape.columns % block == 0 && out.group_columns % block == 0;
  const TensorType type = has_whole_blocks ? TensorType::kFP8 : TensorType::kQ8_0;
  out.is_e4m3 = true;
  RETURN_IF_ERROR(CheckColumns(codes_key, shape.columns, out.group_columns, type));
  ASSIGN_OR_RETURN(const Part part, TakePart(scales, {"F32", "BF16", "F16", "F8_E8M0", "U8"},
                                             {shape.stack, CeilDiv(shape.rows, out.group_rows),
                                              CeilDiv(shape.columns, out.group_columns)}));
  out.scales = part.place;
  out.scale_type = FloatTypeNamed(part.type_name);
  return type;
}

}  // namespace plimsoll
