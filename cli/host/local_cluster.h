#ifndef PLIMSOLL_CLI_HOST_LOCAL_CLUSTER_H_
#define PLIMSOLL_CLI_HOST_LOCAL_CLUSTER_H_

#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/flags.h"
#include "coordinator/server.h"
#include "worker/daemon/supervisor.h"

namespace plimsoll {

// A coordinator in this process, and a child process for each of this host's devices.
class LocalCluster {
 public:
  // A free port on loopback, with secrets that keep the host's other users out.
  static Access PrivateAccess();

  // Reads the models, and the plan, device and serving flags. Catches the stop signals.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(const Flags& flags,
                                                             const Access& access);
  ~LocalCluster();

  // Waits for every model of the command. Prints the plan and the progress on stderr. Cancelled on
  // a stop signal.
  absl::Status AwaitServing();

  // An error once a local worker has been given up and the rest have not recovered in time, so that
  // a service manager can start afresh.
  absl::Status CheckAlive() const;

  Server& server() { return *server_; }

 private:
  LocalCluster() = default;

  absl::Status ExplainFailure(const absl::Status& failure) const;

  bool has_one_plan_ = false;  // Otherwise the coordinator logs each replica's.
  std::unique_ptr<Server> server_;
  std::unique_ptr<Supervisor> workers_;
  std::jthread agent_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_HOST_LOCAL_CLUSTER_H_
