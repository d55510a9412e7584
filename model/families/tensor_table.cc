#include "model/families/tensor_table.h"

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "base/size.h"
#include "base/status.h"
#include "fmt/format.h"
#include "model/files/damage.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

constexpr int64_t kMaxRowsOrColumns = 1 << 22;

constexpr std::string_view kVisionPrefixes[] = {"vision_tower.",
                                                "multi_modal_projector.",
                                                "model.vision_tower.",
                                                "model.multi_modal_projector.",
                                                "v.",
                                                "mm."};
constexpr std::pair<std::string_view, std::string_view> kTextPrefixes[] = {
    {"language_model.", ""}, {"model.language_model.", "model."}};

bool IsVision(std::string_view name) {
  return std::ranges::any_of(kVisionPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

std::string NameInTextModel(const std::string& name) {
  for (const auto& [prefix, replacement] : kTextPrefixes) {
    if (name.starts_with(prefix)) return std::string(replacement) + name.substr(prefix.size());
  }
  return name;
}

// Null if it is not supported. GPTQ's words are listed as F32, for their size.
const TensorTypeInfo* TypeOf(const StoredTensor& tensor, bool is_gptq) {
  const std::string_view name = tensor.name;
  if (is_gptq &&
      (name.ends_with(".qweight") || name.ends_with(".qzeros") || name.ends_with(".g_idx"))) {
    return tensor.type_name == "I32" ? &InfoOf(TensorType::kF32) : nullptr;
  }
  const auto* found = std::ranges::find(kTensorTypes, tensor.type_name, &TensorTypeInfo::name);
  return found == std::end(kTensorTypes) ? nullptr : found;
}

absl::Status CheckTypes(const std::vector<const StoredTensor*>& tensors, bool is_gptq) {
  std::set<std::string> refused;
  const StoredTensor* example = nullptr;
  for (const StoredTensor* tensor : tensors) {
    if (TypeOf(*tensor, is_gptq) != nullptr) continue;
    if (example == nullptr) example = tensor;
    if (refused.size() < 8) refused.insert(Excerpt(tensor->type_name));
  }
  if (example == nullptr) return absl::OkStatus();
  std::vector<std::string_view> supported;
  for (const TensorTypeInfo& info : kTensorTypes) supported.push_back(info.name);
  return Unsupported(
      "tensor type {} is not supported (first in '{}'); the supported types are {}, and 4-bit GPTQ "
      "packed in I32",
      fmt::join(refused, ", "), Excerpt(example->name), fmt::join(supported, ", "));
}

absl::StatusOr<Tensor> ToTensor(const StoredTensor& stored, const TensorTypeInfo& type, int file) {
  const std::vector<int64_t>& shape = stored.shape;
  const auto in_range = [](int64_t size) { return size >= 1 && size <= kMaxRowsOrColumns; };
  if (shape.empty() || shape.size() > 3 || !std::ranges::all_of(shape, in_range) ||
      (shape.size() == 3 && shape.front() > kMaxExperts)) {
    return InvalidArgument(
        "tensor '{}' has shape [{}]; expected a vector, a matrix or up to {} matrices, with sides "
        "from 1 to {}",
        Excerpt(stored.name), fmt::join(shape, ", "), kMaxExperts, kMaxRowsOrColumns);
  }
  Tensor tensor{.name = stored.name,
                .type = type.type,
                .rows = shape.size() >= 2 ? static_cast<int>(shape[shape.size() - 2]) : 1,
                .columns = static_cast<int>(shape.back()),
                .file = file,
                .offset = stored.offset,
                .stack = shape.size() == 3 ? static_cast<int>(shape.front()) : 1};
  if (tensor.columns % type.block_values != 0) {
    return InvalidArgument("tensor '{}' has rows of {}, which is no whole number of {} blocks",
                           Excerpt(stored.name), tensor.columns, type.name);
  }
  if (stored.byte_size && *stored.byte_size != tensor.bytes()) {
    return InvalidArgument("tensor '{}' takes {} bytes, but its shape and type need {}",
                           Excerpt(stored.name), *stored.byte_size, tensor.bytes());
  }
  return tensor;
}

std::string ShapeText(int stack, int rows, int columns) {
  return fmt::format("{}{} x {}", stack == 1 ? "" : fmt::format("{} x ", stack), rows, columns);
}

FilePlace PlaceOf(const Tensor& tensor) { return {tensor.file, tensor.offset}; }

}  // namespace

absl::Status TensorTable::Add(const Header& header, int file) {
  std::vector<const StoredTensor*> needed;
  int64_t file_end = 0;
  for (const StoredTensor& stored : header.tensors) {
    file_end = std::max(file_end, stored.offset + stored.byte_size.value_or(0));
    // Older checkpoints store RoPE's frequencies, which follow from the configuration.
    if (stored.name.ends_with("rotary_emb.inv_freq")) continue;
    if (!is_multimodal_ || !IsVision(stored.name)) needed.push_back(&stored);
  }
  RETURN_IF_ERROR(CheckTypes(needed, gptq_.has_value()));
  std::ranges::sort(needed, {}, &StoredTensor::offset);
  int64_t end = 0;
  for (const StoredTensor* stored : needed) {
    ASSIGN_OR_RETURN(const Tensor tensor,
                     ToTensor(*stored, *TypeOf(*stored, gptq_.has_value()), file));
    if (tensor.offset < end) {
      return InvalidArgument("tensor '{}' overlaps the one before it", Excerpt(tensor.name));
    }
    end = tensor.offset + tensor.bytes();
    if (!tensors_.emplace(NameInTextModel(tensor.name), tensor).second) {
      return InvalidArgument("tensor '{}' appears twice", Excerpt(tensor.name));
    }
  }
  file_end = std::max(file_end, end);
  if (const int64_t size = header.file->size(); file_end > size) {
    return InvalidArgument(
        "the file is truncated: it has {} of {} bytes, so {} are missing; download it again", size,
        file_end, FormatSize(file_end - size));
  }
  return absl::OkStatus();
}

int TensorTable::RowCount(const std::string& stem) const {
  if (IsGptq(stem)) return tensors_.at(stem + ".qweight").columns;
  // A stack in safetensors has no suffix.
  for (const std::string& name : {stem + ".weight", stem}) {
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second.rows;
  }
  return 0;
}

Tensor TensorTable::Matrix(const std::string& stem, int rows, int columns, int stack) {
  if (gptq_ && stack == 1 && IsGptq(stem)) return Count(TakeGptq(stem, rows, columns));
  return Count(Take(tensors_.contains(stem) ? stem : stem + ".weight", rows, columns, stack));
}

Tensor TensorTable::Vector(const std::string& stem, int size, std::string_view suffix) {
  Tensor tensor = Take(fmt::format("{}.{}", stem, suffix), 1, size);
  if (InfoOf(tensor.type).block_values != 1) {
    Fail(Unsupported("tensor '{}' is {}; a vector must be F32, F16 or BF16", tensor.name,
                     InfoOf(tensor.type).name));
  }
  return Count(std::move(tensor));
}

absl::Status TensorTable::Finish(ModelSpec& spec) const {
  RETURN_IF_ERROR(status_);
  if (!tensors_.empty()) {
    return Unsupported(
        "tensor '{}' has no place in a {} model of this shape, and ignoring it could change the "
        "answer ({} such in all)",
        Excerpt(tensors_.begin()->second.name), spec.family, tensors_.size());
  }
  for (const auto& [type, values] : values_taken_) {
    spec.parameters += values;
    spec.weight_bytes += RowBytes(type, values);
  }
  if (gptq_) spec.quantisation = "GPTQ";
  if (spec.quantisation.empty()) {
    const auto commonest =
        std::ranges::max_element(values_taken_, {}, [](const auto& entry) { return entry.second; });
    spec.quantisation = InfoOf(commonest->first).name;
  }
  return absl::OkStatus();
}

Tensor TensorTable::Take(const std::string& name, int rows, int columns, int stack) {
  auto node = tensors_.extract(name);
  if (node.empty()) {
    Fail(InvalidArgument("tensor '{}' is missing", name));
    return {};
  }
  Tensor& tensor = node.mapped();
  if (tensor.rows != rows || tensor.columns != columns || tensor.stack != stack) {
    Fail(InvalidArgument("tensor '{}' is {}, but the model's settings need {}", tensor.name,
                         ShapeText(tensor.stack, tensor.rows, tensor.columns),
                         ShapeText(stack, rows, columns)));
  }
  return std::move(tensor);
}

Tensor TensorTable::TakeGptq(const std::string& stem, int rows, int columns) {
  if (columns % 32 != 0 || rows % 8 != 0) {
    Fail(Unsupported(
        "GPTQ matrix '{}' has {} inputs and {} outputs; they must be multiples of 32 and 8", stem,
        columns, rows));
    return {};
  }
  const int size = gptq_->group_size == 0 ? columns : gptq_->group_size;
  const int groups = (columns + size - 1) / size;
  const Tensor codes = Take(stem + ".qweight", columns / 8, rows);
  const Tensor scales = Take(stem + ".scales", groups, rows);
  GptqMatrix matrix{
      .codes = PlaceOf(codes),
      .zeros = PlaceOf(Take(stem + ".qzeros", groups, rows / 8)),
      .scales = PlaceOf(scales),
      .scale_type = scales.type,
      .zeros_lack_one = gptq_->zeros_lack_one,
      .stored_rows = rows,
      .groups = {.columns = columns, .size = size, .scattered = gptq_->act_order && groups > 1}};
  if (InfoOf(scales.type).block_values != 1) {
    Fail(Unsupported("tensor '{}' must be F32, F16 or BF16", scales.name));
  }
  if (matrix.groups.scattered || tensors_.contains(stem + ".g_idx")) {
    matrix.groups.index = PlaceOf(Take(stem + ".g_idx", 1, columns));
  }
  return {.name = codes.name,
          .type = gptq_->symmetric ? TensorType::kQ4_0 : TensorType::kQ4_1,
          .rows = rows,
          .columns = columns,
          .file = codes.file,
          .offset = codes.offset,
          .reordered = matrix.groups.scattered,
          .origin = std::make_shared<TensorOrigin>(TensorOrigin{.matrices = {matrix}})};
}

Tensor TensorTable::Count(Tensor tensor) {
  if (ok()) values_taken_[tensor.type] += int64_t{tensor.rows} * tensor.columns * tensor.stack;
  return tensor;
}

}  // namespace plimsoll
