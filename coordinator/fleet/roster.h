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

class Lessee;

using WorkerId = int64_t;

LiveDevice LiveDeviceOf(const std::string& host, const v1::DeviceReport& report);
// The same for each process that one daemon starts on a device. A host's CPU devices share one.
std::string DeviceKey(const v1::Hello& hello);

// The coordinator's end of a worker's stream. Neither call blocks or calls back.
class WorkerConnection {
 public:
  virtual ~WorkerConnection() = default;
  virtual void Send(std::shared_ptr<const v1::CoordinatorMessage> message) = 0;
  virtual void Close() = 0;
};

struct Member {
  WorkerConnection* link = nullptr;  // Outlives the membership.
  Lessee* lessee = nullptr;
  v1::Hello hello;              // With the memory that the last survey found free or reclaimable.
  int64_t most_free_bytes = 0;  // That it has ever shown.
  absl::Time last_heard;
  v1::Heartbeat vitals;
  absl::Time last_progress;          // Or the start of the epoch, if that is later.
  std::optional<v1::Report> report;  // Of this epoch.
  std::optional<int64_t> link_bytes;
  v1::Worker status;  // Its state, error, progress and allocation.
  absl::Time set_aside_at;
  absl::Time set_aside_until;
  // The epoch whose steps it may be running. Its next report shows that it has survived them.
  std::optional<int64_t> served_epoch;
  bool cannot_fetch = false;  // Its last Prefetch failed.

  // "cuda:1 on alpha"
  std::string Place() const;
  // "cuda:1 on alpha (pid 4242)"
  std::string Name() const;
  bool is_set_aside() const { return status.state() == v1::WORKER_STATE_SET_ASIDE; }
  // Forgets its part in the last plan, or why it was set aside.
  void MakeIdle();
};

// All that a plan depends on of some workers, copied so that it can be read on any thread.
struct WorkersSnapshot {
  std::vector<WorkerId> ids;
  Cluster cluster;                      // Device i is worker ids[i].
  std::vector<std::string> shard_keys;  // Of the shard that each holds; empty if it has none.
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
  // Whether it is there, and neither set aside nor leaving.
  bool IsUsable(WorkerId id) const;
  std::vector<WorkerId> Usable() const;

  // "; NAME is set aside: REASON" for each that is.
  std::string SetAsideReasons() const;

  // When a survey is complete: the shards that workers still hold count as free memory.
  void PoolReports();
  void SetMeasuredLinks(std::vector<MeasuredLink> links) { links_ = std::move(links); }

  // Device i is worker ids[i].
  Cluster ClusterOf(const std::vector<WorkerId>& ids) const;
  WorkersSnapshot Snapshot(const std::vector<WorkerId>& ids) const;
  // The memory that a plan for `planned` may give the worker. Others on its device get none.
  int64_t BudgetBytes(WorkerId id, const std::vector<WorkerId>& planned) const;
  // Whether its device was last found to have clearly less free memory than it once had.
  bool HasLostMemory(WorkerId id) const;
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
  int64_t FreeBytesOfDevice(WorkerId id) const;

  std::map<WorkerId, Member> members_;
  std::vector<MeasuredLink> links_;
  WorkerId next_id_ = 0;
  bool has_given_up_rdma_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_ROSTER_H_
