#ifndef PLIMSOLL_KERNELS_KV_BLOCK_H_
#define PLIMSOLL_KERNELS_KV_BLOCK_H_

#include "kernels/blocks.h"

namespace plimsoll {

// Encodes Block::kValues keys or values for the cache. F16 saturates, since one infinity would
// spoil the rest of its sequence. A NaN stays, so that it is reported.
template <typename Block>
PLIMSOLL_HOST_DEVICE inline Block KvBlockFrom(const float* values) {
  if constexpr (Block::kType == TensorType::kF16) {
    constexpr float kLargest = 65504;
    const float value = fabsf(*values) > kLargest ? copysignf(kLargest, *values) : *values;
    return Block::From(&value);
  } else {
    return Block::From(values);
  }
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_KV_BLOCK_H_
