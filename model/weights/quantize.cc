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

std::vector<Tensor*> MatricesOf(ModelSpec& spec) {
  std::vector<Tensor*> matrices = {&spec.embedding};
  if (spec.head) matrices.push_back(&*spec.head);
  for (LayerSpec& layer : spec.layers) {
    for (Projection* projection : {&layer.query, &layer.key, &layer.value, &layer.output,
                                   &layer.gate, &layer.up, &layer.down}) {
      matrices.push_back(&projection->weight);
    }
  }
  return matrices;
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
  for (Tensor* tensor : MatricesOf(spec)) {
    if (InfoOf(tensor->type).block_values != 1 && !spec.quantised_on_load) {
      return InvalidArgument(
          "{} is quantised already ({}); --quantize takes a model in F16, BF16 or F32", spec.name,
          spec.quantisation);
    }
    if (tensor->columns % info.block_values != 0) continue;
    has_whole_blocks = true;
    spec.weight_bytes -= tensor->bytes();
    tensor->origin = std::make_shared<TensorOrigin>(OriginOf(*tensor));
    tensor->type = tensor == &spec.head_or_embedding() ? TensorType::kQ8_0 : type;
    spec.weight_bytes += tensor->bytes();
  }
  if (!has_whole_blocks) {
    return InvalidArgument(
        "{} cannot be quantised: {} needs rows of a multiple of {} values, and its hidden size is "
        "{}",
        spec.name, info.name, info.block_values, spec.hidden);
  }
  spec.quantisation = info.name;
  spec.quantised_on_load = type;
  return spec;
}

}  // namespace plimsoll
