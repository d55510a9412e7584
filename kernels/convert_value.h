// One value of the Convert operation, as every back end reads and writes it.
#ifndef PLIMSOLL_KERNELS_CONVERT_VALUE_H_
#define PLIMSOLL_KERNELS_CONVERT_VALUE_H_

#include <cstdint>

#include "base/half.h"
#include "kernels/operations.h"

namespace plimsoll {

// What is to be written, before any rounding.
PLIMSOLL_HOST_DEVICE inline float ValueToConvert(const ConvertArgs& args, int64_t row, int column) {
  const int64_t from = row * args.x_stride + column;
  const float value = args.x_type == TensorType::kF32
                          ? static_cast<const float*>(args.x)[from]
                          : Bf16ToFloat(static_cast<const uint16_t*>(args.x)[from]);
  if (!args.accumulate) return value;
  return static_cast<const float*>(args.out)[row * args.out_stride + column] + value;
}

PLIMSOLL_HOST_DEVICE inline void WriteConverted(const ConvertArgs& args, int64_t row, int column,
                                                float value) {
  const int64_t to = row * args.out_stride + column;
  if (args.out_type == TensorType::kF32) {
    static_cast<float*>(args.out)[to] = value;
  } else {
    static_cast<uint16_t*>(args.out)[to] = FloatToBf16(value);
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CONVERT_VALUE_H_
