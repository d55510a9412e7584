#include "coordinator/fleet/roster.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "base/address.h"
#include "base/nvidia_version.h"
#include "base/status.h"
#include "base/version.h"
#include "planner/core/options.h"
#include "proto/device_rates.h"

namespace plimsoll {

LiveDevice LiveDeviceOf(const std::string& host, const v1::DeviceReport& report) {
  return {.host = host,
          .host_memory_bytes = report.host_memory_bytes(),
          .id = report.id(),
          .name = report.name(),
          .kind = report.compute_capability() > 0 ? DeviceKind::kCuda : DeviceKind::kCpu,
          .compute_capability = report.compute_capability(),
          .threads = report.threads(),
          .multiprocessors = report.multiprocessors(),
          .bandwidth_bytes_per_second = report.bandwidth_bytes_per_second(),
          .has_display = report.has_display(),
          .free_bytes = report.free_bytes(),
          .context_bytes = report.context_bytes(),
          .driver_cuda_version = report.driver_cuda_version(),
          .host_free_bytes = report.compute_capability() > 0 ? 0 : report.free_bytes(),
          .rates = FromProto(report.rates()),
          .numa_nodes = {report.numa_nodes().begin(), report.numa_nodes().end()}};
}

std::string DeviceKey(const v1::Hello& hello) {
  return fmt::format("{}\n{}\n{}\n{}", hello.host(), hello.address(), hello.supervisor_pid(),
                     hello.device().id());
}

std::string Member::Place() const {
  return fmt::format("{} on {}", hello.device().id(), hello.host());
}

std::string Member::Name() const { return fmt::format("{} (pid {})", Place(), hello.pid()); }

void Member::MakeIdle() {
  status.Clear();
  status.set_state(v1::WORKER_STATE_IDLE);
}

absl::StatusOr<WorkerId> Roster::Add(const v1::Hello& hello, WorkerConnection* link,
                                     absl::Time now) {
  if (hello.build() != Version()) {
    // Every release goes on dialling after this code, as it must during a rolling upgrade.
    return absl::AbortedError(
        fmt::format("the worker is build {} and the coordinator {}; install the same one on both",
                    hello.build(), Version()));
  }
  if (members_.size() >= kMaxDevices) {
    return FailedPrecondition("the cluster already has {} devices, which is the limit",
                              kMaxDevices);
  }
  for (const auto& [id, other] : members_) {
    const int theirs = other.hello.nccl_version();
    if (theirs != 0 && hello.nccl_version() != 0 && theirs != hello.nccl_version()) {
      return FailedPrecondition(
          "the worker has NCCL {} and {} has {}; install the same one on both",
          NcclVersionName(hello.nccl_version()), other.Name(), NcclVersionName(theirs));
    }
  }
  for (const auto& [id, other] : members_) {
    const std::string& theirs = other.hello.address();
    if (IsLoopback(theirs) || IsLoopback(hello.address())) continue;
    if (IsIpv6(theirs) == IsIpv6(hello.address())) continue;
    return FailedPrecondition(
        "the worker is at {} and {} at {}, but workers cannot mix IPv4 and IPv6; use addresses of "
        "one kind for --join and --advertise",
        hello.address(), other.Name(), theirs);
  }
  Member& member = members_[next_id_] = {.link = link,
                                         .hello = hello,
                                         .most_free_bytes = hello.device().free_bytes(),
                                         .last_heard = now};
  member.MakeIdle();
  return next_id_++;
}

std::vector<WorkerId> Roster::All() const {
  std::vector<WorkerId> ids;
  for (const auto& [id, member] : members_) ids.push_back(id);
  std::ranges::sort(ids, {}, [this](WorkerId id) {
    const v1::Hello& hello = at(id).hello;
    // By length first, which puts cuda:2 before cuda:10.
    return std::tuple(std::string_view(hello.host()), hello.device().id().size(),
                      std::string_view(hello.device().id()), hello.pid());
  });
  return ids;
}

bool Roster::IsUsable(WorkerId id) const {
  return contains(id) && !at(id).is_set_aside() && !at(id).vitals.leaving();
}

std::vector<WorkerId> Roster::Usable() const {
  std::vector<WorkerId> ids = All();
  std::erase_if(ids, [this](WorkerId id) { return !IsUsable(id); });
  return ids;
}

std::string Roster::SetAsideReasons() const {
  std::string reasons;
  for (const auto& [id, member] : members_) {
    if (!member.is_set_aside()) continue;
    reasons += fmt::format("; {} is set aside: {}", member.Name(), member.status.error());
  }
  return reasons;
}

void Roster::PoolReports() {
  struct Pool {
    int64_t least_free_bytes = std::numeric_limits<int64_t>::max();
    int64_t most_free_bytes = 0;
    int64_t shard_bytes = 0;
  };
  std::map<std::string, Pool> pools;
  std::map<std::string, int64_t> offloaded_bytes;  // That GPUs' shards hold in each host's RAM.
  for (const auto& [id, member] : members_) {
    if (!member.report) continue;
    Pool& pool = pools[member.hello.memory_id()];
    pool.least_free_bytes = std::min(pool.least_free_bytes, member.report->free_bytes());
    pool.most_free_bytes = std::max(pool.most_free_bytes, member.report->free_bytes());
    pool.shard_bytes += member.report->shard_bytes();
    offloaded_bytes[member.hello.host()] += member.report->shard_host_bytes();
  }
  for (auto& [id, member] : members_) {
    const auto found = pools.find(member.hello.memory_id());
    if (found == pools.end()) continue;
    // Workers on one device measure it at different moments, and a neighbour may take or drop a
    // shard in between. Neither of these can be too much.
    const Pool& pool = found->second;
    const bool is_cpu = member.hello.device().compute_capability() == 0;
    const int64_t shard_bytes =
        pool.shard_bytes + (is_cpu ? offloaded_bytes[member.hello.host()] : 0);
    const int64_t free_bytes = std::max(pool.most_free_bytes, pool.least_free_bytes + shard_bytes);
    member.hello.mutable_device()->set_free_bytes(free_bytes);
    member.most_free_bytes = std::max(member.most_free_bytes, free_bytes);
  }
}

Cluster Roster::ClusterOf(const std::vector<WorkerId>& ids) const {
  std::vector<LiveDevice> devices;
  for (const WorkerId id : ids) {
    const Member& member = at(id);
    LiveDevice& device =
        devices.emplace_back(LiveDeviceOf(member.hello.host(), member.hello.device()));
    device.free_bytes = BudgetBytes(id, ids);
    device.link_bytes = member.link_bytes;
    const std::string& dialled = member.hello.coordinator_address();
    device.is_beside_coordinator = IsLoopback(dialled) || dialled == member.hello.address();
  }
  return plimsoll::ClusterOf(devices, links_);
}

WorkersSnapshot Roster::Snapshot(const std::vector<WorkerId>& ids) const {
  WorkersSnapshot snapshot{.ids = ids, .cluster = ClusterOf(ids)};
  for (const WorkerId id : ids) {
    const std::optional<v1::Report>& report = at(id).report;
    snapshot.shard_keys.push_back(report ? report->shard_key() : "");
  }
  return snapshot;
}

int64_t Roster::BudgetBytes(WorkerId id, const std::vector<WorkerId>& planned) const {
  const v1::Hello& hello = at(id).hello;
  int sharers = 1;
  for (const auto& [other_id, other] : members_) {
    if (other_id == id || other.hello.memory_id() != hello.memory_id()) continue;
    // One that is leaving holds its shard until its process has ended.
    sharers += other.vitals.leaving() || std::ranges::count(planned, other_id) > 0;
  }
  const int64_t budget = FreeBytesOfDevice(id) / sharers + hello.device().context_bytes();
  return hello.memory_limit_bytes() > 0 ? std::min(budget, hello.memory_limit_bytes()) : budget;
}

bool Roster::HasLostMemory(WorkerId id) const {
  const int64_t most = at(id).most_free_bytes;
  return FreeBytesOfDevice(id) < most - most / 16;  // Free memory wavers.
}

// A worker that joined since the survey saw less, because of its neighbours' shards.
int64_t Roster::FreeBytesOfDevice(WorkerId id) const {
  const std::string& memory_id = at(id).hello.memory_id();
  int64_t free_bytes = 0;
  for (const auto& [other_id, other] : members_) {
    if (other.hello.memory_id() != memory_id) continue;
    free_bytes = std::max(free_bytes, other.hello.device().free_bytes());
  }
  return free_bytes;
}

bool Roster::SharesDevice(WorkerId id) const {
  return std::ranges::any_of(members_, [&](const auto& other) {
    return other.first != id && other.second.hello.memory_id() == at(id).hello.memory_id();
  });
}

bool Roster::SpansHosts(const std::vector<WorkerId>& ids) const {
  return std::ranges::any_of(ids, [&](WorkerId id) {
    return at(id).hello.host() != at(ids[0]).hello.host() ||
           AddressAmong(id, ids) != AddressAmong(ids[0], ids);
  });
}

bool Roster::CanUseRdma(const std::vector<WorkerId>& ids) const {
  std::vector<WorkerId> gpus = ids;
  std::erase_if(gpus,
                [this](WorkerId id) { return at(id).hello.device().compute_capability() == 0; });
  return !has_given_up_rdma_ && !gpus.empty() && std::ranges::all_of(gpus, [this](WorkerId id) {
    return at(id).hello.has_rdma() && !SharesDevice(id);
  });
}

std::string Roster::AddressAmong(WorkerId id, const std::vector<WorkerId>& peers) const {
  const std::string& own = at(id).hello.address();
  if (!IsLoopback(own)) return own;
  // It is on the coordinator's host, so peers elsewhere reach it where they reach the coordinator.
  for (const WorkerId peer : peers) {
    const std::string& dialled = at(peer).hello.coordinator_address();
    if (!IsLoopback(dialled)) return dialled;
  }
  const bool all_use_ipv6 = std::ranges::all_of(
      peers, [this](WorkerId peer) { return IsIpv6(at(peer).hello.address()); });
  return IsIpv6(own) && !all_use_ipv6 ? "127.0.0.1" : own;
}

}  // namespace plimsoll
