// Which way of guessing tokens a plan takes, and what it should gain. See docs/speculation.md.
#ifndef PLIMSOLL_PLANNER_SPECULATION_H_
#define PLIMSOLL_PLANNER_SPECULATION_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "planner/plan.h"

namespace plimsoll {

// Whether the model has what the options ask for.
absl::Status CheckSpeculation(const ModelSpec& model, const PlanOptions& options);

// The method that uses the model's drafter, which it must have.
Speculation MethodOfDrafter(const ModelSpec& model);

// For a plan that fits, and has its stages and its prediction.
SpeculationPlan PlanSpeculation(const ModelSpec& model, const Cluster& cluster, const Plan& plan);

// Why `auto` leaves the drafter out, given the plans with and without it. Absent if it does not.
std::optional<std::string> ReasonAgainstDrafter(const Plan& with, const Plan& without);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SPECULATION_H_
