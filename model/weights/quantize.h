// Quantising a 16- or 32-bit model while it loads.
#ifndef PLIMSOLL_MODEL_WEIGHTS_QUANTIZE_H_
#define PLIMSOLL_MODEL_WEIGHTS_QUANTIZE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "model/spec.h"

namespace plimsoll {

inline constexpr TensorType kQuantizeTypes[] = {TensorType::kQ8_0, TensorType::kQ4_0};

// One of kQuantizeTypes by its name, in any letter case.
absl::StatusOr<TensorType> ParseQuantizeType(std::string_view name);

// The model as ReadPiece will then give it; nothing is read here. The output head becomes Q8_0 with
// either type, because its errors reach the logits undiluted. Vectors, routers, small gates and
// matrices whose rows are no whole number of blocks stay as they are. Fails if the model's files
// are quantised.
absl::StatusOr<ModelSpec> QuantizeOnLoad(ModelSpec spec, TensorType type);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_QUANTIZE_H_
