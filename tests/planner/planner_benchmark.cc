// How long MakePlan takes for 126 layers on clusters of mixed cards.
#include <random>

#include "benchmark/benchmark.h"
#include "planner/hardware/cluster_flags.h"
#include "planner/hardware/link_types.h"
#include "planner/make_plan.h"
#include "tests/support/model_specs.h"

namespace plimsoll {
namespace {

// No two cards have the same free memory, as on live hosts, so that the search can share no work.
Cluster MixedCluster(int devices, int devices_per_host) {
  const char* cards[] = {"3090", "4090", "3060", "p40", "4060ti", "a6000", "t4", "5090"};
  std::mt19937 random(1);
  Cluster cluster{.network = *NetworkNamed("10gbe")};
  for (int i = 0; i < devices; ++i) {
    if (i % devices_per_host == 0) cluster.hosts.push_back({.name = std::to_string(i)});
    AddGpus(cluster, {cards[random() % std::size(cards)]}).IgnoreError();
    cluster.devices.back().free_bytes -= RandomInt(random, 0, 1000) * kMiB;
  }
  return cluster;
}

void Plan405B(benchmark::State& state, const char* quantisation, const PlanOptions& options) {
  const ModelSpec model = SpecOf(ShapeNamed("llama-3.1-405b"), quantisation);
  const Cluster cluster =
      MixedCluster(static_cast<int>(state.range(0)), static_cast<int>(state.range(1)));
  absl::StatusOr<Plan> plan;
  for (auto _ : state) plan = MakePlan(model, cluster, options);
  if (!plan.ok()) return state.SkipWithError(plan.status().ToString().c_str());
  state.counters["fits"] = plan->fits;
  state.counters["used"] = static_cast<double>(plan->Placements().size());
  state.counters["decode"] = plan->predicted.decode_tokens_per_second;
  state.counters["batched"] = plan->predicted.batch_tokens_per_second;
}

void Sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"devices", "per_host"})->Unit(benchmark::kMillisecond)->Iterations(1);
  benchmark->Args({64, 8})->Args({64, 64})->Args({640, 8});
}

BENCHMARK_CAPTURE(Plan405B, latency, "Q4_K_M", {})->Apply(Sizes);
BENCHMARK_CAPTURE(Plan405B, throughput, "Q4_K_M", {.objective = Objective::kThroughput})
    ->Apply(Sizes);
// On 64 devices the first of these fills the cluster, and the second is refused with advice.
BENCHMARK_CAPTURE(Plan405B, crowded, "F16", {.concurrency = 16})->Apply(Sizes);
BENCHMARK_CAPTURE(Plan405B, too_large, "F16", {.context = 131072, .concurrency = 16})->Apply(Sizes);

}  // namespace
}  // namespace plimsoll

BENCHMARK_MAIN();
