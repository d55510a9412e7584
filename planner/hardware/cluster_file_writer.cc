#include "fmt/core.h"
#include "planner/hardware/cluster_file.h"
#include "planner/hardware/link_types.h"
#include "yaml-cpp/yaml.h"

namespace plimsoll {
namespace {

std::string Mebibytes(int64_t bytes) { return fmt::format("{}MiB", bytes / kMiB); }

YAML::Node LinkNode(const Link& link, const std::string& bandwidth) {
  if (LinkNamed(link.name).ok() || NetworkNamed(link.name).ok()) return YAML::Node(link.name);
  YAML::Node node;
  node["bandwidth"] = bandwidth;
  node["latency"] = fmt::format("{:.4g} ms", link.latency_seconds * 1e3);
  return node;
}

// The reader takes no number under a millionth.
YAML::Node RatesNode(const MeasuredRates& rates) {
  const auto number = [](double value) { return fmt::format("{:.4g}", std::max(value, 1e-6)); };
  const auto rate_node = [&](const Rate& rate) {
    YAML::Node node;
    node.SetStyle(YAML::EmitterStyle::Flow);
    node["bandwidth"] = number(rate.bytes_per_second / 1e9) + " GB/s";
    node["tflops"] = number(rate.operations_per_second / 1e12);
    return node;
  };
  YAML::Node node;
  node["layer"] = number(rates.layer_seconds * 1e3) + " ms";
  if (rates.value_seconds > 0) node["million_values"] = number(rates.value_seconds * 1e9) + " ms";
  node["attention"] = rate_node(rates.attention);
  for (const auto& [type, rate] : rates.products) {
    node[std::string(InfoOf(type).name)] = rate_node(rate);
  }
  return node;
}

YAML::Node DeviceNode(const Device& device) {
  YAML::Node node;
  node["name"] = device.name;
  node["free"] = Mebibytes(device.free_bytes);
  node["bandwidth"] = fmt::format("{:.4g} GB/s", device.bandwidth_bytes_per_second / 1e9);
  node["tflops"] = fmt::format("{:.4g}", device.operations_per_second / 1e12);
  if (device.spill_only) node["spill"] = "true";
  if (device.kind == DeviceKind::kCpu) return node;
  node["memory"] = Mebibytes(std::max(device.memory_bytes, device.free_bytes));
  node["compute_capability"] = fmt::format("{:.1f}", device.compute_capability / 10.0);
  if (device.has_display) node["display"] = "true";
  if (device.slot) node["slot"] = device.slot->name;
  if (device.bridge) node["bridge"] = "true";
  return node;
}

YAML::Node HostNode(const Cluster& cluster, int index) {
  const Host& host = cluster.hosts[index];
  YAML::Node node;
  node["name"] = host.name;
  if (host.memory_bytes > 0) node["memory"] = Mebibytes(host.memory_bytes);
  if (!host.link.name.empty() && !host.link_assumed) {
    node["link"] =
        LinkNode(host.link, fmt::format("{:.4g} GB/s", host.link.bytes_per_second / 1e9));
  }
  for (const Device& device : cluster.devices) {
    if (device.host != index) continue;
    YAML::Node entry = DeviceNode(device);
    if (!device.rates.empty()) entry["rates"] = RatesNode(device.rates);
    node[device.kind == DeviceKind::kCpu ? "cpus" : "gpus"].push_back(entry);
  }
  return node;
}

}  // namespace

std::string FormatClusterFile(const Cluster& cluster) {
  const Link& network = cluster.network;
  YAML::Node file;
  file["version"] = "1";
  // One host's network is only a default, unless it was measured.
  if (cluster.hosts.size() > 1 || !NetworkNamed(network.name).ok()) {
    file["network"] =
        LinkNode(network, fmt::format("{:.4g} Gbit/s", network.bytes_per_second * 8 / 1e9));
  }
  for (int host = 0; host < std::ssize(cluster.hosts); ++host) {
    file["hosts"].push_back(HostNode(cluster, host));
  }
  return YAML::Dump(file) + "\n";
}

}  // namespace plimsoll
