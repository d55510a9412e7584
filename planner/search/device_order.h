// The searches go through the devices in a fixed order, from left to right. Each stage is a run of
// neighbours in that order, and any device may be skipped. This file says which orders are tried
// and which stages each allows.
#ifndef PLIMSOLL_PLANNER_SEARCH_DEVICE_ORDER_H_
#define PLIMSOLL_PLANNER_SEARCH_DEVICE_ORDER_H_

#include <vector>

#include "planner/core/options.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// How far a search has come through a DeviceOrder.
struct OrderPosition {
  int position = 0;  // Devices that are already used or skipped.
  int stage = 0;     // Stages of --stages that are already placed; always 0 when none are forced.
};

class DeviceOrder {
 public:
  DeviceOrder(const Cluster& cluster, std::vector<int> devices, std::vector<int> forced_widths,
              int max_width);

  int size() const { return static_cast<int>(devices_.size()); }
  int device(int position) const { return devices_[position]; }
  Group GroupAt(OrderPosition point, int width) const {
    return Group(devices_).subspan(point.position, width);
  }

  bool forced() const { return !forced_widths_.empty(); }
  int stages() const { return forced() ? static_cast<int>(forced_widths_.size()) : 1; }
  // For tables with an entry for each point.
  int points() const { return (size() + 1) * (stages() + 1); }
  int IndexOf(OrderPosition point) const { return point.position * (stages() + 1) + point.stage; }

  // The widths of the stages that can start here, narrowest first.
  std::vector<int> Widths(OrderPosition point) const;
  OrderPosition After(OrderPosition point, int width) const {
    return {point.position + width, point.stage + forced()};
  }
  static OrderPosition Skipping(OrderPosition point) { return {point.position + 1, point.stage}; }
  // The layers at which a stage that starts here may end, and whether it may take all the rest.
  int LatestEnd(OrderPosition point, int latest_cut) const;
  bool MayFinish(OrderPosition point) const { return point.stage == stages() - 1; }

 private:
  const Device& At(int position) const { return cluster_->devices[devices_[position]]; }
  bool StartsHost(int position) const;

  const Cluster* cluster_;
  std::vector<int> devices_;
  std::vector<int> forced_widths_;
  std::vector<int> forced_devices_before_;  // [forced_widths_.size() + 1]
  int max_width_;
};

// Devices that the planner cannot tell apart have the same number.
std::vector<int> DeviceClasses(const Cluster& cluster);

// The orders that decide whether a model fits. With a few devices that is every order. With more,
// hosts keep a fixed order and their devices are sorted by memory or by speed. If a device gains
// memory, every position in these orders has at least as much as before, so a fit never turns into
// a refusal.
std::vector<DeviceOrder> OrdersForFit(const Cluster& cluster, const PlanOptions& options,
                                      int max_width);

// The orders to search for the fastest split: every order where there are not too many.
std::vector<DeviceOrder> OrdersForSpeed(const Cluster& cluster, const PlanOptions& options,
                                        int max_width);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_SEARCH_DEVICE_ORDER_H_
