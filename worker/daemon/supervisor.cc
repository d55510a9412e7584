#include "worker/daemon/supervisor.h"

#include <sys/wait.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/sleep.h"
#include "base/status.h"
#include "worker/links/peer_to_peer.h"
#include "worker/process/child_process.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kPollPeriod = absl::Milliseconds(50);
// A child that dies sooner than this after its start is restarted with a growing pause.
constexpr absl::Duration kHealthyLife = absl::Seconds(30);
constexpr int kMaxEarlyCrashes = 8;
// Less than the silence that fails the daemon's health check, which would restart every device.
constexpr absl::Duration kLongestFreeze = absl::Seconds(7);
constexpr int kMostProcessesOfADevice = 64;

}  // namespace

struct Supervisor::Child {
  Command command;
  int device_number = 0;
  int process_number = 0;
  bool is_gone = false;                   // For good, and its device has another.
  std::unique_ptr<ChildProcess> process;  // The latest, which may have ended.
  bool is_running = false;
  bool is_being_replaced = false;              // Its end is no crash.
  absl::Time start_at = absl::InfinitePast();  // When it started, or is to start.
  int early_crashes = 0;
  bool was_restarted = false;
  // Counted in polls, so that time for which this process was stopped too does not count.
  absl::Duration without_pulse;
  pid_t crashed_pid = 0;  // Of the last process that ended, if it crashed.
  absl::Status failure;
};

Supervisor::Supervisor(std::vector<Command> commands, std::vector<std::string> variables)
    : variables_(std::move(variables)), devices_(commands.size()) {
  for (Command& command : commands) {
    children_.push_back({std::move(command), static_cast<int>(children_.size())});
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

Supervisor::~Supervisor() = default;

std::vector<absl::Status> Supervisor::failures() const {
  const std::lock_guard lock(mutex_);
  return failures_;
}

std::vector<Supervisor::Report> Supervisor::reports() const {
  const std::lock_guard lock(mutex_);
  std::vector<Report> reports;
  for (int device = 0; std::cmp_less(device, devices_); ++device) {
    const Child& child = *std::ranges::find(children_, device, &Child::device_number);
    reports.push_back({child.process ? child.process->Notes() : "", child.failure});
  }
  return reports;
}

bool Supervisor::peer_to_peer_failed() const {
  const std::lock_guard lock(mutex_);
  return peer_to_peer_failed_;
}

void Supervisor::Run(const std::stop_token& stop) {
  do {
    const std::lock_guard lock(mutex_);
    for (Child& child : children_) Tend(child);
    std::erase_if(children_, [](const Child& child) { return child.is_gone; });
    AddSiblings();
  } while (SleepUnlessStopped(stop, kPollPeriod));

  // Workers hold only caches, so there is nothing for them to save.
  for (const Child& child : children_) {
    if (child.is_running) child.process->Kill();
  }
}

void Supervisor::Tend(Child& child) {
  if (child.is_running) {
    const std::optional<int> wait_status = child.process->Poll();
    if (!wait_status) return CheckPulse(child);
    child.crashed_pid = IsCrash(*wait_status) ? child.process->pid() : 0;
    if (*wait_status == W_EXITCODE(kExitWithoutPeerToPeer, 0) && !peer_to_peer_failed_) {
      TurnOffPeerToPeer();
    }
    child.is_running = false;
    if (!std::exchange(child.is_being_replaced, false)) OnExit(child, *wait_status);
  }
  if (MonotonicNow() < child.start_at) return;
  child.start_at = MonotonicNow();
  std::vector<std::string> variables = variables_;
  variables.push_back(fmt::format("{}={}", kCrashedPidVariable, child.crashed_pid));
  variables.push_back(fmt::format("{}={}", kDeviceNumberVariable, child.device_number));
  variables.push_back(fmt::format("{}={}", kProcessNumberVariable, child.process_number));
  child.process = std::make_unique<ChildProcess>(child.command.arguments, std::move(variables));
  child.is_running = true;
  child.without_pulse = absl::ZeroDuration();
}

void Supervisor::AddSiblings() {
  for (size_t i = 0; i < children_.size(); ++i) {
    const int device = children_[i].device_number;
    const int asked = children_[i].is_running ? children_[i].process->TakeSiblingRequests() : 0;
    for (int added = 0; added < asked; ++added) {
      if (std::ranges::count(children_, device, &Child::device_number) >= kMostProcessesOfADevice) {
        LogWarning("{} already has {} processes, which is the limit", children_[i].command.name,
                   kMostProcessesOfADevice);
        break;
      }
      children_.push_back({children_[i].command, device, ++siblings_started_});
    }
  }
}

void Supervisor::CheckPulse(Child& child) {
  child.without_pulse =
      child.process->TakePulse() ? absl::ZeroDuration() : child.without_pulse + kPollPeriod;
  if (child.without_pulse != kLongestFreeze) return;
  LogWarning("the worker for {} has been frozen for {}; ending it", child.command.name,
             absl::FormatDuration(kLongestFreeze));
  child.process->Kill();
}

// NCCL reads the setting once in a process, and both ends of a transfer must agree on it.
void Supervisor::TurnOffPeerToPeer() {
  peer_to_peer_failed_ = true;
  variables_.emplace_back(kWithoutPeerToPeer);
  LogWarning("restarting this host's workers with {}", kWithoutPeerToPeer);
  for (Child& child : children_) {
    child.is_being_replaced = child.is_running;
    if (child.is_running) child.process->Kill();
  }
}

void Supervisor::OnExit(Child& child, int wait_status) {
  const bool has_sibling = std::ranges::any_of(children_, [&](const Child& other) {
    return &other != &child && other.device_number == child.device_number && !other.is_gone;
  });
  if (wait_status == W_EXITCODE(kExitRetired, 0)) {
    child.is_gone = has_sibling;
    child.start_at = has_sibling ? absl::InfiniteFuture() : MonotonicNow();
    return;
  }
  child.early_crashes =
      MonotonicNow() - child.start_at < kHealthyLife ? child.early_crashes + 1 : 0;
  // Just after a fault, a card may be too busy to open. Status 2 is the user's to put right.
  const bool crashed = WIFSIGNALED(wait_status) || WEXITSTATUS(wait_status) == kExitForRestart ||
                       (child.was_restarted && WEXITSTATUS(wait_status) != 2);
  const std::string what =
      fmt::format("the worker for {} {}", child.command.name, DescribeExit(wait_status));
  if (crashed && child.early_crashes < kMaxEarlyCrashes) {
    LogWarning("{}; restarting it", what);
    child.was_restarted = true;
    child.start_at = MonotonicNow() + absl::Milliseconds(50) * (1 << child.early_crashes);
    return;
  }
  if (child.was_restarted || has_sibling) LogError("{}; giving it up", what);
  child.start_at = absl::InfiniteFuture();
  child.is_gone = has_sibling;
  if (child.is_gone) return;
  if (crashed) {
    child.failure = Internal("{}, {} times in a row", what, kMaxEarlyCrashes);
  } else {
    child.failure =
        WEXITSTATUS(wait_status) == 2 ? InvalidArgument("{}", what) : Internal("{}", what);
  }
  failures_.push_back(child.failure);
}

}  // namespace plimsoll
