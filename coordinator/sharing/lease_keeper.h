// Gives each replica its workers, and keeps the books by which replicas share a device's memory.
//
// While a replica plans, it claims all that its plan may take, so no two plans count on the same
// bytes. Once it loads, it claims what the plan did take, and gives back the workers that stand by.
// One that has lost a worker is offered other devices: idle ones at once, and after a while those
// that other models use.
#ifndef PLIMSOLL_COORDINATOR_SHARING_LEASE_KEEPER_H_
#define PLIMSOLL_COORDINATOR_SHARING_LEASE_KEEPER_H_

#include <cstdint>
#include <list>
#include <optional>
#include <string>

#include "coordinator/sharing/deployment.h"
#include "coordinator/sharing/spare_pool.h"

namespace plimsoll {

class LeaseKeeper {
 public:
  // The arguments must outlive it.
  LeaseKeeper(Fleet& fleet, SparePool& pool)
      : fleet_(fleet), roster_(fleet.roster()), pool_(pool) {}

  // The replica gets a worker on that device, with this claim: a spare now, or else a new process
  // when that has joined.
  void Book(Deployment& deployment, DeployedReplica& one, const std::string& device,
            int64_t claimed_bytes);
  // That spare itself.
  void Give(const Deployment& deployment, DeployedReplica& one, WorkerId id, int64_t claimed_bytes);
  // Call after workers have joined, and after each tick.
  void FulfilBookings();
  // Call after each tick, after workers have come or gone, and when the replica's phase changes.
  void Follow(Deployment& deployment, DeployedReplica& one);
  // Returns its workers to the pool, and drops it.
  void Drop(Deployment& deployment, DeployedReplica& one);

  // Whether a replica may be given a worker there.
  bool IsOpen(const JoinedDevice& device) const;
  bool IsIdle(const JoinedDevice& device) const;
  bool Uses(const Deployment& deployment, const JoinedDevice& device) const;
  // What a plan for a new worker could have, as Device::free_bytes.
  int64_t RoomForNewWorker(const JoinedDevice& device) const;
  // What a worker that is there could add to its claim, after the reserve.
  int64_t RoomToGrow(const Deployment& deployment, WorkerId id) const;
  // Whether the spare has brought a shard that its model may yet want.
  bool IsKeptForItsModel(WorkerId id) const;
  bool has_bookings() const { return !bookings_.empty(); }

 private:
  struct Booking {
    Deployment* deployment = nullptr;
    DeployedReplica* replica = nullptr;
    std::string device;
    int64_t claimed_bytes = 0;
    absl::Time deadline;
  };

  std::optional<WorkerId> SpareFor(const Deployment& deployment, const JoinedDevice& device) const;
  int64_t ReserveOn(const Deployment& deployment, WorkerId id) const;
  void SetClaim(const Deployment& deployment, WorkerId id, int64_t bytes);
  UnclaimedRoom RoomOn(const JoinedDevice& device) const;
  int WorkersOf(const DeployedReplica& one) const;
  int64_t ClaimableBy(const Deployment& deployment, const JoinedDevice& device) const;
  void NoteLoss(DeployedReplica& one);
  void Replenish(Deployment& deployment, DeployedReplica& one);
  void TakeFromStrandedSibling(Deployment& deployment, DeployedReplica& one);
  void OfferNewcomers(Deployment& deployment, DeployedReplica& one);
  void ReserveForPlan(const Deployment& deployment, DeployedReplica& one);
  void SettleOnPlan(DeployedReplica& one);

  Fleet& fleet_;
  Roster& roster_;  // The fleet's.
  SparePool& pool_;
  std::list<Booking> bookings_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_LEASE_KEEPER_H_
