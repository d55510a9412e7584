#include "worker/compute/lane.h"

#include "base/status.h"
#include "shard/pool_sizes.h"

namespace plimsoll {

Batch StepLane::BatchFor(StateKind kind) const {
  const ShardLayout& layout = context_.layout;
  const bool goes_on = half_ == 1 && kind == StateKind::kRecurrent;
  Batch batch = batch_;
  batch.page_table = context_.arena.At<int32_t>(goes_on ? layout.half_states : layout.tables[kind]);
  batch.pages_per_slot = RulesOf(kind, context_.limits).table_columns;
  return batch;
}

// BF16 has the range of a float. F16 would overflow on the few huge values that most models make.
absl::Status StepLane::Sum(float* x, float* add_to) {
  if (group_ == nullptr) return absl::OkStatus();
  const int hidden = context_.model.hidden;
  const int64_t count = int64_t{tokens()} * hidden;
  if (!narrows()) return group_->AllReduce(x, count);

  auto* narrow = RowsOf<uint16_t>(context_.layout.narrow_sums);
  context_.backend.Convert(ConvertArgs::Narrow(tokens(), hidden, x, narrow));
  const auto sum = [&] { return group_->AllReduceBf16(narrow, count); };
  RETURN_IF_ERROR(half_ ? group_->Aside(*half_, sum) : sum());
  if (half_) held_back_.emplace_back([this] { group_->Rejoin(*half_); });
  const bool adds = add_to != nullptr;
  Then([this, widen = ConvertArgs::Widen(tokens(), hidden, narrow, adds ? add_to : x, adds)] {
    context_.backend.Convert(widen);
  });
  return absl::OkStatus();
}

void StepLane::Settle() {
  for (const std::function<void()>& work : held_back_) work();
  held_back_.clear();
}

}  // namespace plimsoll
