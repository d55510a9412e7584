// Set-ups that people have reported failing to run with other engines, and their like.
#include <algorithm>

#include "absl/strings/str_join.h"
#include "tests/planner/planned.h"

namespace plimsoll {
namespace {

using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::Field;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

TEST(Fixtures, HaveThePublishedFilesSizes) {
  EXPECT_NEAR(1.0 * Model("qwen2-72b", "Q5_K_M").weight_bytes / kMiB, 51919.44, 0.01);
  EXPECT_NEAR(1.0 * Model("llama-3.1-70b", "Q4_0").weight_bytes / kMiB, 38110.61, 0.03);
  EXPECT_NEAR(1.0 * Model("llama-3.1-70b", "Q5_K_M").weight_bytes / kMiB, 47628.36, 0.03);
  EXPECT_NEAR(Model("llama-3.1-70b", "Q3_K_S").weight_bytes / 1e9, 30.91, 0.01);
  EXPECT_NEAR(Model("gemma-3-27b", "Q4_K_M").weight_bytes / 1e9, 16.54, 0.01);
  EXPECT_NEAR(Model("qwen3-30b-a3b", "Q4_K_M").weight_bytes / 1e9, 18.55, 0.01);
}

TEST(Qwen72BOnThree3090s, TakesALongContextAndSaysWhy) {
  const Planned planned = PlanFor(Model("qwen2-72b", "Q5_K_M"), "--gpu 3x3090");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_GE(planned.plan.limits.context, 32768);
  EXPECT_GE(planned.plan.max_context, 52000);
  EXPECT_EQ(planned.plan.limits.kv_type, TensorType::kF16);
  EXPECT_THAT(planned.Text(), HasSubstr("a longer one would need a slower split"));
}

TEST(Qwen72BOnThree3090s, AtTheTrainedContextBlamesKvAndAdvises) {
  const Planned planned = PlanFor(Model("qwen2-72b", "Q5_K_M"), "--gpu 3x3090 --context 131072");
  ASSERT_FALSE(planned.plan.fits);
  EXPECT_NEAR(planned.KvMiB(), 40960, 8);
  EXPECT_THAT(planned.plan.problem,
              testing::StartsWith("The KV cache is too large: memory is 23."));
  const std::vector<Advice>& advice = planned.plan.advice;
  EXPECT_THAT(advice, HasFlags({"--context", std::to_string(planned.plan.max_context)}));
  EXPECT_THAT(advice, HasFlags({"--kv-type", "q4_0"}));
  EXPECT_THAT(advice, Contains(Field(&Advice::flags, ElementsAre("--gpu", HasSubstr("x3090")))));
  EXPECT_THAT(planned.plan.hints, ElementsAre(HasSubstr("file of this model would be about")));
}

TEST(Llama70BOnThree4060Tis, IsCutThreeWaysAndBeatsThePipeline) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_0");
  const std::string flags = "--gpu 3x4060ti --context 32768 --kv-type q8_0";
  const Planned planned = PlanFor(model, flags);
  const Planned pipeline = PlanFor(model, flags + " --stages 1,1,1");
  ASSERT_TRUE(planned.plan.fits && pipeline.plan.fits);
  EXPECT_NEAR(planned.KvMiB(), 5440, 2);
  EXPECT_EQ(planned.plan.stages.size(), 1);
  EXPECT_THAT(planned.KvHeads(), testing::UnorderedElementsAre(3, 3, 2));
  EXPECT_GE(planned.decode(), 1.8 * pipeline.decode());
  // Its owner measured 6 to 7 with a pipeline.
  EXPECT_NEAR(pipeline.decode(), 6.5, 0.5);
}

TEST(Llama405BOnThree4060Tis, BlamesTheWeightsAndCountsTheCards) {
  const Planned planned = PlanFor(Model("llama-3.1-405b", "Q4_0"), "--gpu 3x4060ti");
  ASSERT_FALSE(planned.plan.fits);
  EXPECT_EQ(planned.plan.max_context, 0);
  EXPECT_THAT(planned.plan.problem, testing::StartsWith("The weights are"));
  ASSERT_EQ(planned.plan.advice.size(), 2);
  const std::string cards = planned.plan.advice[0].flags[1];
  const std::string one_fewer = fmt::format("--gpu {}x4060ti --context 2048", 2 + std::stoi(cards));
  EXPECT_TRUE(PlanFor(planned.model, "--gpu 3x4060ti --gpu " + cards).plan.fits);
  EXPECT_FALSE(PlanFor(planned.model, one_fewer).plan.fits);
}

TEST(Llama405BOnThree4060Tis, SpillsAndNamesHostMemoryAsTheLimit) {
  const ModelSpec model = Model("llama-3.1-405b", "Q4_0");
  const std::string flags = "--gpu 3x4060ti --host-memory 256GiB";
  const Plan refused = PlanFor(model, flags).plan;
  EXPECT_FALSE(refused.fits);
  EXPECT_THAT(refused.advice, HasFlags({"--spill"}));

  const Planned planned = PlanFor(model, flags + " --spill");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_LT(planned.decode(), 1);
  EXPECT_THAT(planned.plan.predicted.decode_bottleneck,
              testing::StartsWith("host memory bandwidth"));
  EXPECT_THAT(planned.plan.unused, IsEmpty());
  EXPECT_LT(planned.SpareGpuLayers(), 2);
  EXPECT_THAT(Summary(planned.plan, model, planned.cluster),
              HasSubstr("of 126 layers spilled to the CPU, limited by host memory bandwidth"));
}

TEST(Llama33BOnTwoSmallCards, SpillsWithNoLayerCountToGuess) {
  const ModelSpec model = Model("llama-33b", "Q4_0");
  const std::string flags = "--gpu 1070 --gpu 1050ti ";
  EXPECT_FALSE(PlanFor(model, flags + "--host-memory 16GB").plan.fits);
  const Planned planned = PlanFor(model, flags + "--spill --host-memory 14GiB");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_EQ(planned.plan.limits.context, 2048);
  EXPECT_THAT(planned.plan.unused, IsEmpty());
  EXPECT_LT(planned.SpareGpuLayers(), 2);
  EXPECT_THAT(planned.plan.host_memory_bytes, ElementsAre(testing::Le(14 * kGiB)));
  EXPECT_THAT(planned.Text(), HasSubstr("GiB of feed-forward weights in host RAM"));
}

TEST(Spill, WithUnknownRamAdvisesTheLeastThatIsEnough) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const std::string flags = "--gpu 3090 --context 8192 ";
  const std::vector<std::string> advised = PlanFor(model, flags).plan.advice.back().flags;
  ASSERT_THAT(advised, ElementsAre("--spill", "--host-memory", testing::EndsWith("GiB")));
  EXPECT_TRUE(PlanFor(model, flags + absl::StrJoin(advised, " ")).plan.fits);
  const std::string less = fmt::format("--spill --host-memory {}GiB", std::stoi(advised[2]) - 1);
  for (const std::string& tried : {less, std::string("--spill")}) {
    EXPECT_THAT(PlanFor(model, flags + tried).plan.advice, HasFlags({"--host-memory", advised[2]}));
  }
}

TEST(Spill, IsNotUsedForALongerContextUnlessThatIsAskedFor) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const std::string flags = "--gpu 2x3090 --spill --host-memory 64G ";
  const Plan automatic = PlanFor(model, flags).plan;
  EXPECT_FALSE(automatic.spills());
  EXPECT_EQ(automatic.limits.context, PlanFor(model, "--gpu 2x3090").plan.limits.context);
  const Plan asked = PlanFor(model, flags + "--context 64k").plan;
  EXPECT_TRUE(asked.spills());
  EXPECT_THAT(asked.faster, HasFlags({"--context", std::to_string(asked.max_unspilled_context)}));
}

TEST(Gemma27BOnFour2080Tis, KeepsOnlyTheWindowInMostLayers) {
  ModelSpec model = Model("gemma-3-27b", "Q4_K_M");
  const std::string flags = "--gpu 4x2080ti --context 128000";
  const Planned planned = PlanFor(model, flags);
  ASSERT_TRUE(planned.plan.fits);
  // 8 KiB a token and layer. A windowed layer holds a window and a page for each request, and a
  // step.
  const int window_tokens = planned.plan.limits.pools[StateKind::kWindowed].entries * kPageTokens;
  EXPECT_EQ(window_tokens, 8 * (1024 + 16) + 512);
  EXPECT_NEAR(planned.KvMiB(), (10 * 128000 + 52 * window_tokens) * 8 / 1024.0, 17);
  EXPECT_THAT(planned.Text(), HasSubstr("52 of 62 layers keep only the last 1,024 tokens"));
  EXPECT_THAT(planned.Text(), HasSubstr("8,832"));
  const std::string edge = fmt::format(" --context {}", planned.plan.max_context);
  EXPECT_EQ(PlanFor(model, flags + edge).plan.limits.pools[StateKind::kWindowed].entries, 65 + 32);
  for (LayerSpec& layer : model.layers) AttentionOf(layer).window = 0;
  EXPECT_FALSE(PlanFor(model, flags).plan.fits);
}

TEST(Experts, ATokenReadsItsOwnAndABatchNearlyAll) {
  ModelShape dense = ShapeNamed("mixtral-8x7b");
  const auto predict = [](const ModelShape& shape) {
    return PlanFor(SpecOf(shape, "Q4_0"), "--gpu a6000 --context 4096").plan.predicted;
  };
  const Prediction mixture = predict(dense);
  dense.experts = 0;
  dense.ffn_width *= 2;
  EXPECT_NEAR(mixture.decode_tokens_per_second / predict(dense).decode_tokens_per_second, 1, 0.01);
  EXPECT_LT(mixture.batch_tokens_per_second, 0.6 * predict(dense).batch_tokens_per_second);
}

TEST(Experts, AreCutByColumnsWhileThoseLastAndThenDealtWhole) {
  const ModelSpec model = Model("qwen3-30b-a3b", "Q4_K_M");
  EXPECT_THAT(PlanFor(model, "--gpu 4x3060 --stages 3").Columns(), ElementsAre(256, 256, 256));
  const Planned four = PlanFor(model, "--gpu 4x3060 --stages 4");
  EXPECT_THAT(four.Columns(), Each(32));
  EXPECT_THAT(four.Text(), HasSubstr("32 of 128 experts"));
  EXPECT_THAT(PlanFor(model, "--gpu 5x3060 --stages 5").Columns(), ElementsAre(26, 26, 26, 25, 25));
  EXPECT_THAT(MakePlan(model, PlanFor(model, "--gpu 33x3060").cluster, {.stage_widths = {33}}),
              FailsWith(absl::StatusCode::kInvalidArgument, "each device needs a head"));
}

TEST(Blocks, EachRoundAShareToTheirOwnUnits) {
  ModelShape shape = ShapeNamed("llama-3.1-8b");
  ModelSpec model = SpecOf(shape, "Q4_K_M");
  shape.ffn_width = 512;
  model.layers[1] = LayerOf(shape, TensorType::kQ4_K);
  Recount(model);
  const Planned planned = PlanFor(model, "--gpu 4x3060 --stages 4");
  EXPECT_THAT(planned.Columns(), Each(3584));
  EXPECT_THAT(
      planned.PerDevice([](const Placement& rank) { return rank.shard.slices[1][1].size(); }),
      ElementsAre(256, 0, 256, 0));
}

TEST(Quantising, IsAdvisedForA16BitModelWithTheLeastLossThatFits) {
  const ModelSpec model = Model("qwen2.5-14b", "BF16");
  EXPECT_THAT(PlanFor(model, "--gpu 3090").plan.advice, HasFlags({"--quantize", "q8_0"}));
  EXPECT_THAT(PlanFor(model, "--gpu 3060").plan.advice, HasFlags({"--quantize", "q4_0"}));
  EXPECT_THAT(PlanFor(Model("qwen2.5-14b", "Q8_0"), "--gpu 3060").Text(),
              Not(HasSubstr("--quantize")));
}

TEST(Llama65BOnTwo3090s, NeedsNoMoreHostMemoryThanASmallModel) {
  const std::string flags = "--gpu 2x3090 --host-memory 32GB --context 2048";
  const Planned planned = PlanFor(Model("llama-65b", "Q4_0"), flags);
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_NEAR(planned.KvMiB(), 5120, 1);
  EXPECT_THAT(planned.plan.host_memory_bytes, ElementsAre(testing::Lt(2 * kGiB)));
  EXPECT_EQ(planned.plan.host_memory_bytes,
            PlanFor(Model("llama-2-7b", "Q4_0"), flags + " --stages 2").plan.host_memory_bytes);
  EXPECT_THAT(
      planned.Text(),
      HasSubstr("Host RAM  about 1.7 GiB of 32.0 GiB (workers 1.6 GiB, coordinator 128.0 MiB)"));
}

TEST(Llama70BOnA3090AndThreeP40s, FillsTheFastCardAndWarnsOfCuda12) {
  const Planned planned =
      PlanFor(Model("llama-3.1-70b", "Q5_K_M"), "--gpu 3090 --gpu 3xP40 --context 8192");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_NEAR(planned.KvMiB(), 2560, 1);
  const std::vector<int> devices = planned.PerDevice([](const Placement& p) { return p.device; });
  EXPECT_GT(planned.Fullness().at(std::ranges::find(devices, 0) - devices.begin()), 0.95);
  EXPECT_THAT(planned.plan.warnings, ElementsAre(HasSubstr("P40 (sm_61) needs the CUDA 12 build")));
}

TEST(MoshiOnADesktops3060, BudgetsFromWhatIsFree) {
  const Planned planned =
      PlanFor(Model("moshi-7b-decoder", "Q8_0"), "--gpu 3060:free=11448MiB --context 4096");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_EQ(planned.cluster.devices[0].free_bytes, 11448 * kMiB);
  EXPECT_NEAR(planned.KvMiB(), 2048, 1);
  EXPECT_LT(planned.plan.max_context,
            PlanFor(planned.model, "--gpu 3060 --context 4096").plan.max_context);
}

TEST(Qwen14BOnA3090, StaysQuantised) {
  const Planned planned = PlanFor(Model("qwen2.5-14b", "Q8_0"), "--gpu 3090");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_EQ(planned.plan.limits.context, 32768);
  EXPECT_NEAR(1.0 * planned.plan.stages[0].ranks[0].weight_bytes / planned.model.weight_bytes, 1,
              0.02);
}

TEST(AwkwardShapes, TenKvHeadsAreSplitOverFourCards) {
  const Planned planned = PlanFor(Model("phi-3-medium", "F16"), "--gpu 4x3090 --stages 4");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_THAT(planned.KvHeads(), ElementsAre(3, 3, 2, 2));
}

TEST(AwkwardShapes, AFeedForwardOf29568IsCutOnBlocks) {
  const ModelSpec model = Model("qwen2-72b", "Q4_K_M");
  EXPECT_THAT(PlanFor(model, "--gpu 2xa100 --stages 2").Columns(), ElementsAre(14784, 14784));
  EXPECT_THAT(PlanFor(model, "--gpu 8x3090 --stages 8").Columns(),
              ElementsAre(3712, 3712, 3712, 3712, 3680, 3680, 3680, 3680));
}

TEST(AwkwardShapes, KvHeadsAreReplicatedWhenThereAreTooFew) {
  const Planned planned = PlanFor(Model("qwen2.5-7b", "Q4_K_M"), "--gpu 7x3060 --stages 7");
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_THAT(planned.KvHeads(), Each(1));
}

TEST(AwkwardShapes, AHeadBoundaryInsideABlockKeepsTheBlockOnBothRanks) {
  const Planned planned = PlanFor(Model("qwen2.5-7b", "Q4_K_M"), "--gpu 4x3060 --stages 4");
  const std::vector<Range> columns = planned.PerDevice([&](const Placement& placement) {
    return planned.model.Find<AttentionSpec>()->OutputColumnsOf(placement.shard.SliceOf(0, 0));
  });
  EXPECT_THAT(columns,
              ElementsAre(Range{0, 1024}, Range{768, 1792}, Range{1792, 2816}, Range{2560, 3584}));
}

TEST(ALargeAndASmallCard, AreEachChargedScratchAndTheHeadBeforeLayers) {
  const ModelShape shape = ShapeNamed("llama-3.1-70b");
  for (const char* stages : {"auto", "1,1", "2"}) {
    const Planned planned =
        PlanFor(SpecOf(shape, "Q3_K_S"), std::string("--gpu 3090 --gpu 3070 --stages ") + stages);
    ASSERT_TRUE(planned.plan.fits) << stages;
    EXPECT_THAT(planned.Fullness(),
                testing::AllOf(testing::SizeIs(2), Each(testing::Le(1)), Each(testing::Gt(0.9))));
    const Placement& sampler = planned.plan.stages.back().ranks[0];
    EXPECT_GT(sampler.scratch_bytes, int64_t{4} * planned.plan.limits.sampled_rows * shape.vocab);
  }
}

TEST(LayersOfUnequalSize, AreBalancedByBytes) {
  const ModelShape shape = ShapeNamed("llama-3.1-8b");
  ModelSpec model = SpecOf(shape, "Q4_0");
  std::fill_n(model.layers.begin(), 12, LayerOf(shape, TensorType::kF16));
  Recount(model);
  const Planned planned = PlanFor(model, "--gpu 2x3090 --context 2048 --stages 1,1");
  const std::vector<int64_t> bytes =
      planned.PerDevice([](const Placement& placement) { return placement.total_bytes(); });
  EXPECT_LT(planned.plan.stages[0].ranks[0].shard.layers.size(), 12);
  EXPECT_LT(std::abs(bytes[0] - bytes[1]), 430 * kMiB);  // One large layer.
}

TEST(Choices, ASlowCardIsLeftOutWithAReason) {
  const Planned planned =
      PlanFor(Model("llama-3.1-8b", "Q4_K_M"), "--gpu 1070 --gpu 4090 --context 8192");
  EXPECT_THAT(planned.plan.unused, ElementsAre(Field(&UnusedDevice::device, 0)));
  EXPECT_THAT(planned.Text(),
              HasSubstr("Left out  cuda:0 NVIDIA GeForce GTX 1070: the model fits"));
}

TEST(Choices, TensorParallelismLosesOverASlowLinkAndWinsOverAFastOne) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const std::string flags = "--gpu 2x3090 --context 4096 --link ";
  EXPECT_EQ(PlanFor(model, flags + "pcie2x1").plan.stages.size(), 2);
  EXPECT_EQ(PlanFor(model, flags + "pcie4x16").plan.stages.size(), 1);
}

TEST(Choices, ThroughputPrefersAPipelineOverPcie) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const std::string flags = "--gpu 4x4090 --link pcie4x8 --context 4096 --objective ";
  const Plan latency = PlanFor(model, flags + "latency").plan;
  const Plan throughput = PlanFor(model, flags + "throughput").plan;
  EXPECT_GT(throughput.stages.size(), latency.stages.size());
  EXPECT_GT(throughput.predicted.batch_tokens_per_second,
            latency.predicted.batch_tokens_per_second);
}

TEST(Choices, NoStageOfTheHomeLabSpansItsEthernet) {
  const Planned planned = PlanFor(Model("llama-3.1-70b", "Q8_0"),
                                  "--cluster " EXAMPLE_CLUSTERS "/home-lab.yaml --context 8192");
  ASSERT_TRUE(planned.plan.fits);
  for (const Stage& stage : planned.plan.stages) {
    for (const Placement& rank : stage.ranks) {
      EXPECT_EQ(planned.cluster.devices[rank.device].host,
                planned.cluster.devices[stage.ranks[0].device].host);
    }
  }
}

TEST(Choices, NvLinkBetweenCardsThatHaveNoneIsWarnedOf) {
  const ModelSpec model = Model("llama-3.1-8b", "F16");
  EXPECT_THAT(PlanFor(model, "--gpu 2x4090 --link nvlink").plan.warnings,
              ElementsAre(HasSubstr("RTX 4090 has no NVLink")));
  EXPECT_THAT(PlanFor(model, "--gpu 2x3090 --link nvlink-bridge").plan.warnings, IsEmpty());
}

TEST(Choices, CardsThatCannotBeAddedByAFlagAreCountedInWords) {
  const Plan plan = MakePlan(Model("llama-3.1-8b", "F16"), Cpus(1, kGiB), {}).value();
  EXPECT_THAT(plan.advice, IsEmpty());
  EXPECT_THAT(plan.hints, Contains(HasSubstr("Add 1 x NVIDIA GeForce RTX 3090")));
}

TEST(Choices, StepsAreLongerOnlyOnOneFastStageWithMemoryToSpare) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const auto step_tokens = [&](const std::string& flags) {
    return PlanFor(model, flags).plan.limits.step_tokens;
  };
  EXPECT_EQ(step_tokens("--gpu h100 --context 8192"), 2048);
  EXPECT_EQ(step_tokens("--gpu h100 --context 1500"), 1024);
  EXPECT_EQ(step_tokens("--gpu 2xh100 --context 8192 --stages 1,1"), 512);
  EXPECT_EQ(step_tokens("--gpu 3060 --context 8192"), 512);
  const int edge = PlanFor(model, "--gpu h100").plan.max_context;
  EXPECT_EQ(step_tokens("--gpu h100 --context " + std::to_string(edge - 2000)), 1024);
  EXPECT_EQ(step_tokens("--gpu h100 --context " + std::to_string(edge - 1000)), 512);
}

TEST(CpuWorkers, HaveNoRuntimeOrReserveAndTakeHostMemory) {
  const Planned planned =
      PlanFor(Model("smollm2-135m", "BF16"), "--stages 2,1", Cpus(3, 256 * kMiB));
  ASSERT_TRUE(planned.plan.fits);
  EXPECT_EQ(planned.plan.limits.step_tokens, 128);
  EXPECT_THAT(planned.plan.Placements(), Each(testing::AllOf(Field(&Placement::runtime_bytes, 0),
                                                             Field(&Placement::reserve_bytes, 0))));
  EXPECT_GT(planned.plan.host_memory_bytes[0], planned.model.weight_bytes);
}

TEST(CpuWorkers, ATinyModelTakesSmallStepsOnlyWhenMemoryIsShort) {
  const ModelSpec model = SpecOf({"tiny", 2, 64, 128, 4, 2, 16, 2000, 1024}, "F16");
  const Plan tight = PlanFor(model, "", Cpus(1, 3 * kMiB / 2)).plan;
  ASSERT_TRUE(tight.fits);
  EXPECT_LT(tight.limits.slots, 64);
  EXPECT_EQ(PlanFor(model, "", Cpus(1, kGiB)).plan.limits.slots, 64);
}

TEST(Reports, UseColourOnlyWhenAskedAndKeepNamesAsText) {
  ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  model.name = "<script>\x1b[2J\n";
  Planned planned = PlanFor(model, "--gpu 2x3060");
  planned.cluster.devices[0].name = "\"><script>\x1b[2J";
  const auto& [spec, cluster, plan] = planned;
  EXPECT_THAT(planned.Text(), Not(HasSubstr("\x1b")));
  EXPECT_THAT(TextReport(plan, spec, cluster, {.colour = true}), HasSubstr("\x1b[1;32mFits"));
  EXPECT_EQ(std::ranges::count(Summary(plan, spec, cluster), '\n'), 1);
  const std::string html = HtmlReport(plan, spec, cluster);
  EXPECT_THAT(html, testing::AllOf(HasSubstr("&lt;script&gt;"), HasSubstr("<svg")));
  EXPECT_THAT(html,
              Not(testing::AnyOf(HasSubstr("<script"), HasSubstr("http"), HasSubstr("nan%"))));
}

}  // namespace
}  // namespace plimsoll
