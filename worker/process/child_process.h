#ifndef PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_
#define PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plimsoll {

// This same executable, run again. It is killed when this is destroyed, and when the thread that
// started it ends.
class ChildProcess {
 public:
  // `arguments` start with argv[0]. It gets this process's environment with `variables`
  // (NAME=VALUE) set. If it cannot be started, it seems to exit with kExitForRestart.
  ChildProcess(std::vector<std::string> arguments, std::vector<std::string> variables);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  // Its status as waitpid gives it, once it has ended.
  std::optional<int> Poll();
  // Does not wait.
  void Kill();
  // All that it has passed to LeaveNote, even after its end.
  std::string Notes() const;
  // Whether it has called Pulse or LeaveNote since the last call of this.
  bool TakePulse();
  // How often it has called AskForSibling since the last call of this.
  int TakeSiblingRequests();
  pid_t pid() const { return pid_; }

 private:
  const int notes_;             // A file in memory.
  const int sibling_requests_;  // An eventfd.
  pid_t pid_ = -1;
  std::optional<int> wait_status_;
  int64_t last_pulse_ = 0;  // When the file was last touched.
};

// These do nothing in a process that is no ChildProcess.
void AskForSibling();
void LeaveNote(std::string_view bytes);
void Pulse();

// Set by a supervisor to the pid of the device's last process, if that crashed.
inline constexpr char kCrashedPidVariable[] = "PLIMSOLL_INTERNAL_CRASHED_PID";
// Set by a supervisor to Hello's device_number and process_number.
inline constexpr char kDeviceNumberVariable[] = "PLIMSOLL_INTERNAL_DEVICE_NUMBER";
inline constexpr char kProcessNumberVariable[] = "PLIMSOLL_INTERNAL_PROCESS_NUMBER";
// Of a process that the coordinator has no more use for.
inline constexpr int kExitRetired = 77;
// Whether the process was ended by a fault of its own, and not from outside.
bool IsCrash(int wait_status);

// "was ended by SIGKILL", "exited with status 1"
std::string DescribeExit(int wait_status);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_
