// What a plan chooses when the user does not: the context, the pools and the use of host RAM.
#include "planner/core/constants.h"
#include "planner/cost/speed.h"
#include "planner/hardware/cluster_file.h"
#include "planner/hardware/link_types.h"
#include "shard/pool_sizes.h"
#include "tests/planner/planned.h"

namespace plimsoll {
namespace {

using testing::HasSubstr;

int64_t PoolTokens(const Planned& planned) {
  return int64_t{planned.plan.limits.kv_pages()} * kPageTokens;
}

Planned AtTheEdge(const Planned& planned, const std::string& flags) {
  return PlanFor(planned.model, fmt::format("{} --context {}", flags, planned.plan.max_context));
}

// A live host that also runs the coordinator.
Cluster LiveCpus(int count, int64_t free_bytes) {
  return ClusterOf(std::vector(count, LiveDevice{.host = "here",
                                                 .host_memory_bytes = 2 * free_bytes,
                                                 .id = "cpu",
                                                 .threads = 1,
                                                 .free_bytes = free_bytes / count,
                                                 .host_free_bytes = free_bytes,
                                                 .is_beside_coordinator = true}));
}

TEST(AutomaticContext, DoesNotBuyAFewTokensWithALopsidedSplit) {
  const Planned small = PlanFor(Model("llama-3.1-8b", "F16"), "--gpu 2x4060ti");
  EXPECT_GT(small.decode(), 1.5 * AtTheEdge(small, "--gpu 2x4060ti").decode());
  EXPECT_GT(small.plan.limits.context, 0.99 * small.plan.max_context);

  const std::string flags = "--gpu 3090 --gpu 3060 --gpu p40";
  const Planned large = PlanFor(Model("llama-3.1-70b", "Q4_K_M"), flags);
  EXPECT_GT(large.decode(), 1.15 * AtTheEdge(large, flags).decode());
  EXPECT_GT(large.plan.limits.context, 0.5 * large.plan.max_context);
}

TEST(AutomaticContext, IsTheLongestWhereThatCostsNothing) {
  const Plan plan = PlanFor(Model("llama-3.1-8b", "Q4_K_M"), "--gpu 3060").plan;
  EXPECT_EQ(plan.limits.context, plan.max_context);
  EXPECT_THAT(plan.context_reason, HasSubstr("the longest that fits in memory"));
}

TEST(AutomaticContext, WithSpillIsLongWhereThatMovesFewLayers) {
  const Plan plan =
      PlanFor(Model("llama-3.1-70b", "Q4_K_M"), "--gpu 3090 --spill --host-memory 128G").plan;
  EXPECT_TRUE(plan.spills());
  EXPECT_GE(plan.limits.context, 32768);
}

TEST(AutomaticContext, KeepsWhatRequestsWerePromisedWhileThatFits) {
  const Planned free = PlanFor(Model("llama-3.1-8b", "F16"), "--gpu 2x4060ti");
  const auto context_for = [&](int promised) {
    return MakePlan(free.model, free.cluster, {.promised_context = promised})->limits.context;
  };
  EXPECT_EQ(context_for(4096), free.plan.limits.context);
  EXPECT_EQ(context_for(free.plan.max_context - 16), free.plan.max_context - 16);
  EXPECT_EQ(context_for(131072), free.plan.max_context);
}

TEST(Pools, TakeWhatIsSpareOnGpusForThroughput) {
  for (const char* context : {"auto", "4096"}) {
    const Planned planned =
        PlanFor(Model("qwen3-30b-a3b", "Q4_K_M"),
                std::string("--gpu 3x3090 --objective throughput --context ") + context);
    EXPECT_GT(PoolTokens(planned), 350'000);
    // Four KV heads go to three cards as 2/1/1, so one card fills first.
    EXPECT_THAT(planned.Fullness(), testing::Contains(testing::Gt(0.99)));
  }
  EXPECT_THAT(
      PlanFor(Model("llama-3.1-8b", "Q8_0"), "--gpu 4x3090 --objective throughput --stages 4")
          .Fullness(),
      testing::Each(testing::Gt(0.9)));
}

TEST(Pools, HoldEightContextsUnlessTheSizesAreFixed) {
  const ModelSpec model = Model("qwen2.5-7b", "Q4_K_M");
  const Planned automatic = PlanFor(model, "--gpu a6000");
  const int context = automatic.plan.limits.context;
  EXPECT_EQ(PoolTokens(automatic), 8 * context);
  EXPECT_THAT(automatic.Text(), HasSubstr("for 8 full sequences at once"));
  EXPECT_EQ(PoolTokens(PlanFor(model, "--gpu a6000 --concurrency 1")), context);

  const Planned fixed = PlanFor(model, "--gpu a6000 --context 8192");
  EXPECT_EQ(PoolTokens(fixed), 8192);
  EXPECT_GT(fixed.plan.max_concurrency, 64);
  EXPECT_THAT(fixed.Text(), HasSubstr(fmt::format("--concurrency {}", fixed.plan.max_concurrency)));
}

TEST(Steps, HoldMoreSequencesWhereThoseAreWantedAndHaveRoom) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const auto sequences = [&](const std::string& flags) {
    const Limits limits = PlanFor(model, flags).plan.limits;
    return std::min(limits.sampled_rows, limits.slots);
  };
  EXPECT_EQ(sequences("--gpu h100"), 64);
  EXPECT_EQ(sequences("--gpu h100 --context 2048 --concurrency 64"), 64);
  EXPECT_EQ(sequences("--gpu h100 --context 2048 --concurrency 65"), 128);
  EXPECT_EQ(sequences("--gpu h100 --context 1024 --concurrency 300"), 256);
  EXPECT_EQ(sequences("--gpu h100 --objective throughput"), 256);
  // Pools of about 80,000 and 50,000 tokens.
  EXPECT_EQ(sequences("--gpu 4060ti --objective throughput --context 4096"), 128);
  EXPECT_EQ(sequences("--gpu 3060 --objective throughput --context 4096"), 64);
}

TEST(Pools, DoNotGrowOntoASlowCard) {
  const ModelSpec model = Model("qwen2.5-14b", "Q8_0");
  const Planned planned = PlanFor(model, "--gpu 4090 --gpu p40 --link pcie3x1");
  EXPECT_NEAR(planned.decode() / PlanFor(model, "--gpu 4090").decode(), 1, 0.005);
}

TEST(Pools, OfWindowedLayersHoldSeveralRequestsEvenWhenMemoryIsFull) {
  for (const char* flags : {"--gpu 3090", "--gpu 2x4060ti", "--gpu 2x3060 --gpu 3070"}) {
    const Limits limits = PlanFor(Model("gemma-3-27b", "Q4_K_M"), flags).plan.limits;
    EXPECT_GE(limits.pools[StateKind::kWindowed].entries, WindowPages(1024, 4, limits.step_tokens))
        << flags;
    EXPECT_GE(limits.context, 32768) << flags;
  }
}

TEST(HostRam, GivesKvAtMostHalfByDefault) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  for (const int cpus : {1, 2}) {
    for (const int64_t gib : {16, 64}) {
      const Planned planned = PlanFor(model, "", LiveCpus(cpus, gib * kGiB));
      EXPECT_LE(planned.KvMiB(), gib * 1024 / 2);
      EXPECT_GT(planned.KvMiB(), gib * 1024 * 0.49);
    }
  }
  const Planned described = PlanFor(
      model, "",
      ParseClusterFile("hosts: [cpus: [{free: 16G, bandwidth: 40 GB/s, tflops: 1}]]", "").value());
  EXPECT_LE(described.KvMiB(), 8 * 1024);
  EXPECT_THAT(described.plan.context_reason, HasSubstr("half of the free RAM"));
}

TEST(HostRam, AtTheEdgeLeavesTheReserveAndTheCoordinatorsPart) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  for (const int cpus : {1, 2}) {
    const Cluster cluster = LiveCpus(cpus, 16 * kGiB);
    PlanOptions options{.coordinator_bytes = 2 * kGiB};
    options.context = MakePlan(model, cluster, options)->max_context;
    const Plan plan = MakePlan(model, cluster, options).value();
    EXPECT_LE(plan.host_memory_bytes[0], 13 * kGiB);
    EXPECT_GT(plan.host_memory_bytes[0], 13 * kGiB - 64 * kMiB);
    EXPECT_THAT(TextReport(plan, model, cluster, {}), HasSubstr("coordinator 2.0 GiB"));
  }
}

TEST(HostRam, ThatTheCoordinatorKeepsIsNamedWhereNoCardIsNeeded) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const auto hints = [&](int64_t ram_bytes) {
    return MakePlan(model, LiveCpus(1, ram_bytes), {.context = 2048, .coordinator_bytes = 4 * kGiB})
        ->hints;
  };
  using ::testing::Contains;
  EXPECT_THAT(hints(8 * kGiB), Contains(HasSubstr("4.0 GiB of RAM that the coordinator keeps")));
  EXPECT_THAT(hints(8 * kGiB), testing::Not(Contains(HasSubstr("Add 1 x"))));
  EXPECT_THAT(hints(4 * kGiB), Contains(HasSubstr("Add 1 x")));
}

TEST(Prompts, CrossALinkBetweenGpusWhileBothCompute) {
  const Planned planned = PlanFor(Model("llama-3.1-70b", "Q4_K_M"),
                                  "--gpu 3090 --gpu 5090 --context 4096 --stages 1,1");
  Cluster cluster = planned.cluster;
  cluster.hosts[0].link = *NetworkNamed("1gbe");
  const SpeedModel speed(planned.model, cluster, TensorType::kF16, {{{.tokens = 512}}});
  const std::vector<Share> whole = SplitOf(planned.plan)[0].shares;
  const Split slow_sender = {{{0}, {0, 40}, whole}, {{1}, {40, 80}, whole}};
  EXPECT_EQ(speed.PromptPaceSeconds(slow_sender), speed.StageSeconds(slow_sender)[0]);
  // 512 rows of 8,192 values of 16 bits at 117 MB/s.
  EXPECT_NEAR(speed.HandoverSeconds(0, 1), 0.0717, 0.001);
  cluster.hosts[0].link.bytes_per_second /= 20;
  EXPECT_EQ(speed.PromptPaceSeconds(slow_sender), speed.HandoverSeconds(0, 1));
}

TEST(Reports, GiveTheSpeedAsTheContextFills) {
  const Planned planned = PlanFor(Model("llama-3.1-8b", "Q4_K_M"), "--gpu 3090 --context 65536");
  const std::vector<DecodeSpeed>& speeds = planned.plan.predicted.decode_by_context;
  ASSERT_EQ(speeds.size(), 5);
  EXPECT_EQ(speeds.front().tokens_per_second, planned.decode());
  // Each token then also reads 8 GiB of KV, at 85% of 936 GB/s.
  EXPECT_NEAR(1 / speeds.back().tokens_per_second - 1 / planned.decode(), 0.0108, 0.0002);
  EXPECT_THAT(planned.Text(), HasSubstr("    65,536  ■"));
  EXPECT_THAT(HtmlReport(planned.plan, planned.model, planned.cluster), HasSubstr("<polyline"));
}

TEST(Reports, NameAPipelineThatReadsPromptsTwiceAsFast) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const std::string flags = "--gpu 4x3090 --context 8192 --link ";
  const Plan plan = PlanFor(model, flags + "pcie3x2").plan;
  ASSERT_THAT(plan.faster, HasFlags({"--stages", "1,1,1,1"}));
  const Plan pipeline = PlanFor(model, flags + "pcie3x2 --stages 1,1,1,1").plan;
  const double gain =
      pipeline.predicted.prefill_tokens_per_second / plan.predicted.prefill_tokens_per_second;
  EXPECT_THAT(plan.faster[0].text, HasSubstr(fmt::format("about {:.1f} times", gain)));
  EXPECT_THAT(PlanFor(model, flags + "nvlink").plan.faster, testing::IsEmpty());
}

}  // namespace
}  // namespace plimsoll
