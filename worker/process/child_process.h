#ifndef PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_
#define PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_

#include <sys/types.h>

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

 private:
  const int notes_;  // A file in memory.
  pid_t pid_ = -1;
  std::optional<int> wait_status_;
};

// Does nothing in a process that is no ChildProcess.
void LeaveNote(std::string_view bytes);

// "was ended by SIGKILL", "exited with status 1"
std::string DescribeExit(int wait_status);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_CHILD_PROCESS_H_
