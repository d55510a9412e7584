#include "cli/commands/helm_values.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/arithmetic.h"
#include "base/log.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/files.h"
#include "planner/core/constants.h"
#include "planner/report/replica_report.h"
#include "yaml-cpp/emitter.h"

namespace plimsoll {
namespace {

// Beyond the plan's figure: the daemon, and /dev/shm, which counts as the pod's memory.
constexpr int64_t kPodMarginBytes = 512 * kMiB;
constexpr int64_t kSharedMemoryBytes = kGiB;

struct Pool {
  std::multiset<std::string> cards;
  int cpus = 0;
  int nodes = 1;
  int64_t memory_bytes = 0;
  int64_t kv_bytes = 0;  // In RAM, for an automatic context.
};

// A host brings all of its cards or none, and only the CPU devices that hold a shard.
std::vector<Pool> PoolsOf(const ReplicaSet& set, const Cluster& cluster) {
  std::vector<Pool> hosts(cluster.hosts.size());
  const std::vector<int64_t> memory_bytes = HostMemoryBytes(set, cluster);
  for (const PlannedReplica& replica : set.replicas) {
    for (const Placement* placement : replica.plan.Placements()) {
      const Device& used = cluster.devices[replica.devices[placement->device]];
      Pool& host = hosts[used.host];
      host.memory_bytes = memory_bytes[used.host];
      host.cpus += used.kind == DeviceKind::kCpu;
      if (used.kind == DeviceKind::kCpu && !replica.plan.options.context)
        host.kv_bytes += placement->kv_bytes;
      if (used.kind == DeviceKind::kCpu || !host.cards.empty()) continue;
      for (const Device& device : cluster.devices) {
        if (device.host == used.host && device.kind == used.kind) host.cards.insert(device.name);
      }
    }
  }
  std::vector<Pool> pools;
  for (const Pool& host : hosts) {
    if (host.cards.empty() && host.cpus == 0) continue;
    const auto alike = std::ranges::find_if(pools, [&](const Pool& pool) {
      return pool.cards == host.cards && pool.cpus == host.cpus;
    });
    if (alike == pools.end()) {
      pools.push_back(host);
    } else {
      ++alike->nodes;
      alike->memory_bytes = std::max(alike->memory_bytes, host.memory_bytes);
      alike->kv_bytes = std::max(alike->kv_bytes, host.kv_bytes);
    }
  }
  return pools;
}

std::string YamlQuoted(const std::string& text) {
  YAML::Emitter emitter;
  emitter << YAML::DoubleQuoted << text;
  return emitter.c_str();
}

// As NVIDIA's feature discovery writes a card's name in a node's label.
std::string ProductLabel(std::string name) {
  std::erase_if(name, [](char c) {
    return !absl::ascii_isalnum(c) && std::string_view(" -_.").find(c) == std::string_view::npos;
  });
  return absl::StrReplaceAll(name, {{" ", "-"}});
}

// "{context: "32k"}", of those among `names` that were given.
std::string FlagMap(const Flags& flags, const std::vector<std::string>& names) {
  std::string entries;
  for (const std::string& name : names) {
    if (const std::optional<std::string> text = flags.Text(name)) {
      entries += fmt::format("{}{}: {}", entries.empty() ? "" : ", ", name, YamlQuoted(*text));
    }
  }
  return "{" + entries + "}";
}

std::string ModelValues(const Model& model) {
  if (model.source.starts_with("hf:")) {
    return fmt::format("model:\n  source: {}\n", YamlQuoted(model.source));
  }
  const std::filesystem::path name = std::filesystem::path(model.source).filename();
  return fmt::format(
      "model:\n  source: {}\n  # Name the claim that holds it.\n"
      "  volume: {{persistentVolumeClaim: {{claimName: models, readOnly: true}}}}\n",
      YamlQuoted("/mnt/models" / name));
}

std::string PoolValues(const Pool& pool, int index, const Flags& flags) {
  const bool has_cards = !pool.cards.empty();
  std::string text =
      fmt::format("  - name: {}{}\n    nodes: {}\n    gpus: {}\n    cpus: {}\n",
                  has_cards ? "gpu" : "cpu", index, pool.nodes, pool.cards.size(), pool.cpus);
  if (has_cards) {
    text += "    nodeSelector:\n";
    if (*pool.cards.begin() == *pool.cards.rbegin()) {
      // The count keeps a small pod off the node that a larger one needs.
      text += fmt::format("      nvidia.com/gpu.product: {}\n      nvidia.com/gpu.count: \"{}\"\n",
                          YamlQuoted(ProductLabel(*pool.cards.begin())), pool.cards.size());
    } else {
      text += fmt::format(
          "      # No label of NVIDIA's describes mixed cards, so give such nodes this one.\n"
          "      plimsoll/pool: gpu{}\n",
          index);
    }
  }
  // A CPU beside cards finds their workers' RAM taken already, and the plan charges it for that
  // too.
  const int64_t twice = pool.cpus > 0 ? std::ssize(pool.cards) * kGpuWorkerHostBytes : 0;
  int64_t bytes = pool.memory_bytes + twice;
  // It also leaves a reserve, and by default gives KV at most half of what it finds.
  if (pool.cpus > 0) bytes = std::max(bytes + bytes / (kHostRamPerReserve - 1), 2 * pool.kv_bytes);
  bytes += kPodMarginBytes + (has_cards ? kSharedMemoryBytes : 0);
  const std::string memory = fmt::format("{{memory: {}Mi}}", CeilDiv(bytes, kMiB));
  // A CPU worker takes the pod's limit for its size, and without one would take the node's.
  text += fmt::format("    resources: {{{}: {}}}\n", pool.cpus > 0 ? "limits" : "requests", memory);
  std::vector<std::string> names = {"memory-limit", "threads"};
  if (pool.cpus > 0) names.emplace_back("spill");  // Elsewhere it would add a CPU without a limit.
  return text + fmt::format("    flags: {}\n", FlagMap(flags, names));
}

}  // namespace

absl::Status PrintHelmValues(const ReplicaSet& set, const Model& model, const Cluster& cluster,
                             const Flags& flags) {
  const Plan& plan = set.replicas.front().plan;
  if (!plan.fits) {
    fmt::print(stderr, "{}", ReplicasText(set, model.spec, cluster, {}));
    return DoesNotFit();
  }
  std::string text;
  if (set.replicas.size() > 1)
    text = fmt::format("# {} replicas. The first:\n", set.replicas.size());
  const std::string summary = Summary(plan, model.spec, set.replicas.front().cluster);
  for (const absl::string_view line : absl::StrSplit(summary, '\n')) {
    text += fmt::format("# {}\n", Printable({line.data(), line.size()}));
  }
  text += ModelValues(model);
  // After a loss, any one worker may come to hold all of the model.
  int64_t file_bytes = 0;
  for (const auto& file : model.files) file_bytes += file->size();
  const int64_t cache_bytes = file_bytes + file_bytes / 8 + kGiB;
  text += fmt::format("cache:\n  size: {}Gi\n", CeilDiv(cache_bytes, kGiB));

  std::vector<std::string> plan_flags;
  for (const FlagSpec& flag : PlanFlags()) {
    if (flag.name != "host-memory") plan_flags.push_back(flag.name);  // The pods' limits say it.
  }
  plan_flags.emplace_back("request-memory");
  text += fmt::format("coordinator:\n  flags: {}\n", FlagMap(flags, plan_flags));
  if (flags.Has("request-memory")) {  // The chart's own figure is for the default.
    text += fmt::format("  resources: {{requests: {{memory: {}Mi}}}}\n",
                        CeilDiv(plan.options.coordinator_bytes, kMiB));
  }
  text += "pools:\n";
  int index = 0;
  for (const Pool& pool : PoolsOf(set, cluster)) text += PoolValues(pool, ++index, flags);
  return Print(text);
}

}  // namespace plimsoll
