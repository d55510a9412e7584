// Speeds from measured rates, and from the links that cards really have.
#include "planner/hardware/cluster_file.h"
#include "planner/hardware/link_types.h"
#include "tests/planner/planned.h"

namespace plimsoll {
namespace {

LiveDevice TimedCpu(double bytes_per_second) {
  return {
      .host = "here",
      .id = "cpu",
      .name = "CPU (AVX2)",
      .threads = 2,
      .free_bytes = 30 * kGiB,
      .rates = {{{TensorType::kQ4_K, {1e9, 1e9}}, {TensorType::kQ8_0, {bytes_per_second, 2e11}}},
                {1e12, 1e14}}};
}

TEST(MeasuredRates, AloneDecideTheSpeedOfTheirType) {
  const ModelSpec model = Model("llama-2-7b", "Q8_0");
  const Prediction predicted = PlanFor(model, "", ClusterOf({TimedCpu(1e10)})).plan.predicted;
  const double in_layers = model.parameters - 2.0 * model.vocab * model.hidden;
  const double read_bytes = (in_layers + 1.0 * model.vocab * model.hidden) * 34 / 32;
  EXPECT_NEAR(predicted.decode_tokens_per_second * read_bytes / 1e10, 1, 0.01);
  EXPECT_NEAR(predicted.prefill_tokens_per_second * 2 * in_layers / 2e11, 1, 0.02);
}

TEST(MeasuredRates, OfOneCardServeItsTwinAndLeaveOtherTypesToTheCatalogue) {
  LiveDevice card{.host = "here",
                  .name = "NVIDIA GeForce RTX 3090",
                  .kind = DeviceKind::kCuda,
                  .compute_capability = 86,
                  .free_bytes = 23 * kGiB};
  const LiveDevice untimed = card;
  card.rates = {{{TensorType::kQ8_0, {4e11, 1e14}}}, {8e11, 5e13}, 42e-6};
  EXPECT_EQ(ClusterOf({card, untimed}).devices[1].rates, card.rates);
  const auto over_table = [&](const char* type) {
    const ModelSpec model = Model("llama-2-7b", type);
    return PlanFor(model, "", ClusterOf({card})).decode() /
           PlanFor(model, "", ClusterOf({untimed})).decode();
  };
  EXPECT_NEAR(over_table("Q8_0"), 0.54, 0.03);
  EXPECT_NEAR(over_table("F16"), 1, 0.01);
}

TEST(MeasuredRates, DoNotTellAHostsWorkersApartAndShareItsMemoryBus) {
  const Cluster cluster = ClusterOf({TimedCpu(1e10), TimedCpu(1.2e10)});
  EXPECT_EQ(cluster.devices[0].rates, cluster.devices[1].rates);
  EXPECT_LT(cluster.devices[0].rates.products.at(TensorType::kQ8_0).bytes_per_second, 1e10);
}

TEST(MeasuredRates, OfWorkersOnTheirOwnNumaNodesAreNotShared) {
  std::vector<LiveDevice> sockets(2, TimedCpu(2e11));
  sockets[0].numa_nodes = {0, 1};
  sockets[1].numa_nodes = {2, 3};
  const Cluster cluster = ClusterOf(sockets);
  for (const Device& device : cluster.devices) {
    EXPECT_EQ(device.rates.products.at(TensorType::kQ8_0).bytes_per_second, 2e11);
  }
}

TEST(MeasuredRates, ChargeAPromptForTheValuesAroundItsProducts) {
  const ModelSpec model = Model("llama-2-7b", "Q8_0");
  LiveDevice cpu = TimedCpu(1e10);
  const auto token_seconds = [&] {
    return 1 / PlanFor(model, "", ClusterOf({cpu})).plan.predicted.prefill_tokens_per_second;
  };
  const double without = token_seconds();
  cpu.rates.value_seconds = 1e-8;
  // In each of 32 layers, four square matrices and three of the feed-forward.
  const double values = 32 * (4 * 2 * 4096 + 3 * (4096 + 11008));
  EXPECT_NEAR((token_seconds() - without) / 1e-8 / values, 1, 0.01);
}

TEST(MeasuredRates, SurviveAClusterFile) {
  LiveDevice cpu = TimedCpu(1e10);
  cpu.rates.value_seconds = 0.25e-9;
  const Cluster live = ClusterOf({cpu});
  const std::string text = FormatClusterFile(live);
  ASSERT_OK_AND_ASSIGN(const Cluster saved, ParseClusterFile(text, "saved"));
  EXPECT_EQ(saved.devices[0].rates.products, live.devices[0].rates.products);
  EXPECT_EQ(saved.devices[0].rates.attention, live.devices[0].rates.attention);
  EXPECT_DOUBLE_EQ(saved.devices[0].rates.value_seconds, 0.25e-9);
  EXPECT_EQ(saved.notes, live.notes);

  const auto error_with = [&](const std::string& from, const std::string& to) {
    return Message(
        ParseClusterFile(std::string(text).replace(text.find(from), from.size(), to), "f")
            .status());
  };
  EXPECT_THAT(error_with("Q8_0", "Q8_9"), testing::HasSubstr("did you mean 'Q8_0'"));
  EXPECT_THAT(error_with("10 GB/s", "0 GB/s"), testing::HasSubstr("not a positive number"));
  EXPECT_THAT(error_with("layer", "#"), testing::HasSubstr("'layer' is missing"));
}

TEST(Pcie, GeForceCardsGoThroughHostMemory) {
  const auto link = [](const std::string& flags) {
    return LinkBetween(PlanFor(Model("llama-2-7b", "Q4_0"), flags).cluster, 0, 1);
  };
  EXPECT_NEAR(link("--gpu 2xa6000 --link pcie4x16").bytes_per_second, 22e9, 1e9);
  for (const char* cards : {"--gpu 2x4090", "--gpu a6000 --gpu 3090 --link pcie4x16"}) {
    EXPECT_NEAR(link(cards).bytes_per_second, 9e9, 1e9);
    EXPECT_EQ(link(cards).name, "pcie4x16");
  }
  EXPECT_NEAR(link("--gpu 2x4090 --link pcie3x1").bytes_per_second, 0.67e9, 0.03e9);
  EXPECT_EQ(link("--gpu 2x3090 --link nvlink-bridge").bytes_per_second, 39e9);
}

}  // namespace
}  // namespace plimsoll
