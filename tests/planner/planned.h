// A plan with what it was made from, for tests that read like command lines.
#ifndef PLIMSOLL_TESTS_PLANNER_PLANNED_H_
#define PLIMSOLL_TESTS_PLANNER_PLANNED_H_

#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "planner/make_plan.h"
#include "planner/report/report.h"
#include "shard/layout.h"
#include "tests/planner/command.h"
#include "tests/support/model_specs.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {

struct Planned {
  ModelSpec model;
  Cluster cluster;
  Plan plan;

  std::string Text() const { return TextReport(plan, model, cluster, {}); }
  double decode() const { return plan.predicted.decode_tokens_per_second; }

  template <typename Figure>
  auto PerDevice(Figure figure) const {
    std::vector<decltype(figure(Placement()))> figures;
    for (const Placement* placement : plan.Placements()) figures.push_back(figure(*placement));
    return figures;
  }
  std::vector<int> KvHeads() const {
    return PerDevice([&](const Placement& placement) {
      const Shard& shard = placement.shard;
      return CutOf(model.layers[shard.layers.begin].blocks[0]).KvHeadsOf(shard.slices[0][0]).size();
    });
  }
  std::vector<int> Columns() const {
    return PerDevice([](const Placement& rank) { return rank.shard.slices[0][1].size(); });
  }
  std::vector<double> Fullness() const {
    return PerDevice([&](const Placement& placement) {
      return 1.0 * (placement.total_bytes() + placement.reserve_bytes) /
             cluster.devices[placement.device].free_bytes;
    });
  }
  // The room that the GPUs have left, in the average layer's bytes.
  double SpareGpuLayers() const {
    double spare = 0;
    double all = 0;
    for (const Placement* placement : plan.Placements()) {
      const Device& device = cluster.devices[placement->device];
      all += placement->weight_bytes + placement->kv_bytes;
      if (device.kind == DeviceKind::kCpu) continue;
      spare += device.free_bytes - placement->reserve_bytes - placement->total_bytes();
    }
    return spare / (all / model.layers.size());
  }
  double KvMiB() const {
    int64_t bytes = 0;
    for (const Placement* placement : plan.Placements()) bytes += placement->kv_bytes;
    return 1.0 * bytes / kMiB;
  }
};

inline Planned PlanFor(ModelSpec model, const std::string& flags, Cluster cluster = {}) {
  PlanOptions options;
  EXPECT_OK(ApplyFlags(absl::StrSplit(flags, ' ', absl::SkipEmpty()), model, cluster, options));
  const Plan plan = MakePlan(model, cluster, options).value();
  return {model, cluster, plan};
}

inline ModelSpec Model(std::string_view shape, std::string_view quantisation) {
  return SpecOf(ShapeNamed(shape), quantisation);
}

inline Cluster Cpus(int count, int64_t free_bytes) {
  return ClusterOf(std::vector(
      count, LiveDevice{.host = "here", .id = "cpu", .threads = 1, .free_bytes = free_bytes}));
}

inline auto HasFlags(const std::vector<std::string>& flags) {
  return testing::Contains(testing::Field(&Advice::flags, flags));
}

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_PLANNER_PLANNED_H_
