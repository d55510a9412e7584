// How a host's daemon knows what its device processes are doing, whatever the coordinator and the
// other hosts do: each sends it a datagram twice a second.
#ifndef PLIMSOLL_WORKER_PROCESS_DEVICE_STATUS_H_
#define PLIMSOLL_WORKER_PROCESS_DEVICE_STATUS_H_

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace plimsoll {
namespace v1 {
class WorkerMessage;
}  // namespace v1

// The end in a device's process, which has one. The static calls may come from any thread.
class DeviceStatusReporter {
 public:
  explicit DeviceStatusReporter(const std::string& device);

  // The device is open, and no coordinator has accepted it.
  static void NoteDialling();
  static void NoteJoined();
  // Follows a load by what the coordinator is told.
  static void NoteReply(const v1::WorkerMessage& message);

 private:
  std::jthread thread_;
};

struct HostHealth {
  // Not OK when a process that has stopped cannot be replaced, or one never opens its device, as
  // happens when the driver hangs. Other work that is stuck is the Watchdog's to end.
  absl::Status liveness;
  int open_devices = 0;
  int working_devices = 0;  // They hold a shard, or are loading one.
  std::string summary;      // "cuda:0 ready; cuda:1 loading 40%"
};

// The daemon's end. Create it before the processes, which inherit the socket, and before any
// thread, since it sets a variable of the environment.
class DeviceStatusListener {
 public:
  static absl::StatusOr<std::unique_ptr<DeviceStatusListener>> Create();
  ~DeviceStatusListener();

  // Takes in what has arrived. Call it several times a second; any thread may.
  HostHealth Health();
  // Has each process that a coordinator has accepted give up its part of the plan, and dial no
  // more. May be repeated. False once there is none, as of the last call of Health.
  bool AskToLeave();

 private:
  struct Heard;

  DeviceStatusListener(int receiver, int sender);

  const int receiver_;
  const int sender_;
  std::mutex mutex_;
  std::map<pid_t, std::unique_ptr<Heard>> processes_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_PROCESS_DEVICE_STATUS_H_
