#include "worker/process/child_process.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/log.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

constexpr char kNotesVariable[] = "PLIMSOLL_NOTES_DESCRIPTOR";
constexpr char kSiblingsVariable[] = "PLIMSOLL_INTERNAL_SIBLINGS_DESCRIPTOR";
// A process that is stuck in a driver outlives even SIGKILL.
constexpr absl::Duration kLongestDeath = absl::Seconds(5);

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// The one that the parent left in that variable, or -1.
int InheritedDescriptor(const char* variable) {
  int descriptor = -1;
  const bool is_child =
      absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(variable)), &descriptor);
  return is_child ? descriptor : -1;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> arguments, std::vector<std::string> variables)
    : notes_(memfd_create("plimsoll-notes", MFD_CLOEXEC)),
      sibling_requests_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  variables.push_back(fmt::format("{}={}", kSiblingsVariable, sibling_requests_));
  variables.push_back(fmt::format("{}={}", kNotesVariable, notes_));
  // Of two variables with one name, getenv takes the first.
  for (char** variable = environ; *variable != nullptr; ++variable)
    variables.emplace_back(*variable);
  const std::vector<char*> argv = Pointers(arguments);
  const std::vector<char*> envp = Pointers(variables);
  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) wait_status_ = W_EXITCODE(kExitForRestart, 0);
  if (pid_ != 0) return;
  // This process has other threads, so only async-signal-safe calls may follow.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  fcntl(notes_, F_SETFD, 0);
  fcntl(sibling_requests_, F_SETFD, 0);
  // Signals to the whole process group are the parent's to act on: it may be draining requests.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  // Not by its path, which after an upgrade holds another build.
  execve("/proc/self/exe", argv.data(), envp.data());
  _exit(127);
}

ChildProcess::~ChildProcess() {
  Kill();
  const absl::Time deadline = MonotonicNow() + kLongestDeath;
  while (!Poll() && MonotonicNow() < deadline) absl::SleepFor(absl::Milliseconds(2));
  close(notes_);
  close(sibling_requests_);
}

std::optional<int> ChildProcess::Poll() {
  int wait_status = 0;
  if (!wait_status_ && waitpid(pid_, &wait_status, WNOHANG) == pid_) wait_status_ = wait_status;
  return wait_status_;
}

void ChildProcess::Kill() {
  if (!wait_status_) kill(pid_, SIGKILL);
}

std::string ChildProcess::Notes() const {
  struct stat file {};
  if (fstat(notes_, &file) != 0) return "";
  std::string notes(file.st_size, '\0');
  notes.resize(std::max<ssize_t>(pread(notes_, notes.data(), notes.size(), 0), 0));
  return notes;
}

bool ChildProcess::TakePulse() {
  struct stat file {};
  fstat(notes_, &file);
  const int64_t touched = absl::ToUnixNanos(absl::TimeFromTimespec(file.st_mtim));
  return std::exchange(last_pulse_, touched) != touched;
}

int ChildProcess::TakeSiblingRequests() {
  eventfd_t requests = 0;
  return eventfd_read(sibling_requests_, &requests) == 0 ? static_cast<int>(requests) : 0;
}

void AskForSibling() {
  const int descriptor = InheritedDescriptor(kSiblingsVariable);
  if (descriptor >= 0) eventfd_write(descriptor, 1);
}

void Pulse() {
  static const int descriptor = InheritedDescriptor(kNotesVariable);
  if (descriptor >= 0) futimens(descriptor, nullptr);
}

bool IsCrash(int wait_status) {
  constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
  return WIFSIGNALED(wait_status) && std::ranges::count(kFaults, WTERMSIG(wait_status)) > 0;
}

void LeaveNote(std::string_view bytes) {
  const int descriptor = InheritedDescriptor(kNotesVariable);
  if (descriptor < 0) return;
  if (write(descriptor, bytes.data(), bytes.size()) < 0) {
    LogDebug("cannot leave a note for the parent process: {}", std::strerror(errno));
  }
}

std::string DescribeExit(int wait_status) {
  return WIFSIGNALED(wait_status)
             ? fmt::format("was ended by SIG{}", sigabbrev_np(WTERMSIG(wait_status)))
             : fmt::format("exited with status {}", WEXITSTATUS(wait_status));
}

}  // namespace plimsoll
