#include "model/weights/quantize.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "model/files/damage.h"
#include "model/weights/tensor_origin.h"

namespace plimsoll {
namespace {

absl::Status NoSuchType(std::string_view name) {
  return InvalidArgument("cannot quantise to '{}' while loading; use q8_0 or q4_0", Excerpt(name));
}

std::vector<WeightUse> PackedWeightsOf(const ModelSpec& spec) {
  std::vector<WeightUse> packed;
  const auto add_whole = [&](const Tensor& tensor) {
    packed.push_back({&tensor, WeightForm::kMatrix, {{0, tensor.rows}}, {{0, tensor.columns}}});
  };
  add_whole(spec.embedding);
  if (spec.head) add_whole(*spec.head);
  if (spec.layer_inputs) add_whole(spec.layer_inputs->table);
  for (const LayerSpec& layer : spec.layers) {
    for (const BlockSpec& block : layer.blocks) {
      for (const WeightUse& use : WeightsOf(block, WholeOf(block))) {
        if (use.is_packed() && !use.is_sensitive) packed.push_back(use);
      }
    }
  }
  return packed;
}

// One that cannot be quantised, as when it is already, stays as it is.
DrafterSpec QuantizedDrafter(DrafterSpec drafter, const ModelSpec& model, TensorType type) {
  drafter.model = QuantizeOnLoad(drafter.model, type).value_or(drafter.model);
  if (drafter.input) {
    drafter.model.embedding = model.embedding;
    drafter.model.head = model.head;
  }
  return drafter;
}

}  // namespace

absl::StatusOr<TensorType> ParseQuantizeType(std::string_view name) {
  const std::string upper = absl::AsciiStrToUpper(std::string(name));
  for (const TensorType type : kQuantizeTypes) {
    if (InfoOf(type).name == upper) return type;
  }
  return NoSuchType(name);
}

absl::StatusOr<ModelSpec> QuantizeOnLoad(ModelSpec spec, TensorType type) {
  const TensorTypeInfo& info = InfoOf(type);
  if (std::ranges::count(kQuantizeTypes, type) == 0) return NoSuchType(info.name);
  bool has_whole_blocks = false;
  for (const WeightUse& use : PackedWeightsOf(spec)) {
    auto* tensor = const_cast<Tensor*>(use.tensor);  // It lies in this function's own copy.
    if (InfoOf(tensor->type).block_values != 1 && !spec.quantised_on_load) {
      return InvalidArgument(
          "{} is quantised already ({}); --quantize takes a model in F16, BF16 or F32", spec.name,
          spec.quantisation);
    }
    if (use.columns.size() % info.block_values != 0) continue;
    has_whole_blocks = true;
    spec.weight_bytes -= use.file_bytes();
    tensor->origin = std::make_shared<TensorOrigin>(OriginOf(*tensor));
    tensor->type = tensor == &spec.head_or_embedding() ? TensorType::kQ8_0 : type;
    spec.weight_bytes += use.file_bytes();
  }
  if (!has_whole_blocks) {
    return InvalidArgument(
        "{} cannot be quantised: {} needs rows of a multiple of {} values, and its hidden size is "
        "{}",
        spec.name, info.name, info.block_values, spec.hidden);
  }
  spec.quantisation = info.name;
  spec.quantised_on_load = type;
  if (spec.drafter) {
    spec.drafter = std::make_shared<const DrafterSpec>(QuantizedDrafter(*spec.drafter, spec, type));
  }
  return spec;
}

}  // namespace plimsoll
