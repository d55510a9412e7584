#include "coordinator/sharing/allotment.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "fmt/format.h"
#include "planner/cost/host_ram.h"
#include "planner/cost/runtime_bytes.h"
#include "planner/replicas.h"
#include "planner/report/report.h"

namespace plimsoll {
namespace {

constexpr int kModestContext = 4096;
// A model whose context is fixed needs spare memory only for what its plan had to estimate.
constexpr double kFixedSizeAppetite = 0.125;
constexpr size_t kMostRivalsTriedAlone = 8;

class AllotmentSearch {
 public:
  AllotmentSearch(const AllotmentQuery& query, const std::stop_token& stop)
      : query_(query),
        stop_(stop),
        cluster_(ClusterOf(query.devices, query.links)),
        is_idle_(query.is_idle),
        users_(query.devices.size()) {
    for (const Device& device : cluster_.devices) {
      int64_t kept = 0;
      for (const Wish& wish : query.wishes) {
        kept = std::max(kept, KeptBytes(cluster_, device, wish.options));
      }
      spare_bytes_.push_back(device.free_bytes - kept);
    }
  }

  AllotmentAnswer Run() {
    answer_.allotments.resize(query_.wishes.size());
    std::vector<int> order(query_.wishes.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [this](int index) {
      const Wish& wish = query_.wishes[index];
      return std::tuple(wish.only_keeps_room, wish.is_optional, -WeightOf(wish), index);
    });
    double weight_left = 0;
    for (const Wish& wish : query_.wishes) weight_left += WeightOf(wish);
    int wishes_left = static_cast<int>(order.size());
    for (const int index : order) {
      const Wish& wish = query_.wishes[index];
      const absl::StatusOr<ReplicaSet> set =
          PlaceMost(wish, WeightOf(wish) / weight_left, --wishes_left);
      weight_left -= WeightOf(wish);
      if (set.ok() && set->fits()) {
        Take(index, *set);
      } else if (!wish.only_keeps_room) {
        answer_.allotments[index] = Refuse(wish, set);
      }
    }
    ShareWhatIsLeft();
    return std::move(answer_);
  }

 private:
  using Wish = AllotmentQuery::Wish;
  struct User {
    int wish = 0;
    int replica = 0;
    int lot = 0;
    double appetite = 0;
  };

  static double WeightOf(const Wish& wish) {
    return static_cast<double>(std::max<int64_t>(wish.model->spec.weight_bytes, 1)) *
           wish.options.replicas.value_or(1);
  }

  static bool Fits(const absl::StatusOr<ReplicaSet>& set) { return set.ok() && set->fits(); }

  static PlanOptions ModestOptions(const Wish& wish) {
    PlanOptions options = wish.options;
    if (!options.context) {
      options.context = std::min(wish.model->spec.trained_context, kModestContext);
    }
    return options;
  }

  // The set's devices are indices into the whole cluster.
  absl::StatusOr<ReplicaSet> PlanOn(const Wish& wish, const PlanOptions& options,
                                    const Cluster& cluster, const std::vector<int>& devices) const {
    if (stop_.stop_requested()) return Cancelled("the plan is no longer wanted");
    if (devices.empty()) return ResourceExhausted("no device has memory left for it");
    ASSIGN_OR_RETURN(
        ReplicaSet set,
        PlanReplicas(wish.model->spec, PartOfCluster(cluster, devices, options), options));
    for (PlannedReplica& replica : set.replicas) {
      for (int& device : replica.devices) device = devices[device];
    }
    return set;
  }

  std::vector<int> OpenDevices(const Wish& wish, const Cluster& cluster) const {
    std::vector<int> open;
    for (int index = 0; index < std::ssize(cluster.devices); ++index) {
      if (!wish.is_barred[index] && cluster.devices[index].free_bytes > 0) open.push_back(index);
    }
    return open;
  }

  // The first `count` of `idle`, with the CPUs that their hosts lend for spill.
  std::vector<int> WithSpill(const Wish& wish, const std::vector<int>& idle, int count) const {
    std::vector<int> part(idle.begin(), idle.begin() + count);
    std::set<int> hosts;
    for (const int index : part) hosts.insert(cluster_.devices[index].host);
    for (const int index : wish.options.spill ? OpenDevices(wish, cluster_) : std::vector<int>()) {
      const Device& device = cluster_.devices[index];
      if (device.spill_only && hosts.contains(device.host)) part.push_back(index);
    }
    std::ranges::sort(part);
    return part;
  }

  absl::StatusOr<ReplicaSet> Place(const Wish& wish, double share, int wishes_after) const {
    const PlanOptions modest = ModestOptions(wish);
    const std::vector<int> open = OpenDevices(wish, cluster_);
    std::vector<int> idle = open;
    std::erase_if(
        idle, [this](int index) { return !is_idle_[index] || cluster_.devices[index].spill_only; });
    const int all = static_cast<int>(idle.size());
    // Alone, its replicas are divided as `plimsoll plan` says.
    const bool is_as_asked = query_.wishes.size() == 1 && wish.options.replicas != 1;
    int count = std::max({std::min(static_cast<int>(std::lround(share * all)), all - wishes_after),
                          wish.options.replicas.value_or(1)});
    for (bool is_last = all < count; !is_last; count *= 2) {
      is_last = count >= all;
      const std::vector<int> part = WithSpill(wish, idle, std::min(count, all));
      absl::StatusOr<ReplicaSet> set =
          PlanOn(wish, is_as_asked ? wish.options : modest, cluster_, part);
      const bool has_tried_all = is_last && is_as_asked && part.size() == open.size();
      if (has_tried_all || (Fits(set) && set->context() >= *modest.context)) return set;
    }
    absl::StatusOr<ReplicaSet> set = PlanOn(wish, modest, cluster_, open);
    if (Fits(set) || wish.options.context || wish.only_keeps_room) return set;
    // A short context is better than none, but not better than the room of a model that is idle.
    const bool could_evict =
        std::ranges::any_of(query_.rivals, &AllotmentQuery::Rival::may_be_evicted);
    if (could_evict && !Evictions(wish, modest).empty()) return set;
    return PlanOn(wish, wish.options, cluster_, open);
  }

  absl::StatusOr<ReplicaSet> PlaceMost(const Wish& wish, double share, int wishes_after) const {
    absl::StatusOr<ReplicaSet> all = Place(wish, share, wishes_after);
    if (Fits(all) || !wish.takes_fewer) return all;
    Wish smaller = wish;
    // In growing strides, since each try is a search.
    for (int missing = 1; smaller.options.replicas.value_or(1) > 1; missing *= 2) {
      smaller.options.replicas = std::max(*wish.options.replicas - missing, 1);
      absl::StatusOr<ReplicaSet> some = Place(smaller, share, wishes_after);
      if (Fits(some)) return some;
    }
    return all;
  }

  void Take(int index, const ReplicaSet& set) {
    const bool is_flexible = !query_.wishes[index].options.context;
    std::vector<std::vector<Lot>> replicas;
    for (const PlannedReplica& replica : set.replicas) {
      std::vector<int64_t> bytes = BorrowedBytes(replica.cluster, replica.plan);
      for (const Placement* placement : replica.plan.Placements()) {
        bytes[placement->device] += placement->total_bytes();
      }
      const auto appetite = static_cast<double>(std::ranges::max(bytes));
      std::vector<Lot>& lots = replicas.emplace_back();
      for (size_t i = 0; i < bytes.size(); ++i) {
        const int at = replica.devices[i];
        // A longer context may need the idle devices that this plan leaves out.
        if (bytes[i] == 0 && !(is_flexible && is_idle_[at])) continue;
        Device& device = cluster_.devices[at];
        users_[at].push_back({index, static_cast<int>(replicas.size()) - 1,
                              static_cast<int>(lots.size()),
                              is_flexible ? appetite : kFixedSizeAppetite * appetite});
        const int64_t taken = std::max(bytes[i], ContextBytes(device));
        lots.push_back({at, taken - ContextBytes(device)});
        is_idle_[at] = false;
        spare_bytes_[at] -= taken;
        Resize(cluster_, at, -taken);
      }
    }
    answer_.allotments[index].replicas = std::move(replicas);
  }

  static void Resize(Cluster& cluster, int index, int64_t more_bytes) {
    Device& device = cluster.devices[index];
    device.free_bytes += more_bytes;
    Host& host = cluster.hosts[device.host];
    if (device.kind != DeviceKind::kCpu || host.free_bytes == 0) return;
    host.free_bytes = std::max<int64_t>(host.free_bytes + more_bytes, 1);
  }

  void ShareWhatIsLeft() {
    for (size_t device = 0; device < users_.size(); ++device) {
      double appetites = 0;
      for (const User& user : users_[device]) appetites += user.appetite;
      const auto spare = static_cast<double>(std::max<int64_t>(spare_bytes_[device], 0));
      for (const User& user : users_[device]) {
        Lot& lot = (*answer_.allotments[user.wish].replicas)[user.replica][user.lot];
        lot.claimed_bytes += static_cast<int64_t>(spare * (user.appetite / appetites));
      }
    }
  }

  bool FitsWithout(const Wish& wish, const PlanOptions& options,
                   const std::vector<int>& rivals) const {
    Cluster cluster = cluster_;
    for (const int rival : rivals) {
      for (const auto& [device, bytes] : query_.rivals[rival].holdings)
        Resize(cluster, device, bytes);
    }
    return Fits(PlanOn(wish, options, cluster, OpenDevices(wish, cluster)));
  }

  // The shortest run from the start of `rivals` without which it fits. Empty if there is none.
  std::vector<int> FewestOf(const Wish& wish, const PlanOptions& options,
                            const std::vector<int>& rivals) const {
    std::vector<int> gone;
    for (const int rival : rivals) {
      gone.push_back(rival);
      if (FitsWithout(wish, options, gone)) return gone;
    }
    return {};
  }

  std::vector<int> Evictions(const Wish& wish, const PlanOptions& options) const {
    std::vector<int> rivals;
    for (int i = 0; i < std::ssize(query_.rivals); ++i) {
      if (query_.rivals[i].may_be_evicted) rivals.push_back(i);
    }
    return FewestOf(wish, options, rivals);
  }

  // The smallest model whose memory would do, or else the fewest large ones.
  std::vector<int> WhatToUnload(const Wish& wish, const PlanOptions& options) const {
    std::vector<int> rivals(query_.rivals.size());
    std::iota(rivals.begin(), rivals.end(), 0);
    std::ranges::sort(rivals, {}, [this](int rival) {
      int64_t bytes = 0;
      for (const auto& [device, held] : query_.rivals[rival].holdings) bytes += held;
      return std::pair(bytes, rival);
    });
    for (size_t i = 0; i < std::min(rivals.size(), kMostRivalsTriedAlone); ++i) {
      if (FitsWithout(wish, options, {rivals[i]})) return {rivals[i]};
    }
    std::ranges::reverse(rivals);
    return FewestOf(wish, options, rivals);
  }

  Allotment Refuse(const Wish& wish, const absl::StatusOr<ReplicaSet>& set) const {
    const ModelSpec& model = wish.model->spec;
    std::vector<int> unload = WhatToUnload(wish, ModestOptions(wish));
    if (unload.empty() && !wish.options.context) unload = WhatToUnload(wish, wish.options);
    // Flags that make no sense, and not too few devices for them.
    if (unload.empty() && absl::IsInvalidArgument(set.status())) {
      return {WithContext(set.status(), model.name)};
    }
    std::string problem = Message(set.status());
    if (set.ok()) {
      const PlannedReplica& misfit = set->replicas.front();
      problem = absl::StrReplaceAll(Summary(misfit.plan, model, misfit.cluster), {{"\n", " "}});
    }
    std::vector<std::string_view> names;
    for (const int rival : unload) names.push_back(query_.rivals[rival].name);
    std::string cure;
    if (!names.empty()) {
      cure = fmt::format("; it would after 'plimsoll unload {}'",
                         fmt::join(names, "' and 'plimsoll unload "));
    } else if (!query_.rivals.empty()) {
      cure = ", nor would it with the other models unloaded";
    } else if (query_.wishes.size() > 1) {
      cure =
          wish.is_optional ? " beside the other models" : " beside the larger models of the list";
    }
    return {ResourceExhausted("{} does not fit in the memory that is free{}. {}", model.name, cure,
                              problem),
            Evictions(wish, ModestOptions(wish))};
  }

  const AllotmentQuery& query_;
  const std::stop_token& stop_;
  Cluster cluster_;  // Less what has been allotted.
  // [devices]
  std::vector<bool> is_idle_;
  std::vector<int64_t> spare_bytes_;
  std::vector<std::vector<User>> users_;
  AllotmentAnswer answer_;
};

}  // namespace

AllotmentAnswer AllotmentQuery::Answer(const std::stop_token& stop) const {
  return AllotmentSearch(*this, stop).Run();
}

}  // namespace plimsoll
