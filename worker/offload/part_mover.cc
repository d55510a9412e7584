#include "worker/offload/part_mover.h"

#include <algorithm>
#include <utility>

namespace plimsoll {

PartMover::PartMover(const ShardContext& context)
    : context_(context),
      layout_(*context.layout.offload),
      support_(*context.backend.offload_support()),
      order_(layout_.layers.size()),
      sent_(layout_.layers.size()) {
  static_assert(std::tuple_size_v<decltype(layout_.landing)> == OffloadSupport::kUploadLanes);
}

// The next epoch clears the scratch, which must not overtake an upload.
PartMover::~PartMover() { AwaitLanes(); }

void PartMover::AwaitLanes() {
  for (int lane = 0; lane < OffloadSupport::kUploadLanes; ++lane) support_.AwaitUpload(lane);
}

PartStacks PartMover::BatchAt(const Region& region, int layer, DeviceKind packing) const {
  const MovableBlock& block = layout_.layers[layer].block;
  Carver carver(packing);
  return StacksAt(context_.arena.At<std::byte>(region), block,
                  CarveParts(block, block.batch_parts(), carver));
}

PartStacks PartMover::Staging(int layer) const {
  return BatchAt(layout_.staging, layer, DeviceKind::kCuda);
}

void PartMover::Send(int lane, int layer, std::span<const int> parts) {
  const OffloadLayout::Layer& held = layout_.layers[layer];
  const PartStacks from = StacksAt(context_.host->memory.get(), held.block, held.regions);
  const PartStacks to = BatchAt(layout_.landing[lane], layer, DeviceKind::kCpu);
  std::vector<PinnedCopy> copies;
  // Neighbours go in one copy.
  for (int first = 0, end = 1; first < std::ssize(parts); first = end++) {
    while (end < std::ssize(parts) && parts[end] == parts[end - 1] + 1) ++end;
    for (int i = 0; i < MovableBlock::kMatrices; ++i) {
      const Matrix source = from[i][parts[first]], target = to[i][first];
      copies.push_back({target.data, source.data, (end - first) * from[i].stride_bytes});
      if (source.bias == nullptr) continue;
      copies.push_back({reinterpret_cast<std::byte*>(const_cast<float*>(target.bias)),
                        reinterpret_cast<const std::byte*>(source.bias),
                        int64_t{sizeof(float)} * (end - first) * source.rows});
    }
  }
  support_.StartUpload(lane, copies);
}

void PartMover::Receive(int lane, int layer, int count, const PartStacks& to) {
  support_.AwaitUpload(lane);
  const PartStacks landed = BatchAt(layout_.landing[lane], layer, DeviceKind::kCpu);
  for (int i = 0; i < MovableBlock::kMatrices; ++i) support_.Repack(landed[i], to[i], count);
}

void PartMover::BeginStream() {
  FinishAdmission();
  // A step that failed may have left some.
  AwaitLanes();
  under_way_.clear();
  for (size_t layer = 0; layer < order_.size(); ++layer) {
    order_[layer].clear();
    sent_[layer] = 0;
    for (int part = 0; part < layout_.layers[layer].regions.parts; ++part) {
      if (context_.host->caches[layer].SlotOf(part) < 0) order_[layer].push_back(part);
    }
  }
}

std::span<const int> PartMover::KeepOnly(int layer, std::span<const int> uses) {
  std::vector<int>& order = order_[layer];
  order.erase(std::remove_if(order.begin() + sent_[layer], order.end(),
                             [&](int part) { return uses[part] == 0; }),
              order.end());
  return order;
}

void PartMover::KeepLanesBusy() {
  for (int layer = 0; layer < std::ssize(order_); ++layer) {
    const auto count = static_cast<int>(order_[layer].size());
    while (sent_[layer] < count) {
      if (under_way_.size() == OffloadSupport::kUploadLanes) return;
      const int most = layout_.layers[layer].block.batch_parts();
      const Range places{sent_[layer], std::min(count, sent_[layer] + most)};
      Send(next_lane_, layer, std::span(order_[layer]).subspan(places.begin, places.size()));
      under_way_.push_back({layer, places, next_lane_});
      sent_[layer] = places.end;
      next_lane_ = (next_lane_ + 1) % OffloadSupport::kUploadLanes;
    }
  }
}

void PartMover::ForEachBatch(int layer, absl::FunctionRef<void(const PartStacks&, Range)> apply) {
  const PartStacks staging = Staging(layer);
  KeepLanesBusy();
  while (!under_way_.empty() && under_way_.front().layer == layer) {
    const Upload upload = under_way_.front();
    under_way_.pop_front();
    Receive(upload.lane, layer, upload.places.size(), staging);
    // Before the arithmetic is queued, since an upload starts after all that is.
    KeepLanesBusy();
    apply(staging, upload.places);
  }
}

void PartMover::StartAdmission(int layer, ExpertCache::Admission admission) {
  Send(/*lane=*/0, layer, {&admission.part, 1});
  pending_ = {layer, admission};
}

void PartMover::FinishAdmission() {
  if (!pending_) return;
  const auto [layer, admission] = *std::exchange(pending_, std::nullopt);
  PartStacks slot;
  for (int i = 0; i < MovableBlock::kMatrices; ++i) {
    slot[i] = context_.arena.StackOf(*layout_.layers[layer].block.projections[i]);
    slot[i].first = slot[i][admission.slot];
  }
  Receive(/*lane=*/0, layer, 1, slot);
  context_.host->caches[layer].Admit(admission);
}

}  // namespace plimsoll
