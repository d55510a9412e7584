#ifndef PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_
#define PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "kernels/backend.h"
#include "shard/layout.h"
#include "worker/offload/host_space.h"

namespace plimsoll {

struct Model;

// A shard's device memory, carved as its layout says. The weights are one allocation and all that
// follows them, its *state*, another, so that a plan with other limits can keep the weights.
class Arena {
 public:
  // It has no state yet.
  Arena(DeviceBuffer buffer, const ShardLayout& layout)
      : buffer_(std::move(buffer)), state_offset_(layout.weight_bytes) {
    for (const WeightSlice& slice : layout.weights) weights_[slice.tensor] = slice;
  }

  // For another layout within the same memory, which it does not own.
  Arena BorrowedFor(const ShardLayout& layout) const {
    const auto keep = [](std::byte* /*kept*/) {};
    Arena borrowed(DeviceBuffer(buffer_.get(), keep), layout);
    borrowed.state_offset_ = state_offset_;
    borrowed.SetState(DeviceBuffer(state_.get(), keep));
    return borrowed;
  }

  // Null frees it.
  void SetState(DeviceBuffer state) { state_ = std::move(state); }
  bool has_state() const { return state_ != nullptr; }

  template <typename T>
  T* At(const Region& region) const {
    if (region.offset < state_offset_) return reinterpret_cast<T*>(buffer_.get() + region.offset);
    return reinterpret_cast<T*>(state_.get() + (region.offset - state_offset_));
  }

  // The rest take tensors of the model that the layout points into.

  // Null if this rank holds none of it.
  const float* FloatsOf(const Tensor& tensor) const {
    const auto found = weights_.find(&tensor);
    return found != weights_.end() ? At<float>(found->second.region) : nullptr;
  }
  const float* FloatsOf(const std::optional<Tensor>& tensor) const {
    return tensor ? FloatsOf(*tensor) : nullptr;
  }

  MatrixStack StackOf(const Tensor& tensor) const {
    const WeightSlice& slice = weights_.at(&tensor);
    return {{.data = At<std::byte>(slice.region),
             .type = tensor.type,
             .rows = slice.rows.size(),
             .columns = slice.columns.size(),
             .column_order = tensor.reordered ? At<int32_t>(slice.column_order) : nullptr},
            slice.region.bytes / std::max(1, slice.experts.size())};
  }
  MatrixStack StackOf(const Projection& projection) const {
    MatrixStack stack = StackOf(projection.weight);
    stack.first.bias = FloatsOf(projection.bias);
    return stack;
  }
  Matrix MatrixOf(const Tensor& tensor) const { return StackOf(tensor).first; }
  Matrix MatrixOf(const Projection& projection) const { return StackOf(projection).first; }

 private:
  DeviceBuffer buffer_;  // The weights.
  DeviceBuffer state_;
  int64_t state_offset_;
  std::unordered_map<const Tensor*, WeightSlice> weights_;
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
  std::unique_ptr<HostSpace> host;  // Null unless the layout has an offload.
  const Model* files = nullptr;     // For what stays in them: an n-gram table.

  int64_t host_bytes() const { return layout.offload ? layout.offload->total_bytes : 0; }
  bool is_first_stage() const { return shard.layers.begin == 0; }
  bool is_last_stage() const { return shard.layers.end == std::ssize(model.layers); }
  bool samples() const { return is_last_stage() && shard.rank == 0; }
  // In a single stage every rank needs the sampled tokens, to start the next step without the
  // coordinator.
  bool sees_samples() const { return samples() || (is_first_stage() && is_last_stage()); }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_SHARD_CONTEXT_H_
