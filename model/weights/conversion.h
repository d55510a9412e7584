// Changing the type of values as they are read.
#ifndef PLIMSOLL_MODEL_WEIGHTS_CONVERSION_H_
#define PLIMSOLL_MODEL_WEIGHTS_CONVERSION_H_

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "model/tensor_type.h"

namespace plimsoll {

// From F32, F16 or BF16.
void Widen(TensorType type, std::span<const std::byte> stored, std::span<float> values);

// To F32, F16 or BF16, or to whole blocks of Q8_0 or Q4_0, rounded as llama.cpp rounds them. Fails
// on a value that a block cannot hold.
absl::Status Narrow(TensorType type, std::span<const float> values, std::span<std::byte> stored);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_WEIGHTS_CONVERSION_H_
