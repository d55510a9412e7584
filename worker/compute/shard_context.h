#ifndef PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_
#define PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_

#include <cstddef>
#include <utility>

#include "kernels/backend.h"
#include "shard/layout.h"

namespace plimsoll {

// A shard's one allocation of device memory, carved as its layout says.
class Arena {
 public:
  explicit Arena(DeviceBuffer buffer) : buffer_(std::move(buffer)) {}

  template <typename T>
  T* At(const Region& region) const {
    return reinterpret_cast<T*>(buffer_.get() + region.offset);
  }

  const float* VectorOf(const std::optional<VectorSlice>& slice) const {
    return slice ? At<float>(slice->region) : nullptr;
  }

  Matrix MatrixOf(const MatrixSlice& slice) const {
    return {.data = At<std::byte>(slice.region),
            .type = slice.tensor->type,
            .rows = slice.rows.size(),
            .columns = slice.columns.size(),
            .bias = VectorOf(slice.bias),
            .column_order = slice.tensor->reordered ? At<int32_t>(slice.column_order) : nullptr};
  }

  MatrixStack StackOf(const MatrixSlice& slice) const {
    return {MatrixOf(slice), slice.region.bytes / slice.tensor->stack};
  }

 private:
  DeviceBuffer buffer_;
};

// What the parts of a worker share about its shard. The layout points into the model, which must
// outlive it.
struct ShardContext {
  const ModelSpec& model;
  Shard shard;
  Limits limits;
  ShardLayout layout;
  Backend& backend;
  Arena arena;

  bool is_first_stage() const { return shard.layers.begin == 0; }
  bool is_last_stage() const { return shard.layers.end == std::ssize(model.layers); }
  bool samples() const { return is_last_stage() && shard.rank == 0; }
  // In a single stage every rank needs the sampled tokens, to start the next step without the
  // coordinator.
  bool sees_samples() const { return samples() || (is_first_stage() && is_last_stage()); }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_
