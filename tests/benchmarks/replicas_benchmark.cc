// How long it takes to plan eight models on 1,024 devices, each on those that the others leave.
#include <random>

#include "benchmark/benchmark.h"
#include "planner/hardware/cluster_file.h"
#include "planner/replicas.h"
#include "tests/support/model_specs.h"

namespace plimsoll {
namespace {

constexpr const char* kShapes[] = {"llama-3.1-405b", "llama-3.1-70b", "qwen2-72b",
                                   "mixtral-8x7b",   "gemma-3-27b",   "qwen3-30b-a3b",
                                   "qwen2.5-14b",    "llama-3.1-8b"};

// No two cards have the same free memory, as on live hosts.
Cluster LargeCluster() {
  Cluster cluster = *ParseClusterFile(R"(
network: 100gbe
hosts:
  - {name: a, count: 48, gpus: [8xh100]}
  - {name: b, count: 48, gpus: [8xa6000]}
  - {name: c, count: 64, gpus: [4x4090]})",
                                      "");
  std::mt19937 random(1);
  for (Device& device : cluster.devices) device.free_bytes -= RandomInt(random, 0, 200) * kMiB;
  return cluster;
}

// Under `auto` a model would take every device, so each is given an eighth of the hosts.
void EightModels(benchmark::State& state, const PlanOptions& options) {
  const Cluster cluster = LargeCluster();
  double replicas = 0;
  for (auto _ : state) {
    std::vector<bool> is_taken(cluster.devices.size());
    for (int index = 0; index < std::ssize(kShapes); ++index) {
      std::vector<int> free;
      for (int i = 0; i < std::ssize(cluster.devices); ++i) {
        if (options.replicas ? !is_taken[i] : cluster.devices[i].host % 8 == index)
          free.push_back(i);
      }
      const absl::StatusOr<ReplicaSet> set =
          PlanReplicas(SpecOf(ShapeNamed(kShapes[index]), "Q4_K_M"),
                       PartOfCluster(cluster, free, options), options);
      if (!set.ok() || !set->fits()) return state.SkipWithError(kShapes[index]);
      for (const PlannedReplica& replica : set->replicas) {
        ++replicas;
        for (const Placement* placement : replica.plan.Placements()) {
          is_taken[free[replica.devices[placement->device]]] = true;
        }
      }
    }
  }
  state.counters["replicas"] = replicas;
}

void Once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Unit(benchmark::kMillisecond)->Iterations(1);
}

BENCHMARK_CAPTURE(EightModels, one_each, {})->Apply(Once);
BENCHMARK_CAPTURE(EightModels, sixteen_each, {.replicas = 16})->Apply(Once);
BENCHMARK_CAPTURE(EightModels, throughput,
                  {.objective = Objective::kThroughput, .replicas = std::nullopt})
    ->Apply(Once);

}  // namespace
}  // namespace plimsoll

BENCHMARK_MAIN();
