#include "planner/replicas/part_planner.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "planner/core/wording.h"
#include "planner/cost/host_ram.h"
#include "planner/hardware/spill.h"
#include "planner/make_plan.h"
#include "planner/move_plan.h"
#include "planner/search/search.h"

namespace plimsoll {
namespace {

// Parts share a plan if the largest has at most this many times the memory of the smallest.
constexpr double kAboutAsLarge = 1.05;
constexpr int kLeastShortlist = 8;

// All that a plan depends on but memory.
std::string ShapeOfPart(const Cluster& part) {
  std::string shape;
  std::map<int, size_t> bridges;
  for (const Device& device : part.devices) {
    const Link& link = device.slot ? *device.slot : part.hosts[device.host].link;
    const size_t bridge =
        device.bridge ? bridges.emplace(*device.bridge, bridges.size() + 1).first->second : 0;
    shape +=
        fmt::format("{} {} {} {} {} {} {:.1e} {:.0e} {}\n", device.host, device.name,
                    device.spill_only, device.has_display, device.link_bytes.has_value(), bridge,
                    device.bandwidth_bytes_per_second, link.bytes_per_second, link.name);
  }
  return shape;
}

// What each device has for a plan.
std::vector<int64_t> RoomOfPart(const Cluster& part, const PlanOptions& options) {
  std::vector<int64_t> room;
  room.reserve(part.devices.size());
  for (const Device& device : part.devices) {
    room.push_back(device.free_bytes - KeptBytes(part, device, options));
  }
  return room;
}

std::string KeyOfPart(const Cluster& part, const PlanOptions& options) {
  std::string key = ShapeOfPart(part);
  for (const int64_t bytes : RoomOfPart(part, options)) key += fmt::format(" {}", bytes);
  return key;
}

}  // namespace

PartPlanner::PartPlanner(const ModelSpec& model, const Cluster& cluster, PlanOptions options)
    : model_(model), cluster_(cluster), options_(std::move(options)), bytes_table_(model) {}

AlikeParts PartPlanner::Alone(const ClusterPart& part) const {
  std::vector<int> order = part;
  std::ranges::stable_sort(order, {}, [&](int index) {
    const Device& device = cluster_.devices[index];
    return std::tie(device.host, device.name, device.bridge, device.free_bytes);
  });
  if (part.size() == cluster_.devices.size()) order = part;  // As PartOfCluster leaves it.
  return {.members = {order}, .least = PartOfCluster(cluster_, order, options_)};
}

void PartPlanner::NoteFit(AlikeParts& parts, int context) {
  parts.key = KeyOfPart(parts.least, options_);
  const auto [known, is_new] = fits_.try_emplace({parts.key, context});
  if (is_new) known->second = Fits(parts.least, context);
  parts.fits = known->second;
}

std::vector<AlikeParts> PartPlanner::Sort(const Division& division, int context) {
  std::multimap<std::pair<std::string, int64_t>, AlikeParts> by_shape_and_size;
  for (const ClusterPart& part : division) {
    AlikeParts alone = Alone(part);
    const std::vector<int64_t> room = RoomOfPart(alone.least, options_);
    std::pair place(ShapeOfPart(alone.least), std::reduce(room.begin(), room.end()));
    by_shape_and_size.emplace(std::move(place), std::move(alone));
  }
  std::vector<AlikeParts> sorted;
  for (auto next = by_shape_and_size.begin(); next != by_shape_and_size.end();) {
    const auto first = next++;
    const auto& [shape, bytes] = first->first;
    AlikeParts parts = first->second;
    for (; next != by_shape_and_size.end() && next->first.first == shape &&
           static_cast<double>(next->first.second) <= kAboutAsLarge * static_cast<double>(bytes);
         ++next) {
      parts.members.push_back(next->second.members.front());
      for (size_t i = 0; i < parts.least.devices.size(); ++i) {
        int64_t& free_bytes = parts.least.devices[i].free_bytes;
        free_bytes = std::min(free_bytes, next->second.least.devices[i].free_bytes);
      }
    }
    NoteFit(parts, context);
    if (parts.fits) {
      sorted.push_back(std::move(parts));
      continue;
    }
    // Some may fit by themselves.
    for (auto member = first; member != next; ++member) {
      NoteFit(sorted.emplace_back(std::move(member->second)), context);
    }
  }
  return sorted;
}

absl::StatusOr<const Plan*> PartPlanner::PlanOf(const AlikeParts& parts) {
  auto known = plans_.find(parts.key);
  if (known == plans_.end()) {
    const std::optional<ClusterPart> shortlist = Shortlist(parts.least);
    ASSIGN_OR_RETURN(
        Plan plan,
        MakePlan(model_, shortlist ? PartOfCluster(parts.least, *shortlist, options_) : parts.least,
                 options_));
    for (Stage& stage : plan.stages) {
      for (Placement& placement : stage.ranks) {
        if (shortlist) placement.device = (*shortlist)[placement.device];
      }
    }
    known = plans_.emplace(parts.key, std::move(plan)).first;
  }
  return &known->second;
}

absl::Status PartPlanner::AddReplicas(const AlikeParts& parts,
                                      std::vector<PlannedReplica>& replicas) {
  ASSIGN_OR_RETURN(const Plan* shared, PlanOf(parts));
  for (const std::vector<int>& member : parts.members) {
    PlannedReplica replica{.devices = member};
    std::ranges::sort(replica.devices);
    replica.cluster = PartOfCluster(cluster_, replica.devices, options_);
    std::vector<int> seats;
    for (const Placement* placement : shared->Placements()) {
      const auto seat = std::ranges::lower_bound(replica.devices, member[placement->device]);
      seats.push_back(static_cast<int>(seat - replica.devices.begin()));
    }
    // It fails where libraries were measured to take more than on the others.
    if (std::optional<Plan> moved = MovePlan(model_, *shared, replica.cluster, seats)) {
      replica.plan = *std::move(moved);
      replica.plan.faster = shared->faster;
    } else {
      ASSIGN_OR_RETURN(replica, PlanAlone(replica.devices));
    }
    replicas.push_back(std::move(replica));
  }
  return absl::OkStatus();
}

absl::StatusOr<PlannedReplica> PartPlanner::PlanAlone(ClusterPart part) {
  PlannedReplica replica{.devices = part, .cluster = PartOfCluster(cluster_, part, options_)};
  const std::optional<ClusterPart> shortlist = Shortlist(replica.cluster);
  if (shortlist) {
    replica.devices.clear();
    for (const int index : *shortlist) replica.devices.push_back(part[index]);
    replica.cluster = PartOfCluster(cluster_, replica.devices, options_);
  }
  ASSIGN_OR_RETURN(replica.plan, MakePlan(model_, replica.cluster, options_));
  if (shortlist) {
    replica.plan.notes.push_back(
        fmt::format("Of {}, the {} on the fastest hosts were searched; the others would allow a "
                    "longer context.",
                    Counted(std::ssize(part), "device"), shortlist->size()));
  }
  return replica;
}

// One request gains nothing from more stages, so the fastest split lies on few hosts. This finds
// how many devices hold the longest context that a plan could have, and takes that many for each
// replica, or twice as many for a single one.
std::optional<ClusterPart> PartPlanner::Shortlist(const Cluster& part, int replicas) {
  const int64_t devices = std::ssize(part.devices);
  if (devices <= kMostSearchedDevices || options_.objective != Objective::kLatency) {
    return std::nullopt;
  }
  const Divider divider(part, options_);
  const int64_t layer_bytes = model_.weight_bytes / std::ssize(model_.layers);
  const int context = options_.context.value_or(
      std::min(model_.trained_context, ContextLimit(options_.concurrency)));
  const int times = std::max(2, replicas);
  for (int count = kLeastShortlist; times * count < devices; count *= 2) {
    const ClusterPart enough = divider.Fastest(count, layer_bytes);
    if (enough.empty() || !Fits(PartOfCluster(part, enough, options_), context)) continue;
    ClusterPart ample = divider.Fastest(times * count, layer_bytes);
    if (replicas > 1) return ample;
    return Fits(PartOfCluster(part, ample, options_), context) ? ample : enough;
  }
  return std::nullopt;
}

bool PartPlanner::HasEnoughDevices(const Cluster& part) const {
  const std::vector<int>& widths = options_.stage_widths;
  return std::ssize(DevicesInPlay(part, options_)) >=
         std::max(1, std::reduce(widths.begin(), widths.end()));
}

bool PartPlanner::Fits(const Cluster& part, int context) {
  return HasEnoughDevices(part) && Search(bytes_table_, part, options_).Fits(context);
}

int PartPlanner::LongestContext(const Cluster& part) {
  return HasEnoughDevices(part) ? Search(bytes_table_, part, options_).LongestContext() : 0;
}

}  // namespace plimsoll
