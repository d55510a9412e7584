#include "planner/report/replica_report.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/size.h"
#include "fmt/core.h"
#include "planner/core/wording.h"
#include "planner/cost/host_ram.h"

namespace plimsoll {
namespace {

constexpr size_t kMostReplicaRows = 12;

// "2 devices in tensor parallel (2 x NVIDIA GeForce RTX 3090), with a context of ..."
std::string DescribeReplica(const PlannedReplica& replica) {
  std::map<std::string, int> counts;
  for (const Placement* placement : replica.plan.Placements()) {
    ++counts[replica.cluster.devices[placement->device].name];
  }
  std::vector<std::string> cards;
  cards.reserve(counts.size());
  for (const auto& [name, count] : counts) {
    cards.push_back(count == 1 ? name : fmt::format("{} x {}", count, name));
  }
  const Prediction& predicted = replica.plan.predicted;
  return fmt::format("{} ({}), with a context of {}; {} tokens/s for one stream, {} batched",
                     DescribeSplit(replica.plan), absl::StrJoin(cards, ", "),
                     WithCommas(replica.plan.limits.context),
                     FormatRate(predicted.decode_tokens_per_second),
                     FormatRate(predicted.batch_tokens_per_second));
}

// "tower cuda:0+cuda:1"
std::string PlaceOfReplica(const PlannedReplica& replica, const Cluster& cluster) {
  std::string place;
  int host = -1;
  for (const Placement* placement : replica.plan.Placements()) {
    const Device& device = cluster.devices[replica.devices[placement->device]];
    if (!place.empty()) place += "+";
    if (std::exchange(host, device.host) != device.host && cluster.hosts.size() > 1) {
      place += cluster.hosts[host].name + " ";
    }
    place += device.id;
  }
  return place;
}

// Neighbours that read alike share a row.
std::vector<Fact> ReplicaRows(const ReplicaSet& set, const Cluster& cluster) {
  std::vector<Fact> rows;
  const size_t count = set.replicas.size();
  for (size_t first = 0, end = 0; first < count; first = end) {
    if (rows.size() == kMostReplicaRows) {
      rows.push_back({fmt::format("{}-{}", first + 1, count), "--json lists these"});
      break;
    }
    const std::string text = DescribeReplica(set.replicas[first]);
    std::vector<std::string> places;
    for (; end < count && DescribeReplica(set.replicas[end]) == text; ++end) {
      places.push_back(PlaceOfReplica(set.replicas[end], cluster));
    }
    rows.push_back(
        {end - first == 1 ? std::to_string(end) : fmt::format("{}-{}", first + 1, end),
         fmt::format("{}: {}{}", Shortened(places), end - first == 1 ? "" : "each ", text)});
  }
  return rows;
}

void AddReplicaSections(const ReplicaSet& set, const Cluster& cluster,
                        std::vector<ReportSection>& sections) {
  if (set.replicas.size() == 1) return;
  double batched = 0;
  int64_t used = 0;
  std::vector<int> left_out = DevicesOutside(set, cluster);
  for (const PlannedReplica& replica : set.replicas) {
    batched += replica.plan.predicted.batch_tokens_per_second;
    used += std::ssize(replica.plan.Placements());
    for (const UnusedDevice& unused : replica.plan.unused) {
      left_out.push_back(replica.devices[unused.device]);
    }
  }
  std::vector<Fact> facts = {{"Why", set.reason}};
  std::ranges::move(ReplicaRows(set, cluster), std::back_inserter(facts));
  facts.push_back({"Batched", FormatRate(batched) + " tokens/s (estimate), of all replicas"});
  std::vector<std::string> names;
  std::ranges::sort(left_out);
  for (const int index : left_out) {
    if (!cluster.devices[index].spill_only) names.push_back(DescribeDevice(cluster, index));
  }
  if (!names.empty()) facts.push_back({"Left out", Shortened(names)});
  for (std::string& warning : SharedHostWarnings(set, cluster)) {
    facts.push_back({"Warning", std::move(warning)});
  }
  sections.push_back({fmt::format("Fits as {} on {}", Counted(std::ssize(set.replicas), "replica"),
                                  Counted(used, "device")),
                      std::move(facts)});
  sections.push_back({"Replica 1"});
}

Plan FirstPlan(const ReplicaSet& set) {
  Plan plan = set.replicas.front().plan;
  if (set.replicas.size() == 1 && plan.fits && !set.reason.empty()) {
    plan.notes.push_back(fmt::format("There is one replica: {}.", set.reason));
  }
  return plan;
}

}  // namespace

std::string ReplicasText(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster,
                         ReportStyle style, std::vector<ReportSection> opening) {
  AddReplicaSections(set, cluster, opening);
  return TextReport(FirstPlan(set), model, set.replicas.front().cluster, style, opening);
}

std::string ReplicasHtml(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster,
                         std::vector<ReportSection> opening) {
  AddReplicaSections(set, cluster, opening);
  return HtmlReport(FirstPlan(set), model, set.replicas.front().cluster, opening);
}

std::vector<std::string> SharedHostWarnings(const ReplicaSet& set, const Cluster& cluster) {
  std::vector<std::string> warnings;
  if (set.replicas.size() == 1) return warnings;
  const std::vector<int64_t> workers = HostMemoryBytes(set, cluster);
  for (size_t i = 0; i < workers.size(); ++i) {
    const Host& host = cluster.hosts[i];
    const int64_t needed = workers[i] + CoordinatorBytes(host, set.replicas.front().plan.options);
    if (host.memory_bytes == 0 || needed <= host.memory_bytes) continue;
    warnings.push_back(fmt::format("The replicas on {} need about {} of RAM, and it has {}.",
                                   host.name, FormatSize(needed), FormatSize(host.memory_bytes)));
  }
  return warnings;
}

}  // namespace plimsoll
