#include "planner/search/device_order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "planner/core/constants.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/hardware/spill.h"

namespace plimsoll {
namespace {

using Order = std::vector<int>;

constexpr int kDevicesInEveryOrder = 4;
constexpr size_t kMostOrders = 120;
// Wider stages can be forced. In a larger cluster, a stage that spans hosts takes them whole.
constexpr int kWidestStage = 16;

enum class SortKey { kMemory, kSpeed };

// Only devices of one sort may share a stage. GPUs come first, and spill CPUs last.
auto SortOf(const Device& device) {
  return std::pair(device.kind == DeviceKind::kCpu, device.spill_only);
}

// Faster cards come first, and among equals bridged pairs and then those in wider slots.
std::tuple<double, int, double> SpeedRank(const Cluster& cluster, const Device& device) {
  const Link& link = device.slot ? *device.slot : cluster.hosts[device.host].link;
  return {-device.bandwidth_bytes_per_second, device.bridge.value_or(kMaxDevices),
          -link.bytes_per_second};
}

Order Sorted(const Cluster& cluster, const PlanOptions& options, SortKey key) {
  std::vector<double> host_speeds(cluster.hosts.size());
  for (const Device& device : cluster.devices) {
    host_speeds[device.host] =
        std::max(host_speeds[device.host], device.bandwidth_bytes_per_second);
  }
  Order order = DevicesInPlay(cluster, options);
  std::ranges::stable_sort(order, {}, [&](int index) {
    const Device& device = cluster.devices[index];
    // Measured links may cost far less than assumed ones, so such devices never trade places.
    return std::tuple(SortOf(device), -host_speeds[device.host], device.host,
                      key == SortKey::kSpeed ? SpeedRank(cluster, device) : std::tuple(0.0, 0, 0.0),
                      !device.link_bytes.has_value(),
                      ReserveBytes(device, options) + ContextBytes(device) - device.free_bytes);
  });
  return order;
}

// Alike devices keep their order. Absent when there are more than kMostOrders.
std::optional<std::vector<Order>> EveryOrder(const Cluster& cluster, const Order& devices) {
  const std::vector<int> classes = DeviceClasses(cluster);
  std::vector<int> pattern;
  for (const int device : devices) pattern.push_back(classes[device]);
  std::ranges::sort(pattern);
  std::vector<Order> orders;
  do {
    if (orders.size() == kMostOrders) return std::nullopt;
    std::vector<int> next_of_class(classes.size());
    Order& order = orders.emplace_back();
    for (const int wanted : pattern) {
      int& next = next_of_class[wanted];
      while (classes[next] != wanted) ++next;
      order.push_back(next++);
    }
  } while (std::next_permutation(pattern.begin(), pattern.end()));
  return orders;
}

std::vector<Order> SortedOrders(const Cluster& cluster, const PlanOptions& options) {
  std::vector<Order> orders = {Sorted(cluster, options, SortKey::kSpeed),
                               Sorted(cluster, options, SortKey::kMemory)};
  // Forced widths may want the large devices last.
  if (!options.stage_widths.empty()) {
    for (const int i : {0, 1}) orders.push_back(Order(orders[i].rbegin(), orders[i].rend()));
  }
  // A first stage spares the GPUs the embedding, which is hardly read, and leaves them the head.
  if (options.spill) {
    Order& order = orders.emplace_back(orders.front());
    std::stable_partition(order.begin(), order.end(),
                          [&](int i) { return cluster.devices[i].spill_only; });
  }
  orders.erase(std::unique(orders.begin(), orders.end()), orders.end());
  return orders;
}

std::vector<DeviceOrder> OrdersOf(const std::vector<Order>& orders, const Cluster& cluster,
                                  const PlanOptions& options, int max_width) {
  std::vector<DeviceOrder> device_orders;
  for (const Order& order : orders) {
    device_orders.emplace_back(cluster, order, options.stage_widths, max_width);
  }
  return device_orders;
}

}  // namespace

DeviceOrder::DeviceOrder(const Cluster& cluster, std::vector<int> devices,
                         std::vector<int> forced_widths, int max_width)
    : cluster_(&cluster),
      devices_(std::move(devices)),
      forced_widths_(std::move(forced_widths)),
      forced_devices_before_(forced_widths_.size() + 1),
      max_width_(forced() ? max_width : std::min(max_width, kWidestStage)) {
  std::partial_sum(forced_widths_.begin(), forced_widths_.end(),
                   forced_devices_before_.begin() + 1);
}

bool DeviceOrder::StartsHost(int position) const {
  return position == 0 || position == size() || At(position).host != At(position - 1).host ||
         SortOf(At(position)) != SortOf(At(position - 1));
}

std::vector<int> DeviceOrder::Widths(OrderPosition point) const {
  const int first = point.position;
  const int skipped = first - forced_devices_before_[point.stage];
  if (skipped < 0 || skipped + forced_devices_before_.back() > size()) return {};
  std::vector<int> widths;
  for (int width = 1; width <= std::min(max_width_, size() - first); ++width) {
    const Device& last = At(first + width - 1);
    if (SortOf(last) != SortOf(At(first))) break;
    const bool allowed = forced() ? width == forced_widths_[point.stage]
                                  : size() <= kWidestStage || last.host == At(first).host ||
                                        (StartsHost(first) && StartsHost(first + width));
    if (allowed) widths.push_back(width);
  }
  return widths;
}

int DeviceOrder::LatestEnd(OrderPosition point, int latest_cut) const {
  if (!forced()) return latest_cut;
  return MayFinish(point) ? 0 : latest_cut - (stages() - 2 - point.stage);
}

std::vector<int> DeviceClasses(const Cluster& cluster) {
  const auto traits = [](const Device& device) {
    return std::tuple(device.host, SortOf(device), device.compute_capability, device.has_display,
                      device.free_bytes, ContextBytes(device), device.link_bytes.value_or(-1),
                      device.bandwidth_bytes_per_second, device.operations_per_second,
                      CpuNamed(device.name).instruction_set,
                      device.slot ? device.slot->bytes_per_second : 0.0, device.bridge.value_or(-1),
                      device.lacks_peer_access, device.rates);
  };
  std::map<decltype(traits(Device())), int> numbers;
  std::vector<int> classes;
  for (const Device& device : cluster.devices) {
    classes.push_back(numbers.emplace(traits(device), numbers.size()).first->second);
  }
  return classes;
}

std::vector<DeviceOrder> OrdersForFit(const Cluster& cluster, const PlanOptions& options,
                                      int max_width) {
  const Order devices = DevicesInPlay(cluster, options);
  const bool few = devices.size() <= kDevicesInEveryOrder;
  return OrdersOf(few ? *EveryOrder(cluster, devices) : SortedOrders(cluster, options), cluster,
                  options, max_width);
}

std::vector<DeviceOrder> OrdersForSpeed(const Cluster& cluster, const PlanOptions& options,
                                        int max_width) {
  std::optional<std::vector<Order>> orders;
  const Order devices = DevicesInPlay(cluster, options);
  if (devices.size() <= kWidestStage / 2) orders = EveryOrder(cluster, devices);
  return OrdersOf(orders ? *orders : SortedOrders(cluster, options), cluster, options, max_width);
}

}  // namespace plimsoll
