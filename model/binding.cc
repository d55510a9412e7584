#include "model/binding.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/size.h"
#include "base/status.h"
#include "fmt/format.h"
#include "model/damage.h"

namespace plimsoll {
namespace {

constexpr int64_t kMaxRowsOrColumns = 1 << 22;

using TensorMap = std::map<std::string, Tensor, std::less<>>;

const TensorTypeInfo* FindType(std::string_view name) {
  const auto* found = std::ranges::find(kTensorTypes, name, &TensorTypeInfo::name);
  return found == std::end(kTensorTypes) ? nullptr : found;
}

// Older checkpoints store RoPE's frequencies, which follow from the configuration.
bool IsRedundant(const StoredTensor& tensor) {
  return tensor.name.ends_with("rotary_emb.inv_freq");
}

absl::Status CheckTypes(const Header& header) {
  std::set<std::string> refused;
  const StoredTensor* example = nullptr;
  for (const StoredTensor& tensor : header.tensors) {
    if (FindType(tensor.type_name) != nullptr || IsRedundant(tensor)) continue;
    if (example == nullptr) example = &tensor;
    if (refused.size() < 8) refused.insert(Excerpt(tensor.type_name));
  }
  if (example == nullptr) return absl::OkStatus();
  std::vector<std::string_view> supported;
  for (const TensorTypeInfo& info : kTensorTypes) supported.push_back(info.name);
  return Unsupported("tensor type {} is not supported (first in '{}'); the supported types are {}",
                     fmt::join(refused, ", "), Excerpt(example->name), fmt::join(supported, ", "));
}

absl::StatusOr<Tensor> ToTensor(const StoredTensor& stored, int file) {
  const std::vector<int64_t>& shape = stored.shape;
  const auto in_range = [](int64_t size) { return size >= 1 && size <= kMaxRowsOrColumns; };
  if (shape.empty() || shape.size() > 2 || !std::ranges::all_of(shape, in_range)) {
    return InvalidArgument(
        "tensor '{}' has shape [{}]; expected a vector or a matrix with sides "
        "from 1 to {}",
        Excerpt(stored.name), fmt::join(shape, ", "), kMaxRowsOrColumns);
  }
  const TensorTypeInfo& type = *FindType(stored.type_name);
  Tensor tensor{.name = stored.name,
                .type = type.type,
                .rows = shape.size() == 2 ? static_cast<int>(shape.front()) : 1,
                .columns = static_cast<int>(shape.back()),
                .file = file,
                .offset = stored.offset};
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

absl::Status AddTensors(const Header& header, int file, TensorMap& all) {
  RETURN_IF_ERROR(CheckTypes(header));
  std::vector<Tensor> tensors;
  for (const StoredTensor& stored : header.tensors) {
    if (IsRedundant(stored)) continue;
    ASSIGN_OR_RETURN(tensors.emplace_back(), ToTensor(stored, file));
  }
  std::ranges::sort(tensors, {}, &Tensor::offset);
  int64_t end = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.offset < end) {
      return InvalidArgument("tensor '{}' overlaps the one before it", Excerpt(tensor.name));
    }
    end = tensor.offset + tensor.bytes();
    if (!all.emplace(tensor.name, tensor).second) {
      return InvalidArgument("tensor '{}' appears twice", Excerpt(tensor.name));
    }
  }
  if (const int64_t size = header.file->size(); end > size) {
    return InvalidArgument(
        "the file is truncated: it has {} of {} bytes, so {} are missing; "
        "download it again",
        size, end, FormatSize(end - size));
  }
  return absl::OkStatus();
}

// Hands out each tensor once. The first error sticks.
class Binder {
 public:
  explicit Binder(TensorMap tensors) : tensors_(std::move(tensors)) {}

  const Tensor* Peek(std::string_view stem) const {
    const auto found = tensors_.find(fmt::format("{}.weight", stem));
    return found == tensors_.end() ? nullptr : &found->second;
  }

  Tensor Matrix(std::string_view stem, int rows, int columns) {
    return Take(fmt::format("{}.weight", stem), rows, columns);
  }

  Tensor Vector(std::string_view stem, int size, std::string_view suffix = "weight") {
    Tensor tensor = Take(fmt::format("{}.{}", stem, suffix), 1, size);
    if (InfoOf(tensor.type).block_values != 1) {
      status_.Update(Unsupported("tensor '{}' is {}; a vector must be F32, F16 or BF16",
                                 tensor.name, InfoOf(tensor.type).name));
    }
    return tensor;
  }

  Projection Project(const std::string& stem, int rows, int columns, bool needs_bias = false) {
    Projection projection{.weight = Matrix(stem, rows, columns)};
    if (needs_bias || tensors_.contains(stem + ".bias")) {
      projection.bias = Vector(stem, rows, "bias");
    }
    return projection;
  }

  absl::Status Finish(std::string_view family) const {
    if (!status_.ok() || tensors_.empty()) return status_;
    return Unsupported(
        "tensor '{}' has no place in a {} model of this shape, and ignoring it "
        "could change the answer ({} such in all)",
        Excerpt(tensors_.begin()->first), family, tensors_.size());
  }

 private:
  Tensor Take(const std::string& name, int rows, int columns) {
    auto node = tensors_.extract(name);
    if (node.empty()) {
      status_.Update(InvalidArgument("tensor '{}' is missing", name));
      return {};
    }
    Tensor& tensor = node.mapped();
    if (tensor.rows != rows || tensor.columns != columns) {
      status_.Update(
          InvalidArgument("tensor '{}' is {} x {}, but the model's settings need {} x {}", name,
                          tensor.rows, tensor.columns, rows, columns));
    }
    return std::move(tensor);
  }

  TensorMap tensors_;
  absl::Status status_;
};

void BindLayer(Binder& binder, Outline& outline, size_t index) {
  const TensorNames& names = *outline.names;
  const auto stem = [&](std::string_view role) {
    return fmt::format("{}{}.{}", names.layer_prefix, index, role);
  };
  LayerSpec& layer = outline.spec.layers[index];
  const int hidden = outline.spec.hidden;
  const int query_width = layer.heads * layer.head_dim;
  const int kv_width = layer.kv_heads * layer.head_dim;
  const bool needs_bias = outline.family->needs_qkv_bias;
  layer.attention_norm = binder.Vector(stem(names.attention_norm), hidden);
  layer.query = binder.Project(stem(names.query), query_width, hidden, needs_bias);
  layer.key = binder.Project(stem(names.key), kv_width, hidden, needs_bias);
  layer.value = binder.Project(stem(names.value), kv_width, hidden, needs_bias);
  layer.output = binder.Project(stem(names.output), hidden, query_width);
  layer.ffn_norm = binder.Vector(stem(names.ffn_norm), hidden);
  layer.gate = binder.Project(stem(names.gate), layer.ffn_width, hidden);
  layer.up = binder.Project(stem(names.up), layer.ffn_width, hidden);
  layer.down = binder.Project(stem(names.down), hidden, layer.ffn_width);
}

void BindEnds(Binder& binder, Outline& outline) {
  const TensorNames& names = *outline.names;
  ModelSpec& spec = outline.spec;
  // A tied pair is stored once, under either name.
  const bool stored_as_head =
      outline.may_tie_head && !binder.Peek(names.embedding) && binder.Peek(names.head);
  const std::string_view embedding = stored_as_head ? names.head : names.embedding;
  if (const Tensor* tensor = binder.Peek(embedding)) spec.vocab = tensor->rows;
  spec.embedding = binder.Matrix(embedding, spec.vocab, spec.hidden);
  spec.final_norm = binder.Vector(names.final_norm, spec.hidden);
  if (!outline.may_tie_head || binder.Peek(names.head)) {
    spec.head = binder.Matrix(names.head, spec.vocab, spec.hidden);
  }
  if (!names.rope_divisors.empty() && binder.Peek(names.rope_divisors)) {
    spec.ropes[0].rates.divisors = binder.Vector(
        names.rope_divisors, static_cast<int>(spec.ropes[0].rates.frequencies.size()));
  }
}

void AddTotals(const TensorMap& tensors, ModelSpec& spec) {
  std::map<TensorType, int64_t> values_of_type;
  for (const auto& [name, tensor] : tensors) {
    const int64_t values = int64_t{tensor.rows} * tensor.columns;
    spec.weight_bytes += tensor.bytes();
    spec.parameters += values;
    values_of_type[tensor.type] += values;
  }
  if (spec.quantisation.empty()) {
    const auto commonest = std::ranges::max_element(values_of_type, {},
                                                    [](const auto& entry) { return entry.second; });
    spec.quantisation = InfoOf(commonest->first).name;
  }
}

}  // namespace

absl::StatusOr<ModelSpec> BindTensors(Outline outline, const std::vector<Header>& headers) {
  TensorMap tensors;
  for (int i = 0; i < std::ssize(headers); ++i) {
    RETURN_IF_ERROR(WithContext(AddTensors(headers[i], i, tensors), headers[i].file->name()));
  }
  const std::string& name = headers.front().file->name();
  if (tensors.empty()) return InvalidArgument("{} holds no weights", name);
  AddTotals(tensors, outline.spec);

  Binder binder(std::move(tensors));
  BindEnds(binder, outline);
  for (size_t i = 0; i < outline.spec.layers.size(); ++i) BindLayer(binder, outline, i);
  RETURN_IF_ERROR(WithContext(binder.Finish(outline.spec.family), name));
  return std::move(outline.spec);
}

}  // namespace plimsoll
