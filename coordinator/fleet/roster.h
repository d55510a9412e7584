// The workers that have joined, and what they add up to as a cluster.
#ifndef PLIMSOLL_COORDINATOR_FLEET_ROSTER_H_
#define PLIMSOLL_COORDINATOR_FLEET_ROSTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "planner/hardware/cluster.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

using WorkerId = int64_t;

LiveDevice LiveDeviceOf(const std::string& host, const v1::DeviceReport& report);

// The coordinator's end of a worker's stream. Neither call blocks or calls back.
class WorkerConnection {
 public:
  virtual ~WorkerConnection() = default;
  virtual void Send(std::shared_ptr<const v1::CoordinatorMessage> message) = 0;
  virtual void Close() = 0;
};

struct Member {
  WorkerConnection* link = nullptr;  // Outlives the membership.
  v1::Hello hello;  // With the memory that the last survey found free or reclaimable.
  absl::Time last_heard;
  v1::Heartbeat vitals;
  absl::Time last_progress;          // Or the start of the epoch, if that is later.
  std::optional<v1::Report> report;  // Of this epoch.
  std::optional<int64_t> link_bytes;
  v1::Worker status;  // Its state, error, progress and allocation.
  absl::Time set_aside_at;
  absl::Time set_aside_until;
  std::optional<v1::Probed> probed;
  // The epoch whose steps it may be running. Its next report shows that it has survived them.
  std::optional<int64_t> served_epoch;
  std::string prefetch_key;  // Of the last Prefetch that it was sent in this epoch.
  bool is_prefetching = false;
  bool cannot_fetch = false;  // Its last Prefetch failed.

  // "cuda:1 on alpha"
  std::string Place() const;
  // "cuda:1 on alpha (pid 4242)"
  std::string Name() const;
  bool is_set_aside() const { return status.state() == v1::WORKER_STATE_SET_ASIDE; }
  // Forgets its part in the last plan, or why it was set aside.
  void MakeIdle();
};

class Roster {
 public:
  // Refuses a worker that could not work with the others.
  absl::StatusOr<WorkerId> Add(const v1::Hello& hello, WorkerConnection* link, absl::Time now);
  void Remove(WorkerId id) { members_.erase(id); }

  bool contains(WorkerId id) const { return members_.contains(id); }
  Member& at(WorkerId id) { return members_.at(id); }
  const Member& at(WorkerId id) const { return members_.at(id); }

  // By host and device, so that a plan does not depend on who joined first.
  std::vector<WorkerId> All() const;
  // Those of All that are neither set aside nor leaving.
  std::vector<WorkerId> Usable() const;

  // "; NAME is set aside: REASON" for each that is.
  std::string SetAsideReasons() const;

  // When a survey is complete: the shards that workers still hold count as free memory.
  void PoolReports();
  void SetMeasuredLinks(std::vector<MeasuredLink> links) { links_ = std::move(links); }

  // Device i is worker ids[i].
  Cluster ClusterOf(const std::vector<WorkerId>& ids) const;
  // The memory that a plan may give the worker.
  int64_t BudgetBytes(WorkerId id) const;
  bool SharesDevice(WorkerId id) const;
  // Whether some of them reach each other over a network.
  bool SpansHosts(const std::vector<WorkerId>& ids) const;
  // Each NCCL rank chooses its network alone, and ranks that choose differently hang. So their GPUs
  // use RDMA only if all can.
  bool CanUseRdma(const std::vector<WorkerId>& ids) const;
  void GiveUpRdma() { has_given_up_rdma_ = true; }
  // Where `peers` can reach the worker.
  std::string AddressAmong(WorkerId id, const std::vector<WorkerId>& peers) const;

 private:
  std::map<WorkerId, Member> members_;
  std::vector<MeasuredLink> links_;
  WorkerId next_id_ = 0;
  bool has_given_up_rdma_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_ROSTER_H_
