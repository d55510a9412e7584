#ifndef PLIMSOLL_SHARD_CARVER_H_
#define PLIMSOLL_SHARD_CARVER_H_

#include <cstdint>
#include <vector>

#include "kernels/footprint.h"
#include "shard/layout.h"
#include "shard/layout_parts.h"

namespace plimsoll {

// Hands out consecutive aligned regions of an arena that does not exist yet.
class Carver {
 public:
  // Each weight that gets a place is added to `weights`, unless that is null.
  explicit Carver(DeviceKind kind, std::vector<WeightSlice>* weights = nullptr)
      : kind_(kind), weights_(weights) {}

  DeviceKind kind() const { return kind_; }
  int64_t used_bytes() const { return used_bytes_; }

  Region Bytes(int64_t bytes) {
    const Region region{used_bytes_, bytes};
    used_bytes_ += RoundUp(bytes, kDeviceAlignment);
    return region;
  }

  template <typename T>
  Region Array(int64_t rows, int64_t columns = 1) {
    return Bytes(rows * columns * static_cast<int64_t>(sizeof(T)));
  }

  void Weight(const WeightUse& use) {
    WeightSlice slice{use};
    if (use.is_packed()) {
      const Tensor& tensor = *use.tensor;
      const int64_t one =
          PackedMatrixBytes(kind_, tensor.type, use.rows.size(), use.columns.size());
      slice.region =
          Bytes(tensor.stack > 1 ? use.experts.size() * RoundUp(one, kDeviceAlignment) : one);
      slice.column_order = Array<int32_t>(tensor.reordered ? use.columns.size() : 0);
    } else {
      slice.region = Array<float>(use.values());
    }
    if (weights_ != nullptr) weights_->push_back(slice);
  }

  void Weights(const WeightList& list) {
    for (const WeightUse& use : list) Weight(use);
  }

 private:
  DeviceKind kind_;
  std::vector<WeightSlice>* weights_;
  int64_t used_bytes_ = 0;
};

// The weights outside the layers. `ropes` may be null.
void CarveOuterWeights(const ModelSpec& model, const Role& role, Range vocab, Carver& carver,
                       std::vector<Region>* ropes);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_CARVER_H_
