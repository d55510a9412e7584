#ifndef PLIMSOLL_WORKER_DAEMON_SUPERVISOR_H_
#define PLIMSOLL_WORKER_DAEMON_SUPERVISOR_H_

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"

namespace plimsoll {

// Keeps a child process running for each device, and replaces any that crashes or freezes. A child
// may ask for a sibling on its device, and any but a device's last may retire. Children die with
// it: when it is destroyed, and when its process is killed.
class Supervisor {
 public:
  struct Command {
    std::string name;                    // For messages.
    std::vector<std::string> arguments;  // For this same executable, from argv[0] on.
  };

  // Children get this process's environment with `variables` (NAME=VALUE) set.
  Supervisor(std::vector<Command> commands, std::vector<std::string> variables);
  ~Supervisor();

  // One for each device whose last child will not be restarted: that said why and exited, or it
  // keeps crashing.
  std::vector<absl::Status> failures() const;

  struct Report {
    std::string notes;  // Of its latest process: see ChildProcess.
    absl::Status failure;
  };
  // In the order of the commands.
  std::vector<Report> reports() const;
  // A child exited with kExitWithoutPeerToPeer, so all were restarted with NCCL_P2P_DISABLE=1.
  bool peer_to_peer_failed() const;

 private:
  struct Child;

  void Run(const std::stop_token& stop);
  void Tend(Child& child);
  void AddSiblings();
  void CheckPulse(Child& child);
  void TurnOffPeerToPeer();
  void OnExit(Child& child, int wait_status);

  mutable std::mutex mutex_;
  std::vector<std::string> variables_;
  const size_t devices_;
  std::vector<Child> children_;
  int siblings_started_ = 0;
  bool peer_to_peer_failed_ = false;
  std::vector<absl::Status> failures_;
  std::jthread thread_;  // Starts every child: the kernel ends a child when its parent thread does.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DAEMON_SUPERVISOR_H_
