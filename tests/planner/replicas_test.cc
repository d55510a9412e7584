#include "planner/replicas.h"

#include <random>
#include <set>

#include "planner/hardware/cluster_file.h"
#include "planner/hardware/cluster_flags.h"
#include "planner/report/replica_report.h"
#include "tests/planner/planned.h"

namespace plimsoll {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

absl::StatusOr<ReplicaSet> ReplicasFor(ModelSpec model, const std::string& flags,
                                       Cluster cluster = {}) {
  PlanOptions options;
  EXPECT_OK(ApplyFlags(absl::StrSplit(flags, ' ', absl::SkipEmpty()), model, cluster, options));
  return PlanReplicas(model, cluster, options);
}

std::vector<int> WidthsOf(const ReplicaSet& set) {
  std::vector<int> widths;
  for (const PlannedReplica& replica : set.replicas) {
    widths.push_back(static_cast<int>(replica.plan.Placements().size()));
  }
  return widths;
}

double BatchedOf(const ReplicaSet& set) {
  double sum = 0;
  for (const auto& replica : set.replicas) sum += replica.plan.predicted.batch_tokens_per_second;
  return sum;
}

TEST(ReplicasTest, OneIsThePlanOfTheWholeCluster) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const Planned alone = PlanFor(model, "--gpu 3090 --gpu 3060");
  const ReplicaSet set = *ReplicasFor(model, "--gpu 3090 --gpu 3060");
  EXPECT_EQ(ReplicasText(set, model, alone.cluster, {}), alone.Text());
}

TEST(ReplicasTest, ThroughputTakesAHostEachInPlaceOfOneLongPipeline) {
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  const Cluster cluster = *ParseClusterFile("hosts: [{name: h, count: 4, gpus: [4x3090]}]", "");
  const ReplicaSet set = *ReplicasFor(model, "--objective throughput --replicas auto", cluster);
  EXPECT_THAT(WidthsOf(set), ElementsAre(4, 4, 4, 4));
  for (const PlannedReplica& replica : set.replicas) EXPECT_EQ(replica.cluster.hosts.size(), 1);
  EXPECT_GE(set.context(), 32768);
  EXPECT_GT(BatchedOf(set), BatchedOf(*ReplicasFor(model, "--objective throughput", cluster)));
  EXPECT_THAT(ReplicasText(set, model, cluster, {}), HasSubstr("Fits as 4 replicas on 16 devices"));
}

TEST(ReplicasTest, AutoKeepsAnAmpleContextUnlessAShorterIsAskedFor) {
  const ModelSpec model = Model("qwen2.5-14b", "Q4_K_M");
  const std::string flags = "--gpu 4x3060 --objective throughput --replicas auto";
  EXPECT_THAT(WidthsOf(*ReplicasFor(model, flags)), ElementsAre(2, 2));
  EXPECT_THAT(WidthsOf(*ReplicasFor(model, "--gpu 4x3060 --replicas 4")), Each(1));
}

TEST(ReplicasTest, AutoCountsOnlyTheStreamsThatWindowsHaveRoomFor) {
  const ModelSpec model = Model("gemma-3-27b", "Q4_K_M");
  ASSERT_GE(ReplicasFor(model, "--gpu 4x3090 --replicas 4")->context(), 32768);
  EXPECT_LT(
      ReplicasFor(model, "--gpu 4x3090 --objective throughput --replicas auto")->replicas.size(),
      4);
}

TEST(ReplicasTest, AutoForLatencyAddsOnlyReplicasThatAreAsQuick) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  EXPECT_THAT(WidthsOf(*ReplicasFor(model, "--gpu 2x3090 --replicas auto")), ElementsAre(2));
  const Cluster cluster =
      *ParseClusterFile("hosts: [{name: a, count: 2, gpus: [4090]}, {name: b, gpus: [p40]}]", "");
  const ReplicaSet set = *ReplicasFor(model, "--replicas auto", cluster);
  EXPECT_THAT(WidthsOf(set), ElementsAre(1, 1));
  EXPECT_THAT(DevicesOutside(set, cluster), ElementsAre(2));
}

TEST(ReplicasTest, UnequalCardsAreMixedAndHostsAreCutOnlyIfTheyMustBe) {
  const ReplicaSet mixed = *ReplicasFor(Model("qwen2.5-14b", "F16"),
                                        "--gpu 2x3090 --gpu 2x3060 --replicas 2 --context 4k");
  EXPECT_THAT(mixed.replicas.at(0).devices, ElementsAre(0, 2));
  const Cluster cluster = *ParseClusterFile("hosts: [{name: h, count: 3, gpus: [4x3090]}]", "");
  const ModelSpec model = Model("llama-3.1-70b", "Q4_K_M");
  EXPECT_THAT(WidthsOf(*ReplicasFor(model, "--replicas 4 --context 32k", cluster)),
              ElementsAre(3, 3, 3, 3));
}

TEST(ReplicasTest, EachAdviceForTooManyFits) {
  const ModelSpec model = Model("llama-3.1-8b", "Q4_K_M");
  const std::string flags = "--gpu 3090 --gpu 3x3060 --replicas 4 --context 64k";
  const ReplicaSet refused = *ReplicasFor(model, flags);
  ASSERT_FALSE(refused.fits());
  const std::vector<Advice>& advice = refused.replicas.front().plan.advice;
  EXPECT_THAT(advice, HasFlags({"--replicas", "2"}));
  EXPECT_EQ(advice.size(), 3);
  for (const Advice& one : advice) {
    EXPECT_TRUE(ReplicasFor(model, flags + " " + DescribeFlags(one))->fits()) << one.text;
  }
  EXPECT_THAT(ReplicasFor(model, "--gpu 3x3090 --replicas 2 --stages 1,1"),
              FailsWith(absl::StatusCode::kInvalidArgument, "needs 4 devices"));
}

TEST(ReplicasTest, CpuReplicasOfOneHostDoNotCountItsRamTwice) {
  const Cluster cluster = ClusterOf(std::vector(4, LiveDevice{.host = "here",
                                                              .host_memory_bytes = 4 * kGiB,
                                                              .id = "cpu",
                                                              .threads = 1,
                                                              .free_bytes = 4 * kGiB,
                                                              .host_free_bytes = 4 * kGiB,
                                                              .is_beside_coordinator = true}));
  const ModelSpec model = Model("smollm2-135m", "Q8_0");
  const ReplicaSet set = *PlanReplicas(model, cluster, {.replicas = 4});
  ASSERT_EQ(set.replicas.size(), 4);
  EXPECT_LT(HostMemoryBytes(set, cluster)[0] + PlanOptions().coordinator_bytes, 4 * kGiB);
  EXPECT_FALSE(PlanReplicas(model, cluster, {.context = 65536, .replicas = 4})->fits());
  EXPECT_TRUE(PlanReplicas(model, cluster, {.context = 65536, .replicas = 1})->fits());
}

TEST(ReplicasTest, AHugeClusterIsSearchedOnItsFastestHosts) {
  const Cluster cluster = *ParseClusterFile(
      "hosts: [{name: slow, count: 40, gpus: [2xt4]}, {name: fast, gpus: [2x5090]}]", "");
  const ReplicaSet set = *ReplicasFor(Model("llama-3.1-8b", "Q4_K_M"), "", cluster);
  const PlannedReplica& replica = set.replicas.front();
  EXPECT_LE(replica.devices.size(), 32);
  for (const Placement* placement : replica.plan.Placements()) {
    EXPECT_GE(replica.devices[placement->device], 80);
  }
}

TEST(ReplicasTest, RandomClustersGiveNoDeviceToTwoAndOverfillNone) {
  const char* cards[] = {"3090", "3060", "t4", "a6000"};
  const ModelSpec model = Model("qwen2.5-7b", "F16");
  std::mt19937 random(1);
  int several = 0;
  for (int round = 0; round < 24; ++round) {
    Cluster cluster = *ParseClusterFile("hosts: [{name: <b>, gpus: [3090]}]", "");
    for (int i = RandomInt(random, 1, 6); i > 0; --i) {
      if (random() % 3 == 0) cluster.hosts.push_back({.name = std::to_string(i)});
      ASSERT_OK(AddGpus(cluster, {cards[random() % std::size(cards)]}));
      cluster.devices.back().free_bytes -= RandomInt(random, 0, 500) * kMiB;
    }
    PlanOptions options{.context = 4096, .objective = static_cast<Objective>(round % 2)};
    options.replicas = RandomInt(random, 2, static_cast<int>(cluster.devices.size()));
    if (round % 3 == 0) options.replicas.reset();
    const ReplicaSet set = *PlanReplicas(model, cluster, options);
    if (!set.fits()) continue;
    several += set.replicas.size() > 1;
    EXPECT_EQ(set.replicas.size(), options.replicas.value_or(set.replicas.size()));
    std::set<int> taken;
    for (const PlannedReplica& replica : set.replicas) {
      for (const int device : replica.devices) EXPECT_TRUE(taken.insert(device).second);
      for (const Placement* placement : replica.plan.Placements()) {
        EXPECT_LE(placement->total_bytes() + placement->reserve_bytes,
                  cluster.devices[replica.devices[placement->device]].free_bytes);
      }
    }
    EXPECT_THAT(ReplicasHtml(set, model, cluster), Not(HasSubstr("<b> cuda")));
  }
  EXPECT_GE(several, 8);
}

}  // namespace
}  // namespace plimsoll
