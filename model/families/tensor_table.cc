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

constexpr std::string_view kVisionPrefixes[] = {"vision_tower.",
                                                "multi_modal_projector.",
                                                "mm_projector.",
                                                "model.vision_tower.",
                                                "model.multi_modal_projector.",
                                                "model.visual.",
                                                "model.audio_tower.",
                                                "model.embed_vision.",
                                                "model.embed_audio.",
                                                "model.vision_embedder.",
                                                "a.",
                                                "v.",
                                                "mm."};
// The last three are of a decoder that was saved by itself, as embedding models are.
constexpr std::pair<std::string_view, std::string_view> kTextPrefixes[] = {
    {"language_model.", ""},
    {"model.language_model.", "model."},
    {"embed_tokens.", "model.embed_tokens."},
    {"layers.", "model.layers."},
    {"norm.", "model.norm."}};
constexpr int kMostTextPrefixes = 8;

bool IsVision(std::string_view name) {
  return std::ranges::any_of(kVisionPrefixes,
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

// Some versions of `transformers` add the prefix again each time that they save a model.
std::string NameInTextModel(std::string name) {
  for (const auto& [prefix, replacement] : kTextPrefixes) {
    for (int i = 0; i < kMostTextPrefixes && name.starts_with(prefix); ++i)
      name.replace(0, prefix.size(), replacement);
  }
  return name;
}

// Null if it is not supported.
const TensorTypeInfo* TypeOf(const StoredTensor& tensor) {
  const auto* found = std::ranges::find(kTensorTypes, tensor.type_name, &TensorTypeInfo::name);
  return found == std::end(kTensorTypes) ? nullptr : found;
}

absl::Status CheckTypes(const std::vector<const StoredTensor*>& tensors, bool is_quantized) {
  std::set<std::string> refused;
  const StoredTensor* example = nullptr;
  for (const StoredTensor* tensor : tensors) {
    if (TypeOf(*tensor) != nullptr || (is_quantized && QuantizedMatrices::IsPart(*tensor)))
      continue;
    if (example == nullptr) example = tensor;
    if (refused.size() < 8) refused.insert(Excerpt(tensor->type_name));
  }
  if (example == nullptr) return absl::OkStatus();
  std::vector<std::string_view> supported;
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (info.type != TensorType::kFP8) supported.push_back(info.name);
  }
  return Unsupported(
      "tensor type {} is not supported (first in '{}'); the supported types are {}. Quantised "
      "safetensors need a quantization_config in their config.json",
      fmt::join(refused, ", "), Excerpt(example->name), fmt::join(supported, ", "));
}

absl::StatusOr<Tensor> ToTensor(const StoredTensor& stored, const TensorTypeInfo& type, int file) {
  std::vector<int64_t> shape = stored.shape;
  // PyTorch gives a filter for each channel the shape [channels, 1, taps].
  if (stored.name.ends_with("conv1d.weight") && shape.size() == 3 && shape[1] == 1)
    shape.erase(shape.begin() + 1);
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

}  // namespace

absl::Status TensorTable::Add(const Header& header, int file) {
  std::vector<const StoredTensor*> needed;
  int64_t file_end = 0;
  for (const StoredTensor& stored : header.tensors) {
    file_end = std::max(file_end, stored.offset + stored.byte_size.value_or(0));
    // Older checkpoints store RoPE's frequencies, which follow from the configuration.
    if (stored.name.ends_with("rotary_emb.inv_freq")) continue;
    if (quantized_ && QuantizedMatrices::IsUnneeded(stored)) continue;
    is_decoder_alone_ |= stored.name.starts_with("embed_tokens.");
    const std::string name = NameInTextModel(stored.name);
    const auto starts_name = [&](const std::string& prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(skipped_, starts_name)) continue;
    if (sets_ngrams_apart_ && (name.find(".ple_embedding.") != std::string::npos ||
                               name.starts_with("per_layer_token_embd."))) {
      apart_[name] = {stored, file, header.file->size()};
      continue;
    }
    if (!is_multimodal_ || !IsVision(name)) needed.push_back(&stored);
  }
  RETURN_IF_ERROR(CheckTypes(needed, quantized_.has_value()));
  std::ranges::sort(needed, {}, &StoredTensor::offset);
  int64_t end = 0;
  for (const StoredTensor* stored : needed) {
    if (stored->offset < end) {
      return InvalidArgument("tensor '{}' overlaps the one before it", Excerpt(stored->name));
    }
    if (quantized_ && QuantizedMatrices::IsPart(*stored)) {
      RETURN_IF_ERROR(quantized_->Add(NameInTextModel(stored->name), *stored, file));
      end = stored->offset + stored->byte_size.value_or(0);
      continue;
    }
    ASSIGN_OR_RETURN(const Tensor tensor, ToTensor(*stored, *TypeOf(*stored), file));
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
  // A stack in safetensors has no suffix.
  for (const std::string& name : {stem + ".weight", stem}) {
    if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second.rows;
  }
  return quantized_ ? quantized_->RowCount(stem) : 0;
}

Tensor TensorTable::Matrix(const std::string& stem, int rows, int columns, int stack) {
  if (quantized_ && quantized_->RowCount(stem) > 0) {
    absl::StatusOr<Tensor> matrix = quantized_->Take(stem, {stack, rows, columns});
    Fail(matrix.status());
    return Count(std::move(matrix).value_or(Tensor{}));
  }
  Tensor matrix = Take(tensors_.contains(stem) ? stem : stem + ".weight", rows, columns, stack);
  if (HasMatrixScale(matrix.type)) TakeMatrixScale(stem, matrix);
  return Count(std::move(matrix));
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
  if (const size_t left = tensors_.size() + (quantized_ ? quantized_->size() : 0); left > 0) {
    return Unsupported(
        "tensor '{}' has no place in a {} model of this shape, and ignoring it could change the "
        "answer ({} such in all)",
        Excerpt(tensors_.empty() ? quantized_->FirstName() : tensors_.begin()->second.name),
        spec.family, left);
  }
  for (const auto& [type, values] : values_taken_) {
    spec.parameters += values;
    spec.weight_bytes += RowBytes(type, values);
  }
  if (quantized_) spec.quantisation = quantized_->name();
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
  Fail(
      CheckShape(tensor.name, {tensor.stack, tensor.rows, tensor.columns}, {stack, rows, columns}));
  return std::move(tensor);
}

void TensorTable::TakeMatrixScale(const std::string& stem, Tensor& matrix) {
  tensors_.erase(stem + ".input_scale");  // For kernels whose activations are FP4 too.
  if (!tensors_.contains(stem + ".scale")) return;
  const Tensor scales = Take(stem + ".scale", 1, matrix.stack);
  if (scales.type != TensorType::kF32) Fail(Unsupported("tensor '{}' must be F32", scales.name));
  TensorOrigin origin = OriginOf(matrix);
  for (int i = 0; i < matrix.stack; ++i) {
    std::get<PlainMatrix>(origin.matrices[i]).scale =
        MatrixScale{{scales.file, scales.offset + RowBytes(TensorType::kF32, i)}};
  }
  matrix.origin = std::make_shared<TensorOrigin>(std::move(origin));
}

Tensor TensorTable::Count(Tensor tensor) {
  if (ok()) values_taken_[tensor.type] += int64_t{tensor.rows} * tensor.columns * tensor.stack;
  return tensor;
}

}  // namespace plimsoll
