#include "planner/cost/step_work.h"

#include <algorithm>
#include <cmath>

#include "shard/layout.h"

namespace plimsoll {
namespace {

// The share of a weight that a step reads. That is all of it, but for the rows of a table, and for
// experts that no token chose if the tokens choose independently.
double ShareRead(const WeightUse& use, int tokens) {
  if (use.form == WeightForm::kTable) return 0;
  return 1 - std::pow(1 - static_cast<double>(use.active) / use.tensor->stack, tokens);
}

Work AtMeasuredRate(const Work& work, const Rate& rate, const Pace& pace) {
  return {work.bytes * pace.usual.bytes / rate.bytes_per_second,
          work.operations * pace.usual.operations / rate.operations_per_second};
}

// A measured token includes the unpacking, which therefore took no longer than that.
double UnpackingTokens(TensorType type, const Rate& rate) {
  const double weight_bytes = 1.0 * InfoOf(type).block_bytes / InfoOf(type).block_values;
  const double tokens = weight_bytes / rate.bytes_per_second * rate.operations_per_second / 2;
  return std::clamp(tokens - 1, 0.0, kCpuUnpackingTokens);
}

}  // namespace

Work ProductWork(const Pace& pace, const WeightUse& use, int tokens) {
  if (use.form == WeightForm::kFloats || use.form == WeightForm::kTable) return {};
  const TensorType type = use.is_packed() ? use.tensor->type : TensorType::kF32;
  const double share = ShareRead(use, tokens);
  const auto work = [&](double unpacking_tokens) {
    const double passes = 1.0 * tokens * use.active + share * use.experts.size() * unpacking_tokens;
    return Work{static_cast<double>(RowBytes(type, use.values())) * share,
                2.0 * use.rows.size() * use.columns.size() * passes};
  };
  if (const auto found = pace.measured.products.find(type); found != pace.measured.products.end()) {
    const Rate& rate = found->second;
    const double values = 1.0 * tokens * use.active * (use.rows.size() + use.columns.size());
    return AtMeasuredRate(work(pace.cpu != nullptr ? UnpackingTokens(type, rate) : 0), rate, pace) +
           Work{0, values * pace.measured.value_seconds * pace.usual.operations};
  }
  if (pace.cpu == nullptr) {
    const auto [bytes, operations] = work(0);
    return {bytes, operations / (TakesInt8Inputs(type) ? pace.int8_gain : 1)};
  }
  const auto [bytes, operations] = work(kCpuUnpackingTokens);
  return {bytes, operations / pace.cpu->ShareOf(type)};
}

BlockWork WorkOfBlock(const Pace& pace, const BlockSpec& block, const StepSize& step,
                      TensorType kv_type) {
  BlockWork work;
  Work products;
  for (const WeightUse& use : WeightsOf(block, WholeOf(block))) {
    const Work product = ProductWork(pace, use, step.tokens);
    products = products + product;
    if (use.is_repeated) work.repeated = work.repeated + product;
    if (use.tensor->stack > 1) work.routes = step.tokens * use.active;
  }
  const StateWork state = WorkOf(block, WholeOf(block), step, kv_type);
  work.repeated.bytes += state.repeated_bytes;
  if (!pace.measured.empty()) {
    work.phases = {products,
                   AtMeasuredRate({state.bytes, state.operations}, pace.measured.attention, pace)};
  } else if (pace.cpu == nullptr) {
    work.phases = {products + Work{state.bytes, state.operations}};
  } else {
    work.phases = {products, Work{state.bytes, 0},
                   Work{0, state.operations / pace.cpu->attention_share}};
  }
  return work;
}

double StepBytes(const ModelSpec& model, const Shard& shard, const Limits& limits,
                 const StepSize& step) {
  double bytes = 0;
  for (const WeightSlice& weight : LayOutShard(model, shard, limits).weights) {
    bytes += static_cast<double>(weight.region.bytes) * ShareRead(weight, step.tokens);
  }
  ForEachBlock(model, shard, [&](const BlockSpec& block, const BlockSlice& slice) {
    bytes += WorkOf(block, slice, step, limits.kv_type).bytes;
  });
  return bytes;
}

}  // namespace plimsoll
