// Decides which models have replicas, and on which devices. A state machine with no threads and no
// clock. It never runs the planner: it leaves an AllotmentQuery to be taken, and the answer comes
// back as an event.
//
// A coordinator that starts with one model and one replica needs none of this. That replica has
// every worker and all their memory, until a model is loaded or unloaded.
//
// allotter.cc follows the models from their arrival to their end. allotter_queries.cc asks for
// devices, and makes replicas of the answers and of what workers bring from an earlier coordinator.
#ifndef PLIMSOLL_COORDINATOR_SHARING_ALLOTTER_H_
#define PLIMSOLL_COORDINATOR_SHARING_ALLOTTER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "coordinator/sharing/allotment.h"
#include "coordinator/sharing/deployment.h"
#include "coordinator/sharing/lease_keeper.h"
#include "coordinator/sharing/spare_pool.h"

namespace plimsoll {

class Allotter {
 public:
  struct Employer {
    Deployment* deployment = nullptr;
    DeployedReplica* replica = nullptr;
  };

  // `fleet` must outlive it, and leases its newcomers to it.
  explicit Allotter(Fleet& fleet);

  // Those that come together are planned together.
  void Add(const std::vector<std::shared_ptr<Deployment>>& added);
  void Unload(Deployment& deployment);
  void OnJoined(WorkerId id);
  void OnAllotted(AllotmentAnswer answer);
  // Call after each of those, after each tick and after a loss.
  void Act();
  // Call when only that replica's epoch or phase has changed.
  void Follow(const Employer& employer);
  std::optional<AllotmentQuery> TakeQuery() { return std::exchange(query_, std::nullopt); }

  // In the order of their arrival.
  const std::vector<std::shared_ptr<Deployment>>& deployments() const { return deployments_; }
  // Both null for the pool of spares.
  Employer EmployerOf(const Lessee* lessee) const;
  // Why the coordinator cannot go on.
  absl::Status fatal() const;
  bool is_freeing_memory() const { return pool_.is_clearing(); }

 private:
  // What a query that is out was about.
  struct Question {
    std::vector<std::shared_ptr<Deployment>> wishers;  // Null for one that only keeps room.
    std::vector<std::shared_ptr<Deployment>> rivals;
    std::vector<std::string> devices;
    std::vector<int64_t> free_bytes;  // [devices]
  };

  // allotter.cc
  void BeginSharing();
  void LeaseToSoleReplica();
  DeployedReplica& AddReplica(Deployment& deployment, const CoordinatorOptions& options);
  void DropReplica(Deployment& deployment, DeployedReplica& one);
  void DropReplicas(Deployment& deployment);
  void CheckReplicas(Deployment& deployment);
  void NoteFailure(Deployment& deployment, const absl::Status& failure);
  void PutToSleep(Deployment& deployment, std::string_view reason);
  void FinishUnloads();
  bool HasHeir(WorkerId id) const;

  // allotter_queries.cc
  static bool WantsReplicas(const Deployment& deployment);
  void Inherit(Deployment& deployment);
  DeployedReplica& StartReplica(Deployment& deployment, const std::vector<WorkerId>& examples,
                                bool is_inherited);
  bool IsDue(Deployment& deployment);
  bool IsUnsettled() const;
  void Ask();
  void AddDevices(AllotmentQuery& query, Question& question) const;
  AllotmentQuery::Wish WishOf(const Deployment& deployment, const Question& question) const;
  void AddRivals(AllotmentQuery& query, Question& question) const;
  void Grant(Deployment& deployment, const std::vector<std::vector<Lot>>& replicas,
             const Question& question);
  void Deny(Deployment& deployment, const Allotment& allotment, const Question& question);

  Fleet& fleet_;
  Roster& roster_;  // The fleet's.
  SparePool pool_{fleet_};
  LeaseKeeper leases_{fleet_, pool_};
  std::vector<std::shared_ptr<Deployment>> deployments_;
  std::map<const Lessee*, Employer> employers_;
  DeployedReplica* sole_replica_ = nullptr;
  bool is_sharing_ = false;
  int64_t replicas_made_ = 0;
  std::optional<AllotmentQuery> query_;  // Until it is taken.
  std::optional<Question> question_;     // Until it is answered.
  std::optional<absl::Time> due_since_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_ALLOTTER_H_
