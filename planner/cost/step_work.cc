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

}  // namespace

Work ProductWork(const CpuFigures* cpu, const WeightUse& use, int tokens) {
  if (use.form == WeightForm::kFloats || use.form == WeightForm::kTable) return {};
  const TensorType type = use.is_packed() ? use.tensor->type : TensorType::kF32;
  const double share = ShareRead(use, tokens);
  double passes = 1.0 * tokens * use.active;
  if (cpu != nullptr) {
    passes = (passes + share * use.experts.size() * kCpuUnpackingTokens) / cpu->ShareOf(type);
  }
  return {static_cast<double>(RowBytes(type, use.values())) * share,
          2.0 * use.rows.size() * use.columns.size() * passes};
}

BlockWork WorkOfBlock(const CpuFigures* cpu, const BlockSpec& block, const StepSize& step,
                      TensorType kv_type) {
  BlockWork work;
  Work products;
  for (const WeightUse& use : WeightsOf(block, WholeOf(block))) {
    const Work product = ProductWork(cpu, use, step.tokens);
    products = products + product;
    if (use.is_repeated) work.repeated = work.repeated + product;
    if (use.tensor->stack > 1) work.routes = step.tokens * use.active;
  }
  const StateWork state = WorkOf(block, WholeOf(block), step, kv_type);
  if (cpu == nullptr) {
    work.phases = {products + Work{state.bytes, state.operations}};
  } else {
    work.phases = {products, Work{state.bytes, 0},
                   Work{0, state.operations / cpu->attention_share}};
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
