// What one step reads and computes, whatever device it runs on.
#ifndef PLIMSOLL_PLANNER_COST_STEP_WORK_H_
#define PLIMSOLL_PLANNER_COST_STEP_WORK_H_

#include <array>

#include "model/spec.h"
#include "planner/core/constants.h"
#include "shard/shard.h"

namespace plimsoll {

// A CPU's operations are counted as the number on Q4_K weights that would take as long.
struct Work {
  double bytes = 0;
  double operations = 0;

  Work operator+(const Work& other) const {
    return {bytes + other.bytes, operations + other.operations};
  }
};

// Of multiplying `tokens` by a weight, which is read once whatever their number. Here and below,
// `cpu` is null for a GPU.
Work ProductWork(const CpuFigures* cpu, const WeightUse& use, int tokens);

// Of a block that is not split.
struct BlockWork {
  // They follow one another. Within one, reading and arithmetic overlap.
  std::array<Work, 3> phases;
  Work repeated;   // The part of those that no rank can leave to another.
  int routes = 0;  // Pairs of a token and an expert.
};

BlockWork WorkOfBlock(const CpuFigures* cpu, const BlockSpec& block, const StepSize& step,
                      TensorType kv_type);

// The bytes of its own memory that a shard moves in one step.
double StepBytes(const ModelSpec& model, const Shard& shard, const Limits& limits,
                 const StepSize& step);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_STEP_WORK_H_
