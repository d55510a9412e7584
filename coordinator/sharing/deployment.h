// One model in the coordinator: its replicas, and which of them has each request. It has no
// threads, no clock and no lock. The Allotter adds and drops the replicas.
#ifndef PLIMSOLL_COORDINATOR_SHARING_DEPLOYMENT_H_
#define PLIMSOLL_COORDINATOR_SHARING_DEPLOYMENT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/replica/replica.h"

namespace plimsoll {

// What the LeaseKeeper remembers of a replica.
struct LeaseHistory {
  int full_size = 0;             // The most workers that a plan of its has had.
  int64_t seat_bytes = 0;        // The largest claim in its last plan of that size.
  std::vector<WorkerId> seated;  // In its last plan, until one of them goes.
  absl::Time lacks_since;
  int64_t serial_at_loss = 0;  // Roster::latest_serial then.
  std::set<int64_t> tried;     // The serials of the devices that it has had since.
  int64_t arrivals_seen = 0;   // The latest serial that it has been offered as a newcomer.
  absl::Time next_offer_at = absl::InfinitePast();
  int64_t followed_epoch = 0;
  EpochMachine::Phase followed_phase = EpochMachine::Phase::kWaiting;
  int64_t reserved_epoch = 0;  // The last for whose plan memory was set apart.
};

struct DeployedReplica {
  DeployedReplica(Fleet& fleet, const Model& model, const CoordinatorOptions& options,
                  std::shared_ptr<SequenceId> next_sequence)
      : replica(fleet, model, options, std::move(next_sequence)), created_at(fleet.now()) {}

  Replica replica;
  const absl::Time created_at;
  int64_t id = 0;             // Unique in the coordinator, and never 0.
  int number = 0;             // Within its model, for people.
  bool is_inherited = false;  // Its workers brought their shards from an earlier coordinator.
  int64_t last_chosen = 0;
  LeaseHistory leases;
  // Its epoch and phase, when the coordinator last looked.
  std::pair<int64_t, EpochMachine::Phase> notified = {0, EpochMachine::Phase::kWaiting};
};

class Deployment {
 public:
  // What the Allotter remembers of it.
  struct Standing {
    bool is_awake = true;  // False while a model that loads on demand is not wanted.
    absl::Status failure;  // It was given up before it served.
    std::string problem;   // Why replicas that it should have were not allotted, when last tried.
    absl::Time retry_at = absl::InfinitePast();
    int64_t serial_asked = 0;     // Roster::latest_serial when it last asked for devices.
    int64_t serial_allotted = 0;  // And when it last got some.
    std::optional<absl::Time> unloads_by;
    bool is_gone = false;
  };

  // `fleet` must outlive it. All of a coordinator's deployments share `next_sequence`.
  Deployment(Fleet& fleet, std::shared_ptr<const Model> model, CoordinatorOptions options,
             std::shared_ptr<SequenceId> next_sequence);

  DeployedReplica& AddReplica(int64_t id, const CoordinatorOptions& options);
  // It must have no worker left. Its requests wait for another.
  void DropReplica(int64_t id);
  // The replicas' entries in the journal name the model from now on.
  void NameReplicas();

  absl::StatusOr<std::shared_ptr<Mailbox>> Submit(Job job);
  // Null if the request waits for the model to load, or its replica has gone.
  DeployedReplica* ReplicaOf(const Mailbox& mailbox);
  Dispatcher& DispatcherOf(const Mailbox& mailbox);
  void Dispatch(DeployedReplica& one);
  // Dispatches every replica, and moves the requests of those that have stopped to the others.
  void DispatchAll();
  // `elapsed` is what the fleet's tick returned.
  void Tick(absl::Duration elapsed);
  void Drain();
  void FailAll(const absl::Status& error);

  const std::shared_ptr<const Model>& model() const { return model_; }
  const std::string& name() const { return model_->spec.name; }
  uint64_t content_id() const { return content_id_; }
  const CoordinatorOptions& options() const { return options_; }
  bool is_on_demand() const { return options_.idle_timeout.has_value(); }
  std::map<int64_t, DeployedReplica>& replicas() { return replicas_; }
  const std::map<int64_t, DeployedReplica>& replicas() const { return replicas_; }
  // Holds the requests that no replica can take yet, and never runs them.
  Dispatcher& lobby() { return lobby_; }
  const Dispatcher& lobby() const { return lobby_; }

  absl::Status Readiness() const;
  std::string Detail() const;
  // Whether a replica that it has now has served.
  bool has_served() const;
  // It has served, and the recovery timeout has passed with no replica serving.
  bool has_given_up() const;
  bool is_draining() const { return is_draining_; }
  bool idle() const;
  absl::Time last_used() const { return last_used_; }
  // The longest request that it takes now. One that is asleep goes by its last load, or guesses.
  int context() const;
  int64_t moved_requests() const { return moved_requests_; }

  Standing standing;

 private:
  // The shortest of the longest contexts that its replicas have served; 0 if none has.
  int PromisedContext() const;
  DeployedReplica* Route(const Job& job, int64_t tokens);
  DeployedReplica& RouteWhileRecovering();
  void MoveRequestsOf(DeployedReplica& source);
  void EmptyLobby();

  Fleet& fleet_;
  const std::shared_ptr<const Model> model_;
  const uint64_t content_id_;
  const CoordinatorOptions options_;
  const std::shared_ptr<SequenceId> next_sequence_;
  std::map<int64_t, DeployedReplica> replicas_;  // By id.
  Dispatcher lobby_;
  absl::Duration lobby_wait_;  // That counts against the recovery timeout.
  absl::Time last_used_;
  int last_context_ = 0;  // That it has served.
  int64_t choices_made_ = 0;
  int64_t moved_requests_ = 0;
  bool names_replicas_ = false;
  bool is_draining_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SHARING_DEPLOYMENT_H_
