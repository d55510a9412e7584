// The coordinator's side of `plimsoll doctor`: it questions the hosts' daemons, has them time the
// links between them, and hands the figures to the planner. Every call may come from any thread.
#ifndef PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_DIAGNOSTICS_H_
#define PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_DIAGNOSTICS_H_

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "doctor/findings.h"

namespace plimsoll {

class Coordinator;

// The coordinator's end of a daemon's stream.
class HostStream {
 public:
  virtual ~HostStream() = default;
  virtual bool Read(v1::HostAnswer& answer) = 0;
  virtual void Write(const v1::HostOrder& order) = 0;
  // Makes Read return false.
  virtual void Close() = 0;
};

class ClusterDiagnostics {
 public:
  // `coordinator` must outlive it. Unless it `times_newcomers`, only Examine tests links.
  ClusterDiagnostics(Coordinator& coordinator, bool times_newcomers);
  ~ClusterDiagnostics();

  // Serves one daemon, and returns when its stream ends.
  void Serve(HostStream& line);
  // Ends every stream and every wait.
  void ShutDown();

  // Call before a device joins. Gives its host's links a moment to be timed, so that the plan which
  // follows has their figures.
  void AwaitLinks(const std::string& host);
  // `who` names a device or, for one without credentials, an address.
  void NoteAdmission(const std::string& who, const absl::Status& status);

  // Unavailable if the timing of a newcomer's links keeps the hosts busy for long.
  absl::StatusOr<v1::Diagnosis> Examine();
  std::vector<v1::LinkTest> links() const;

 private:
  struct Host;
  using Hosts = std::vector<std::shared_ptr<Host>>;
  using Lock = std::unique_lock<std::mutex>;

  void Order(Host& host, const v1::HostOrder& order);
  std::optional<v1::HostAnswer> AwaitAnswer(Host& host, absl::Time deadline);
  v1::LinkTest TestLink(Host& from, Host& to);
  void TestEveryLink(const Hosts& hosts, ClusterFacts& cluster);
  void Record(const v1::LinkTest& link);
  bool IsBusy() const;
  void TimeNewcomers(const std::stop_token& stop);
  void TimeNewcomer(Host& newcomer, const Hosts& hosts);

  Coordinator& coordinator_;
  const bool times_newcomers_;
  std::timed_mutex turn_;  // Held while giving orders: a daemon does one thing at a time.

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Hosts hosts_;
  std::set<std::string> device_hosts_;  // The names of hosts whose devices have come to join.
  std::set<std::string> timed_hosts_;   // Those that need no wait, even if timing failed.
  std::map<std::string, v1::LinkTest> links_;  // By their ends.
  std::map<std::string, std::pair<absl::Status, absl::Time>> refusals_;
  bool shut_down_ = false;
  std::jthread timer_;  // Last, so that it stops first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SERVICES_CLUSTER_DIAGNOSTICS_H_
