// What one step reads and computes.
#ifndef PLIMSOLL_PLANNER_COST_STEP_WORK_H_
#define PLIMSOLL_PLANNER_COST_STEP_WORK_H_

#include <array>

#include "kernels/measured_rates.h"
#include "model/spec.h"
#include "planner/core/constants.h"
#include "shard/shard.h"

namespace plimsoll {

// Each is counted as the amount that would take as long at the device's Pace::usual.
struct Work {
  double bytes = 0;
  double operations = 0;

  Work operator+(const Work& other) const {
    return {bytes + other.bytes, operations + other.operations};
  }
};

// How fast a device does each kind of work.
struct Pace {
  Work usual;                     // In a second. For a CPU, with Q4_K weights.
  const CpuFigures* cpu;          // Null for a GPU.
  const MeasuredRates& measured;  // These come first.
  double int8_gain = 1;           // Of a GPU, for the weights that it multiplies in int8.
};

// Of multiplying `tokens` by a weight, which is read once whatever their number.
Work ProductWork(const Pace& pace, const WeightUse& use, int tokens);

// Of a block that is not split.
struct BlockWork {
  // They follow one another. Within one, reading and arithmetic overlap.
  std::array<Work, 3> phases;
  Work repeated;   // The part of those that no rank can leave to another.
  int routes = 0;  // Pairs of a token and an expert.
};

BlockWork WorkOfBlock(const Pace& pace, const BlockSpec& block, const StepSize& step,
                      TensorType kv_type);

// The bytes of its own memory that a shard moves in one step.
double StepBytes(const ModelSpec& model, const Shard& shard, const Limits& limits,
                 const StepSize& step);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_STEP_WORK_H_
