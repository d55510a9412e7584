#include "worker/process/device_status.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "base/sleep.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"
#include "proto/liveness.h"
#include "worker/process/child_process.h"

namespace plimsoll {
namespace {

constexpr char kSocketVariable[] = "PLIMSOLL_INTERNAL_PULSE_FD";
constexpr absl::Duration kReportPeriod = absl::Milliseconds(500);
// Enough for the driver to compile every kernel for a card that is newer than the build.
constexpr absl::Duration kLongestOpening = absl::Minutes(15);

enum Phase { kOpening, kDialling, kJoined, kDownloading, kLoading, kReady, kFailed };
constexpr const char* kPhaseNames[] = {
    "opening", "waiting for the coordinator", "joined", "downloading", "loading", "ready",
    "failed"};

// Both ends are the same executable, so it travels as it lies in memory.
struct Beat {
  pid_t pid = 0;
  Phase phase = kOpening;
  int percent = 0;
  char device[32] = "";
};

std::atomic<Phase> current_phase = kOpening;
std::atomic<int> current_percent = 0;

int own_socket = -1;  // This and the next are set before any other thread starts.
Beat own_beat;

void SendBeat() {
  static std::mutex in_order;
  const std::lock_guard lock(in_order);
  own_beat.phase = current_phase;
  own_beat.percent = current_percent;
  if (own_socket >= 0) send(own_socket, &own_beat, sizeof(own_beat), MSG_DONTWAIT);
}

std::string Describe(const Beat& beat) {
  const bool has_progress = beat.phase == kDownloading || beat.phase == kLoading;
  return fmt::format("{} {}{}", beat.device, kPhaseNames[beat.phase],
                     has_progress ? fmt::format(" {}%", beat.percent) : "");
}

}  // namespace

DeviceStatusReporter::DeviceStatusReporter(const std::string& device) {
  if (!absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(kSocketVariable)), &own_socket)) {
    own_socket = -1;
  }
  Pulse();  // It reads the environment once, which is safe only before other threads change it.
  own_beat.pid = getpid();
  device.copy(own_beat.device, sizeof(own_beat.device) - 1);
  thread_ = std::jthread([](const std::stop_token& stop) {
    do {
      SendBeat();
      Pulse();
    } while (SleepUnlessStopped(stop, kReportPeriod));
  });
}

void DeviceStatusReporter::NoteDialling() { current_phase = kDialling; }

// At once, or a daemon that was stopped just then would not know that it has work to hand over.
void DeviceStatusReporter::NoteJoined() {
  current_phase = kJoined;
  SendBeat();
}

void DeviceStatusReporter::NoteReply(const v1::WorkerMessage& message) {
  if (message.has_progress()) {
    const v1::Progress& progress = message.progress();
    current_percent = static_cast<int>(100 * progress.done_bytes() /
                                       std::max<int64_t>(progress.total_bytes(), 1));
    current_phase = progress.downloading() ? kDownloading : kLoading;
  } else if (message.has_report()) {
    current_phase = kJoined;
  } else if (message.has_loaded()) {
    current_phase = kReady;
  } else if (message.has_failed()) {
    current_phase = kFailed;
  }
}

struct DeviceStatusListener::Heard {
  Beat beat;
  absl::Time at;
  absl::Time first_at = MonotonicNow();
};

absl::StatusOr<std::unique_ptr<DeviceStatusListener>> DeviceStatusListener::Create() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) != 0) {
    return Internal("cannot make a socket for the device processes: {}", std::strerror(errno));
  }
  fcntl(ends[0], F_SETFD, FD_CLOEXEC);
  setenv(kSocketVariable, std::to_string(ends[1]).c_str(), /*replace=*/1);
  return std::unique_ptr<DeviceStatusListener>(new DeviceStatusListener(ends[0], ends[1]));
}

DeviceStatusListener::DeviceStatusListener(int receiver, int sender)
    : receiver_(receiver), sender_(sender) {}

DeviceStatusListener::~DeviceStatusListener() {
  close(receiver_);
  close(sender_);
}

HostHealth DeviceStatusListener::Health() {
  const std::lock_guard lock(mutex_);
  const absl::Time now = MonotonicNow();
  for (Beat beat; recv(receiver_, &beat, sizeof(beat), MSG_DONTWAIT) == sizeof(beat);) {
    std::unique_ptr<Heard>& heard = processes_[beat.pid];
    if (!heard) heard = std::make_unique<Heard>();
    heard->beat = beat;
    heard->at = now;
  }
  // One that has ended stays until the supervisor collects it, so a stuck supervisor shows too.
  std::erase_if(processes_, [](const auto& process) { return kill(process.first, 0) != 0; });

  HostHealth health;
  std::vector<std::string> descriptions;
  for (const auto& [pid, heard] : processes_) {
    if (now - heard->at > kLongestSilence) {
      health.liveness = Unavailable("the process for {} has been silent for over {}",
                                    heard->beat.device, absl::FormatDuration(kLongestSilence));
    } else if (heard->beat.phase == kOpening && now - heard->first_at > kLongestOpening) {
      health.liveness = Unavailable("{} has not opened in {}", heard->beat.device,
                                    absl::FormatDuration(kLongestOpening));
    }
    health.open_devices += heard->beat.phase != kOpening;
    health.working_devices += heard->beat.phase >= kDownloading && heard->beat.phase <= kReady;
    descriptions.push_back(Describe(heard->beat));
  }
  health.summary = descriptions.empty() ? "starting" : absl::StrJoin(descriptions, "; ");
  return health;
}

bool DeviceStatusListener::AskToLeave() {
  const std::lock_guard lock(mutex_);
  bool has_asked = false;
  for (const auto& [pid, heard] : processes_) {
    if (heard->beat.phase >= kJoined) has_asked |= kill(pid, SIGUSR1) == 0;
  }
  return has_asked;
}

}  // namespace plimsoll
