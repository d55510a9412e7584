// Findings from made-up facts, measured links in plans and files, and timing over real sockets.
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "absl/time/clock.h"
#include "doctor/findings.h"
#include "google/protobuf/text_format.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda_module.h"
#include "planner/hardware/cluster_file.h"
#include "tests/support/status_matchers.h"
#include "worker/links/link_speed.h"
#include "worker/links/tcp_link.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

using enum absl::StatusCode;
using testing::ContainsRegex;
using testing::HasSubstr;

template <typename Proto>
Proto Parse(const std::string& text) {
  Proto proto;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &proto)) << text;
  return proto;
}

// A line for each warning or error.
std::string Problems(const v1::Diagnosis& diagnosis) {
  std::string lines;
  for (const v1::Finding& finding : diagnosis.findings()) {
    EXPECT_EQ(finding.cure().empty(), finding.severity() == v1::SEVERITY_OK) << finding.summary();
    if (finding.severity() < v1::SEVERITY_WARNING) continue;
    lines += fmt::format("{} {}: {} => {}\n", v1::Severity_Name(finding.severity()),
                         finding.check(), finding.summary(), finding.cure());
  }
  EXPECT_EQ(diagnosis.healthy(), lines.find("SEVERITY_ERROR") == lines.npos);
  return lines;
}

TEST(HostFindings, EachFaultHasItsFindingAndNothingElseDoes) {
  const std::string cards =
      "devices { report { id: 'cuda:0' } } devices { report { id: 'cuda:1' } }";
  const std::string shared = " shared_memory_bytes: 1073741824 ";
  const auto card = [&](int64_t free_mib, int64_t context_mib, int64_t total_mib) {
    return shared + fmt::format(
                        "devices {{ report {{ id: 'cuda:0' name: 'card' free_bytes: {} "
                        "context_bytes: {} total_bytes: {} }} }}",
                        free_mib * kMiB, context_mib * kMiB, total_mib * kMiB);
  };
  const std::pair<std::string, const char*> cases[] = {
      {"wants_gpus: true", "^$"},
      {"pci_cards: 1", "^$"},
      {"pci_cards: 2 wants_gpus: true build_cuda_major: 13",
       "^SEVERITY_ERROR driver: this host has 2 NVIDIA cards, but no NVIDIA driver.*--gpus all"},
      {"pci_cards: 1 wants_gpus: true", "^SEVERITY_ERROR driver: .*this build has no CUDA support"},
      {"pci_cards: 1 wants_gpus: true visible_devices: ''",
       "^SEVERITY_WARNING driver: .*CUDA_VISIBLE_DEVICES=''"},
      {"driver_error: 'too old; update it'", "^SEVERITY_ERROR driver: too old => update it\n$"},
      {"devices { error: 'it is busy' }", "^SEVERITY_ERROR device: it is busy => check nvidia-smi"},
      {"shared_memory_bytes: 67108864 devices { report { id: 'cuda:0' } }", "^$"},
      {"shared_memory_bytes: 67108864 " + cards,
       "^SEVERITY_WARNING shared-memory: .*64.*--shm-size"},
      {shared + cards + "locked_memory_bytes: 65536", "^$"},
      {shared + cards + "locked_memory_bytes: 65536 has_rdma: true",
       "^SEVERITY_WARNING locked-memory: .*64.*ulimit -l unlimited"},
      {card(11248, 200, 12288), "^SEVERITY_WARNING memory: cuda:0: other programs hold 840"},
      {card(11700, 0, 12288), "^$"},
      {card(80400, 500, 81559), "^$"},
      {"peer_to_peer_failed: true", "^SEVERITY_WARNING peer-to-peer: .*leaves ACS => turn off ACS"},
      {"peer_to_peer_failed: true iommu_translates: true", "an IOMMU is on => boot with iommu=pt"},
      {"links { bytes_per_second: 117e6 latency_seconds: 2e-4 }", "^$"},
      {"links { bytes_per_second: 11.75e6 }", "^SEVERITY_WARNING link: .* 94 Mbit/s.*cable"},
      {"links { bytes_per_second: 11.75e6 was_busy: true }", "^$"},
      {"links { error: 'timed out' }", "^SEVERITY_ERROR link: .*timed out => .*--advertise"},
  };
  for (const auto& [facts, expected] : cases) {
    EXPECT_THAT(Problems(DiagnoseHost(Parse<v1::HostFacts>(facts))), ContainsRegex(expected))
        << facts;
  }
}

TEST(HostFindings, TheDriverIsHeldAgainstTheBuild) {
  EXPECT_TRUE(CheckCudaDriver({}, 0).ok());
  EXPECT_TRUE(CheckCudaDriver({1, 13000}, 12).ok());
  EXPECT_THAT(CheckCudaDriver({1, 13000}, 0),
              FailsWith(kFailedPrecondition, "an NVIDIA card, but this build has no CUDA support"));
  EXPECT_THAT(
      CheckCudaDriver({1, 12040}, 13),
      FailsWith(kFailedPrecondition, "install driver 580 or newer, build again under CUDA 12"));
}

TEST(HostFacts, CardsAndTheirIommuAreFoundOnThePciBus) {
  const std::filesystem::path bus = testing::TempDir() + fmt::format("pci-{}", getpid());
  const auto plug = [&](const char* slot, const char* vendor, const char* kind, const char* iommu) {
    std::filesystem::create_directories(bus / slot / "iommu_group");
    std::ofstream(bus / slot / "vendor") << vendor << "\n";
    std::ofstream(bus / slot / "class") << kind << "\n";
    std::ofstream(bus / slot / "iommu_group/type") << iommu << "\n";
  };
  plug("0000:00:02.0", "0x8086", "0x030000", "DMA");
  plug("0000:01:00.0", "0x10de", "0x030000", "identity");
  plug("0000:01:00.1", "0x10de", "0x040300", "DMA");
  EXPECT_EQ(ScanPciBus(bus).nvidia_cards, 1);
  EXPECT_FALSE(ScanPciBus(bus).iommu_translates);
  plug("0000:02:00.0", "0x10de", "0x030200", "DMA-FQ");
  EXPECT_EQ(ScanPciBus(bus).nvidia_cards, 2);
  EXPECT_TRUE(ScanPciBus(bus).iommu_translates);
  std::filesystem::remove_all(bus);
  EXPECT_EQ(ScanPciBus(bus).nvidia_cards, 0);
}

TEST(ClusterFindings, MismatchesAndRefusalsAreNamed) {
  const ClusterFacts healthy{
      .status = Parse<v1::GetStatusResponse>("version: '2' state: STATE_SERVING"),
      .hosts = {Parse<v1::HostFacts>("name: 'a' build: '2' devices { nccl_version: 22809 }")}};
  const auto with = [&](const auto& change) {
    ClusterFacts cluster = healthy;
    change(cluster);
    return Problems(DiagnoseCluster(cluster));
  };
  const auto with_host = [&](const char* host) {
    return with(
        [&](ClusterFacts& cluster) { cluster.hosts.push_back(Parse<v1::HostFacts>(host)); });
  };
  const auto with_refusal = [&](bool had_credentials, absl::Duration age) {
    return with([&](ClusterFacts& cluster) {
      cluster.refusals = {{"cpu on b", "it is old; update it", had_credentials, age}};
    });
  };
  EXPECT_EQ(with_host("name: 'b' build: '2'"), "");
  EXPECT_THAT(with_host("name: 'b' build: '1'"), HasSubstr("build 2, but b is build 1"));
  EXPECT_THAT(with_host("name: 'b' build: '2' devices { nccl_version: 22707 }"),
              HasSubstr("ERROR version: b has NCCL 2.27.7, a has NCCL 2.28.9"));
  EXPECT_EQ(with_refusal(true, absl::Seconds(3.5)),
            "SEVERITY_ERROR admission: cpu on b was refused 3s ago: it is old => update it\n");
  EXPECT_THAT(with_refusal(true, absl::Hours(1)), HasSubstr("WARNING admission"));
  EXPECT_THAT(with_refusal(false, absl::Seconds(3)), HasSubstr("WARNING admission"));
  EXPECT_THAT(with([](ClusterFacts& cluster) { cluster.silent_hosts = {"c"}; }),
              HasSubstr("ERROR daemon: c is connected but does not answer"));
}

TEST(MeasuredLinks, ReachThePlannerAndSurviveAClusterFile) {
  const auto card = [](const char* host, const char* id, const char* name) {
    return LiveDevice{.host = host,
                      .id = id,
                      .name = name,
                      .kind = DeviceKind::kCuda,
                      .compute_capability = 86,
                      .has_display = true,
                      .free_bytes = 20 * kGiB};
  };
  const Cluster live = ClusterOf(
      {card("a: #1", "cuda:0", "NVIDIA GeForce RTX 3090"),
       card("a: #1", "cuda:1", "Unheard of"),
       {.host = "null", .id = "cpu", .name = "CPU", .threads = 8, .free_bytes = 9 * kGiB}},
      {{"a: #1", "null", false, 1e9, 1e-4},
       {"null", "a: #1", false, 3e8, 5e-5},
       {"a: #1", "gone", false, 1e6, 1},
       {"a: #1", "a: #1", true, 11e9, 16.6e-6}});
  const absl::StatusOr<Cluster> saved = ParseClusterFile(FormatClusterFile(live), "saved");
  ASSERT_TRUE(saved.ok()) << saved.status() << FormatClusterFile(live);
  for (const Cluster& cluster : {live, *saved}) {
    EXPECT_NEAR(cluster.network.bytes_per_second, 3e8, 1);
    EXPECT_NEAR(cluster.network.latency_seconds, 1e-4, 1e-9);
    EXPECT_NEAR(cluster.hosts[0].link.bytes_per_second, 11e9, 1);
    EXPECT_NEAR(cluster.hosts[0].link.latency_seconds, 10e-6, 1e-9);
    EXPECT_THAT(cluster.notes, testing::Not(testing::Contains(HasSubstr("Ethernet"))));
  }
  ASSERT_EQ(saved->devices.size(), 3);
  for (int i = 0; i < 3; ++i) {
    const Device& before = live.devices[i];
    const Device& after = saved->devices[i];
    EXPECT_EQ(saved->hosts[after.host].name, live.hosts[before.host].name);
    EXPECT_EQ(std::tie(after.name, after.id, after.kind, after.free_bytes, after.has_display),
              std::tie(before.name, before.id, before.kind, before.free_bytes, before.has_display));
    EXPECT_NEAR(after.operations_per_second / before.operations_per_second, 1, 1e-3);
    EXPECT_NEAR(after.bandwidth_bytes_per_second / before.bandwidth_bytes_per_second, 1, 1e-3);
  }
}

// Changes what an honest link has received.
class Meddler : public Communicator {
 public:
  using Meddle = std::function<void(const Transfer&)>;

  Meddler(Communicator& link, Meddle meddle) : link_(link), meddle_(std::move(meddle)) {}
  absl::Status AllReduce(float*, int64_t) override { return Internal("unused"); }
  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(link_.Exchange(transfers));
    if (transfers[0].direction == Transfer::kReceive) meddle_(transfers[0]);
    return absl::OkStatus();
  }

 private:
  Communicator& link_;
  const Meddle meddle_;
};

absl::StatusOr<LinkSpeed> TimeLoopback(const Meddler::Meddle& meddle) {
  constexpr uint64_t kKey = 42;
  std::promise<int> port;
  const std::jthread echo([&](const std::stop_token& stop) {
    const auto link = AcceptTcpLink(
        "127.0.0.1", kKey, [&](int bound) { port.set_value(bound); }, stop);
    ASSERT_TRUE(link.ok()) << link.status();
    Meddler meddler(**link, meddle);
    EchoForTiming(**CreateCpuBackend({}), meddler, 0, kMiB).IgnoreError();
  });
  const Address address{"127.0.0.1", port.get_future().get()};
  ASSIGN_OR_RETURN(const auto stranger, DialTcpLink(address, kKey + 1, {}));
  ASSIGN_OR_RETURN(const auto link, DialTcpLink(address, kKey, {}));
  return TimeLink(**CreateCpuBackend({}), *link, 0, kMiB);
}

// A busy machine can only make the figures worse, so only that side is bounded.
TEST(LinkSpeed, IsNoBetterThanTheLinkAllows) {
  const absl::StatusOr<LinkSpeed> speed = TimeLoopback([](const Transfer& transfer) {
    absl::SleepFor(absl::Milliseconds(2) + absl::Seconds(2 * transfer.bytes / 20e6));
  });
  ASSERT_TRUE(speed.ok()) << speed.status();
  EXPECT_GE(speed->latency_seconds, 1e-3);
  EXPECT_GT(speed->bytes_per_second, 0);
  EXPECT_LE(speed->bytes_per_second, 2 * 20e6);
}

TEST(LinkSpeed, OneWrongBitOrTwoSwappedWordsFailTheTest) {
  EXPECT_THAT(TimeLoopback([](const Transfer& transfer) {
                if (transfer.bytes > kKiB)
                  static_cast<char*>(transfer.data)[transfer.bytes - 1] ^= 1;
              }),
              FailsWith(kDataLoss, "65536 bytes arrived damaged"));
  EXPECT_THAT(TimeLoopback([](const Transfer& transfer) {
                auto* words = static_cast<uint64_t*>(transfer.data);
                if (transfer.bytes > kKiB) std::swap(words[3], words[90]);
              }),
              FailsWith(kDataLoss, "arrived damaged"));
}

}  // namespace
}  // namespace plimsoll
