#ifndef PLIMSOLL_KERNELS_CUDA_WEIGHT_ORDER_H_
#define PLIMSOLL_KERNELS_CUDA_WEIGHT_ORDER_H_

#include <cstddef>
#include <optional>
#include <unordered_map>

#include "kernels/operations.h"

namespace plimsoll::cuda {

// Learns which weights follow which. Every step goes through a shard's weights in the same order,
// so from the second step on a kernel can fetch the next one's. A wrong guess costs only time.
class WeightOrder {
 public:
  // Call it for each operation in turn. It gives the first matrix of the operation that followed
  // this one last time, not counting those that have no weights.
  std::optional<Matrix> Advance(Operation operation);

 private:
  const std::byte* last_ = nullptr;
  std::unordered_map<const std::byte*, Matrix> next_;  // By an operation's first weights.
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_WEIGHT_ORDER_H_
