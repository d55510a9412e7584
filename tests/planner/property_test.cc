// What must hold of every plan, over seeded random models and clusters.
#include <algorithm>
#include <set>
#include <tuple>

#include "fmt/format.h"
#include "planner/core/constants.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/hardware/cluster_flags.h"
#include "planner/hardware/link_types.h"
#include "planner/hardware/spill.h"
#include "planner/make_plan.h"
#include "planner/search/search.h"
#include "planner/speculation.h"
#include "shard/layout.h"
#include "tests/planner/brute_force.h"
#include "tests/planner/command.h"
#include "tests/support/model_specs.h"
#include "tests/support/status_matchers.h"

namespace plimsoll {
namespace {

struct Problem {
  ModelSpec model;
  Cluster cluster;
  PlanOptions options;
};

struct ProblemSize {
  int devices;
  int layers;
  int ffn_blocks;
};

constexpr ProblemSize kSmall = {.devices = 4, .layers = 5, .ffn_blocks = 9};
constexpr ProblemSize kLarge = {.devices = 10, .layers = 24, .ffn_blocks = 40};

// Devices have about as much memory as the model needs, and are slowed down to its scale, so that
// memory, work and links all decide.
Cluster RandomCluster(std::mt19937& random, int devices, int64_t model_bytes) {
  const char* cards[] = {"3090", "p40", "4060ti", "h100", "3060"};
  const char* links[] = {"nvlink", "pcie4x16", "pcie3x1"};
  Cluster cluster{.network = *NetworkNamed(RandomInt(random, 0, 1) ? "1gbe" : "infiniband")};
  const int cpus_in_eight = RandomInt(random, 0, 2) == 0 ? RandomInt(random, 2, 8) : 0;
  const double slowdown = RandomInt(random, 1, 200);
  for (int i = 0; i < devices; ++i) {
    if (i == 0 || RandomInt(random, 0, 3) == 0) {
      cluster.hosts.push_back({std::to_string(i), 0, *LinkNamed(links[RandomInt(random, 0, 2)])});
    }
    EXPECT_OK(AddGpus(cluster, {cards[RandomInt(random, 0, 4)]}));
    Device& device = cluster.devices.back();
    if (RandomInt(random, 1, 8) <= cpus_in_eight) device.kind = DeviceKind::kCpu;
    device.bandwidth_bytes_per_second /= slowdown;
    device.operations_per_second /= slowdown;
    if (RandomInt(random, 0, 3) > 0) device.link_bytes = model_bytes / 50;
    const Role role{.kind = device.kind, .first_stage = true, .last_stage = true, .leads = true};
    Limits limits{16, {{PoolSpec{1}}}, TensorType::kF16, 16, 1, 1};
    device.free_bytes = RuntimeBytes(cluster, device, role, 1, limits) + ReserveBytes(device, {}) +
                        ScratchBytes({}, role, {}, 0, limits) +
                        model_bytes * RandomInt(random, 10, 500) / 100 / devices;
  }
  return cluster;
}

Problem RandomProblem(int seed, ProblemSize size) {
  std::mt19937 random(seed);
  Problem problem{.model = RandomSpec(random, size.layers, size.ffn_blocks)};
  const int devices = RandomInt(random, 1, size.devices);
  problem.cluster = RandomCluster(random, devices, problem.model.weight_bytes + 2 * kMiB);
  PlanOptions& options = problem.options;
  EXPECT_OK(ApplyFlags({}, problem.model, problem.cluster, options));
  if (RandomInt(random, 0, 3) > 0)
    options.context = RandomInt(random, 1, 1 << RandomInt(random, 6, 15));
  if (RandomInt(random, 0, 2) == 0) options.concurrency = RandomInt(random, 2, 9);
  if (RandomInt(random, 0, 3) == 0) options.objective = Objective::kThroughput;
  options.kv_type = kKvTypes[RandomInt(random, 0, 3)];
  const bool one_kind = std::ranges::count(problem.cluster.devices, problem.cluster.devices[0].kind,
                                           &Device::kind) == devices;
  for (int left = RandomInt(random, 0, 2) == 0 ? RandomInt(random, 1, devices) : 0;
       left > 0 && options.stage_widths.size() < problem.model.layers.size();) {
    const int widest = one_kind ? std::min(left, SplitGranularity(problem.model).max_width()) : 1;
    left -= options.stage_widths.emplace_back(RandomInt(random, 1, widest));
  }
  return problem;
}

Plan PlanOf(const Problem& problem) {
  const absl::StatusOr<Plan> plan = MakePlan(problem.model, problem.cluster, problem.options);
  EXPECT_OK(plan);
  return plan.value_or(Plan());
}

// Calls check(problem, plan), and makes sure that both fits and refusals were seen.
template <typename Check>
void ForRandomProblems(int count, ProblemSize size, Check check) {
  int fits = 0;
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = RandomProblem(seed, size);
    const Plan plan = PlanOf(problem);
    fits += plan.fits;
    check(problem, plan);
  }
  EXPECT_GT(fits, count / 5);
  EXPECT_LT(fits, count * 9 / 10);
}

void ExpectTiling(const std::vector<Range>& ranges, int size) {
  int next = 0;
  for (const Range range : ranges) {
    EXPECT_EQ(range.begin, next);
    EXPECT_GT(range.size(), 0);
    next = range.end;
  }
  EXPECT_EQ(next, size);
}

void ExpectStageCovered(const ModelSpec& model, const Stage& stage) {
  const Range layers = stage.ranks[0].shard.layers;
  std::vector<Range> vocab;
  for (const Placement& rank : stage.ranks) {
    EXPECT_EQ(rank.shard.rank, std::ssize(vocab));
    EXPECT_EQ(rank.shard.layers, layers);
    EXPECT_EQ(rank.shard.kind, stage.ranks[0].shard.kind);
    vocab.push_back(rank.shard.vocab);
  }
  ExpectTiling(vocab, model.vocab);
  for (int i = 0; i < layers.size(); ++i) {
    const LayerSpec& layer = model.layers[layers.begin + i];
    for (size_t block = 0; block < layer.blocks.size(); ++block) {
      const BlockCut cut =
          CutOf(layer.blocks[block]).ForWidth(static_cast<int>(stage.ranks.size()));
      std::vector<Range> items;
      for (const Placement& rank : stage.ranks) {
        const Range own = rank.shard.slices[i][block];
        if (own.size() == 0 && cut.axis == CutAxis::kColumns && rank.shard.rank > 0) continue;
        items.push_back(own);
        EXPECT_EQ(own.begin % cut.step, 0);
      }
      ExpectTiling(items, cut.count);
    }
  }
}

TEST(PlanProperty, EveryLayerHeadAndColumnIsCoveredOnce) {
  ForRandomProblems(200, kLarge, [](const Problem& problem, const Plan& plan) {
    std::vector<Range> layers;
    std::vector<int> widths;
    for (const Stage& stage : plan.stages) {
      layers.push_back(stage.ranks[0].shard.layers);
      widths.push_back(static_cast<int>(stage.ranks.size()));
      ExpectStageCovered(problem.model, stage);
    }
    ExpectTiling(layers, static_cast<int>(problem.model.layers.size()));
    if (!problem.options.stage_widths.empty()) {
      EXPECT_EQ(widths, problem.options.stage_widths);
    }
    std::multiset<int> devices;
    for (const Placement* placement : plan.Placements()) devices.insert(placement->device);
    for (const UnusedDevice& unused : plan.unused) devices.insert(unused.device);
    for (int i = 0; i < std::ssize(problem.cluster.devices); ++i) EXPECT_EQ(devices.count(i), 1);
  });
}

TEST(PlanProperty, NoDeviceIsOverfilled) {
  ForRandomProblems(200, kLarge, [](const Problem& problem, const Plan& plan) {
    EXPECT_GE(plan.limits.kv_pages() * kPageTokens,
              plan.limits.context * problem.options.concurrency);
    if (const auto [pages, window] = plan.limits.pools[StateKind::kWindowed]; window > 0) {
      EXPECT_GE(pages * kPageTokens,
                std::min(window, plan.limits.context) * problem.options.concurrency);
    }
    EXPECT_GE(plan.limits.slots, problem.options.concurrency);
    EXPECT_EQ(plan.problem.empty(), plan.fits);
    for (const Placement* placement : plan.Placements()) {
      ASSERT_OK(ValidateShard(problem.model, placement->shard, plan.limits));
      EXPECT_EQ(LayOutShard(problem.model, placement->shard, plan.limits).total_bytes(),
                placement->arena_bytes());
      if (!plan.fits) continue;
      EXPECT_LE(placement->total_bytes() + placement->reserve_bytes,
                problem.cluster.devices[placement->device].free_bytes);
    }
  });
}

// A copy of the model's first layer, as a prediction layer or as a draft model.
std::shared_ptr<const DrafterSpec> DrafterFor(const ModelSpec& model, bool is_prediction_layer) {
  DrafterSpec drafter{model};
  drafter.model.layers.resize(1);
  const Tensor both{.type = TensorType::kF16, .rows = model.hidden, .columns = 2 * model.hidden};
  if (is_prediction_layer) drafter.input = {model.final_norm, model.final_norm, both, both};
  return std::make_shared<const DrafterSpec>(std::move(drafter));
}

TEST(PlanProperty, ADrafterIsChargedToTheSamplerAndAutoNeverLosesAFitToIt) {
  int drafters = 0;
  ForRandomProblems(80, kSmall, [&](Problem problem, const Plan& without) {
    if (problem.model.Find<DeltaNetSpec>() != nullptr) return;
    problem.model.drafter = DrafterFor(problem.model, problem.cluster.devices.size() % 2 == 0);
    const Plan chosen = PlanOf(problem);
    EXPECT_EQ(chosen.fits, without.fits);
    EXPECT_GE(4 * chosen.limits.context, 3 * without.limits.context);
    EXPECT_EQ(chosen.speculation.against_drafter.empty(),
              chosen.limits.has_drafter || !chosen.fits);
    problem.options.speculation = MethodOfDrafter(problem.model);
    const Plan with = PlanOf(problem);  // Which fails if the search and the layouts disagree.
    EXPECT_LE(with.max_context, without.max_context);
    drafters += with.fits;
    for (const Placement* placement : with.Placements()) {
      ASSERT_OK(ValidateShard(problem.model, placement->shard, with.limits));
      Limits plain = with.limits;
      plain.has_drafter = false;
      const int64_t added = placement->arena_bytes() -
                            LayOutShard(problem.model, placement->shard, plain).total_bytes();
      EXPECT_EQ(added > 0, placement == &with.stages.back().ranks.front());
      EXPECT_TRUE(added == 0 || added >= with.speculation.drafter_bytes);
    }
  });
  EXPECT_GT(drafters, 10);
}

TEST(PlanProperty, MoreMemoryNeverTurnsAFitIntoARefusal) {
  std::mt19937 random(1);
  ForRandomProblems(150, kLarge, [&](Problem problem, const Plan& plan) {
    problem.options.context = std::max(1, plan.max_context);
    int max_context = plan.max_context;
    for (int step = 0; step < 3; ++step) {
      std::vector<Device>& devices = problem.cluster.devices;
      devices[random() % devices.size()].free_bytes +=
          problem.model.weight_bytes >> RandomInt(random, 1, 10);
      ShardBytesTable bytes_table(problem.model);
      const int longer = Search(bytes_table, problem.cluster, problem.options).LongestContext();
      EXPECT_GE(longer, max_context);
      max_context = longer;
    }
  });
}

TEST(PlanProperty, MaxContextIsTheEdge) {
  std::mt19937 random(1);
  ForRandomProblems(150, kLarge, [&](const Problem& problem, const Plan& plan) {
    ShardBytesTable bytes_table(problem.model);
    Search search(bytes_table, problem.cluster, problem.options);
    // When every layer is windowed, only the page tables grow.
    if (plan.max_context < ContextLimit(problem.options.concurrency)) {
      EXPECT_FALSE(search.Fits(plan.max_context + 1));
      EXPECT_FALSE(search.Fits(plan.max_context + RandomInt(random, 2, 500)));
    }
    if (plan.max_context == 0) return;
    EXPECT_TRUE(search.Fits(plan.max_context));
    EXPECT_TRUE(search.Fits(RandomInt(random, 1, plan.max_context)));
    if (problem.options.context) return;
    const int longest = std::min(plan.max_context, problem.model.trained_context);
    EXPECT_LE(plan.limits.context, longest);
    EXPECT_EQ(plan.limits.context == longest, plan.context_cause == ContextCause::kTrained ||
                                                  plan.context_cause == ContextCause::kMemory);
  });
}

TEST(PlanProperty, MaxConcurrencyIsTheEdge) {
  ForRandomProblems(60, kSmall, [](Problem problem, const Plan& plan) {
    if (!plan.fits) return;
    problem.options.context = plan.limits.context;
    problem.options.concurrency = plan.max_concurrency;
    EXPECT_TRUE(PlanOf(problem).fits);
    if (++problem.options.concurrency > kMaxConcurrency) return;
    EXPECT_FALSE(PlanOf(problem).fits);
  });
}

// By the figures of whole plans, as a user would check it. Returns whether speed cut the context.
bool ExpectTheContextRule(Problem problem) {
  problem.options.context.reset();
  const Plan plan = PlanOf(problem);
  if (!plan.fits) return false;
  const auto expect_keeps = [&](double part, int context) {
    problem.options.context = context;
    const Prediction& ours = plan.predicted;
    const Prediction theirs = PlanOf(problem).predicted;
    if (problem.options.objective == Objective::kThroughput) {
      // The rule is for equal streams. Memory that a shorter context leaves may then add some.
      const double streams = std::min(1.0, 1.0 * ours.batch_streams / theirs.batch_streams);
      EXPECT_GE(ours.batch_tokens_per_second, part * streams * theirs.batch_tokens_per_second)
          << context;
      return;
    }
    EXPECT_GE(ours.decode_tokens_per_second, part * theirs.decode_tokens_per_second) << context;
    EXPECT_LE(part * ours.request_seconds, theirs.request_seconds) << context;
  };
  expect_keeps(0.95, plan.limits.context * 9 / 10);
  if (plan.limits.context > 32768) expect_keeps(0.85, 32768);
  return plan.context_cause == ContextCause::kSpeed;
}

TEST(PlanProperty, TheAutomaticContextCostsLittleSpeedOnAwkwardModels) {
  int cut = 0;
  for (int seed = 0; seed < 120; ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = RandomProblem(seed, kSmall);
    problem.model.trained_context = 1 << 17;
    cut += ExpectTheContextRule(problem);
  }
  EXPECT_GT(cut, 10);
}

TEST(PlanProperty, TheAutomaticContextCostsLittleSpeedOnRealModelsAndCards) {
  const char* shapes[] = {"llama-3.1-8b", "llama-3.1-70b", "qwen2.5-14b", "qwen3-30b-a3b",
                          "gemma-3-27b"};
  const char* quantisations[] = {"Q4_K_M", "Q4_K_M", "Q8_0", "F16"};
  const char* cards[] = {"3090", "p40", "4060ti", "5090", "3060", "t4", "1070", "a6000"};
  const char* links[] = {"pcie4x16", "pcie4x8", "pcie3x4", "pcie3x1"};
  int cut = 0;
  for (int seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    Problem problem{
        .model = SpecOf(ShapeNamed(shapes[seed % 5]), quantisations[RandomInt(random, 0, 3)])};
    std::vector<std::string> flags;
    for (int left = RandomInt(random, 1, 4); left > 0; --left) {
      flags.insert(flags.end(), {"--gpu", cards[RandomInt(random, 0, 7)]});
    }
    flags.insert(flags.end(), {"--link", links[RandomInt(random, 0, 3)]});
    if (RandomInt(random, 0, 3) == 0) flags.insert(flags.end(), {"--objective", "throughput"});
    if (RandomInt(random, 0, 3) == 0)
      flags.insert(flags.end(), {"--spill", "--host-memory", "96G"});
    SCOPED_TRACE(fmt::format("{}: {}", seed, fmt::join(flags, " ")));
    ASSERT_OK(ApplyFlags(flags, problem.model, problem.cluster, problem.options));
    cut += ExpectTheContextRule(problem);
  }
  EXPECT_GT(cut, 10);
}

TEST(PlanProperty, EveryAdviceFitsWhenItsFlagsAreAppended) {
  std::set<std::string> flags_seen;
  ForRandomProblems(200, kLarge, [&](const Problem& problem, const Plan& plan) {
    EXPECT_EQ(plan.advice.empty(), plan.fits);
    for (const Advice& advice : plan.advice) {
      Problem advised = problem;
      ASSERT_OK(ApplyFlags(advice.flags, advised.model, advised.cluster, advised.options));
      EXPECT_TRUE(PlanOf(advised).fits) << advice.text;
      flags_seen.insert(advice.flags[0]);
    }
  });
  EXPECT_THAT(flags_seen, testing::ElementsAre("--concurrency", "--context", "--gpu", "--kv-type",
                                               "--quantize", "--reserve", "--spill", "--stages"));
}

bool HasOneLayerShape(const ModelSpec& model) { return SplitGranularity(model).cuts().size() == 2; }

// For throughput, the time for a token of every stream, in the best number of batches.
std::optional<double> BestSeconds(const Problem& problem, const Plan& plan) {
  const auto brute_force = [&](const Workload& workload) {
    return BruteForceSeconds(problem.model, problem.cluster, problem.options, plan.limits,
                             workload);
  };
  if (problem.options.objective == Objective::kLatency) return brute_force(OneRequest());
  const int streams = BatchStreams(plan.limits, problem.options);
  std::optional<double> best = brute_force(ManyStreams(streams, 1));
  for (int batches = 2; batches <= std::min(streams, kSmall.devices); ++batches) {
    best = std::min(best, brute_force(ManyStreams(streams, batches)));
  }
  return best;
}

// Pools that have grown leave 1/128 of the smallest device free on each, so the split that holds
// them is the best only among those that do the same.
Problem WithTheMarginOfGrowth(Problem problem, const Plan& plan) {
  int64_t least_free = std::numeric_limits<int64_t>::max();
  for (const Placement* placement : plan.Placements()) {
    least_free = std::min(least_free, problem.cluster.devices[placement->device].free_bytes);
  }
  for (Device& device : problem.cluster.devices) device.free_bytes -= least_free / 128;
  return problem;
}

TEST(PlanProperty, OnSmallClustersTheSearchIsWithinTwoPercentOfBruteForce) {
  double worst = 0;
  ForRandomProblems(400, kSmall, [&](const Problem& problem, const Plan& plan) {
    // With layers of different shapes the planner charges each rank for the widest, and so may pass
    // over a split that fits by a hair.
    if (!HasOneLayerShape(problem.model)) return;
    std::optional<double> best = BestSeconds(problem, plan);
    ASSERT_EQ(plan.fits, best.has_value());
    if (!best) return;
    const Prediction& predicted = plan.predicted;
    const double seconds = problem.options.objective == Objective::kLatency
                               ? predicted.request_seconds
                               : predicted.batch_streams / predicted.batch_tokens_per_second;
    EXPECT_GE(seconds / *best, 1 - 1e-9);
    const int least_pages = problem.options.concurrency * plan.limits.pages_per_slot();
    if (seconds / *best > 1.02 && plan.limits.kv_pages() > least_pages) {
      best = BestSeconds(WithTheMarginOfGrowth(problem, plan), plan).value_or(*best);
    }
    EXPECT_LE(seconds / *best, 1.02);
    worst = std::max(worst, seconds / *best);
  });
  RecordProperty("worst_ratio", std::to_string(worst));
}

TEST(PlanProperty, OnlyWhatTheOthersCannotHoldSpillsAndOnlyWhenAsked) {
  std::mt19937 random(1);
  int spills = 0;
  ForRandomProblems(200, {3, 5, 9}, [&](Problem problem, const Plan& before) {
    Cluster& cluster = problem.cluster;
    const int64_t ram = std::ssize(cluster.devices) * kGpuWorkerHostBytes + kCpuWorkerHostBytes +
                        problem.model.weight_bytes * RandomInt(random, 1, 30) / 10;
    AddSpillCpus(cluster, {{cluster.hosts[0].name, ram}});
    const Plan unasked = PlanOf(problem);
    EXPECT_EQ(unasked.max_context, before.max_context);
    EXPECT_FALSE(unasked.spills());

    problem.options.spill = true;
    const Plan plan = PlanOf(problem);
    EXPECT_EQ(plan.max_unspilled_context, before.max_context);
    EXPECT_GE(plan.max_context, before.max_context);
    if (!plan.fits) return;
    EXPECT_EQ(plan.spills(), plan.limits.context > before.max_context);
    if (!plan.spills()) return;
    EXPECT_LE(plan.host_memory_bytes[0], ram);
    if (plan.spilled_layers == 0) return;  // Brute force knows only whole layers.
    ++spills;
    if (problem.options.objective != Objective::kLatency || !HasOneLayerShape(problem.model))
      return;
    EXPECT_LE(plan.predicted.request_seconds / BestSeconds(problem, plan).value(), 1.02);
  });
  EXPECT_GT(spills, 20);
}

TEST(PlanProperty, WithRealShapesAndCardsTheSearchIsWithinTwoPercentOfBruteForce) {
  const char* shapes[] = {"llama-3.1-8b", "qwen2.5-7b", "qwen2.5-14b", "qwen3-30b-a3b",
                          "gemma-3-27b"};
  const char* cards[] = {"3090", "p40", "4060ti", "5090", "3060", "t4"};
  const char* links[] = {"nvlink", "pcie4x16", "pcie3x4", "pcie3x1"};
  for (int seed = 0; seed < 5; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    ModelShape shape = ShapeNamed(shapes[seed]);
    shape.layers = 6;
    if (shape.kv_heads > 8) shape.kv_heads = 4;  // Brute force would take a minute.
    Problem problem{.model = SpecOf(shape, "Q4_K_M")};
    for (int i = 0; i < 3; ++i) {
      const std::string card = fmt::format("{}:free={}MiB", cards[RandomInt(random, 0, 5)],
                                           RandomInt(random, 2200, 3600));
      ASSERT_OK(ApplyFlags({"--gpu", card, "--link", links[seed % 4]}, problem.model,
                           problem.cluster, problem.options));
    }
    problem.options.context =
        std::max(1, PlanOf(problem).max_context * RandomInt(random, 1, 9) / 10);
    const Plan plan = PlanOf(problem);
    ASSERT_TRUE(plan.fits);
    EXPECT_LE(plan.predicted.request_seconds / BestSeconds(problem, plan).value(), 1.02);
  }
}

}  // namespace
}  // namespace plimsoll
