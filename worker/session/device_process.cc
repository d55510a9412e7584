#include "worker/session/device_process.h"

#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"
#include "proto/device_rates.h"
#include "worker/delivery/cache_folder.h"
#include "worker/delivery/supply.h"
#include "worker/links/nccl_environment.h"
#include "worker/links/peer_sockets.h"
#include "worker/process/child_process.h"
#include "worker/process/device_status.h"
#include "worker/session/coordinator_stream.h"
#include "worker/session/session.h"
#include "worker/tuning/tuner.h"

namespace plimsoll {
namespace {

constexpr absl::Duration kRedialPause = absl::Milliseconds(500);

// For a worker that does not go with the cluster as it is now, as during a rolling upgrade.
constexpr absl::Duration kMismatchPause = absl::Seconds(3);

bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsUnimplemented(status);
}

bool IsMismatch(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsFailedPrecondition(status);
}

// 0 unless the supervisor has set it.
int NumberFromSupervisor(const char* variable) {
  int number = 0;
  return absl::SimpleAtoi(absl::NullSafeStringView(std::getenv(variable)), &number) ? number : 0;
}

// The number of --advertise, or nothing without one.
absl::StatusOr<std::string> AdvertisedAddress(const JoinOptions& options) {
  if (options.advertise.empty()) return "";
  const absl::StatusOr<Route> route = RouteTo({options.advertise, kDefaultGrpcPort});
  const absl::Status usable = route.ok() ? CheckOwnAddress(route->remote) : route.status();
  if (!usable.ok()) return InvalidArgument("--advertise: {}", Message(usable));
  return route->remote;
}

}  // namespace

absl::Status RunDeviceProcess(const DeviceSpec& device, const JoinOptions& options) {
  ReserveNcclEnvironment();
  const DeviceStatusReporter status_reporter(device.Id());
  ASSIGN_OR_RETURN(const std::string advertised, AdvertisedAddress(options));
  ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, OpenDevice(device));
  CatchLeaveSignal();
  Tuner tuner(device, *backend, CacheDirOrDefault(options.cache_dir));
  DeviceState state(*backend);
  state.prove_kernels = [&](const ModelSpec& model, const Shard& shard, const Limits& limits) {
    absl::Status prepared = tuner.Prepare(model, shard, limits);
    state.rates = tuner.rates();
    return prepared;
  };
  const std::string coordinator = options.coordinator.ToString();
  bool has_complained = false;
  bool has_joined = false;
  std::string mismatch;  // The last that was logged.
  while (true) {
    DeviceStatusReporter::NoteDialling();
    while (IsLeaving()) pause();  // Until the daemon ends it.
    v1::WorkerMessage message;
    v1::Hello& hello = *message.mutable_hello();
    RETURN_IF_ERROR(Introduce(device, *backend, hello));
    AddRates(tuner.rates(), *hello.mutable_device());
    hello.set_supervisor_pid(getppid());
    hello.set_crashed_pid(NumberFromSupervisor(kCrashedPidVariable));
    hello.set_device_number(NumberFromSupervisor(kDeviceNumberVariable));
    hello.set_process_number(NumberFromSupervisor(kProcessNumberVariable));
    hello.set_is_rejoining(has_joined);
    hello.set_shard_bytes(state.shard_bytes());
    if (state.shard) hello.mutable_label()->ParseFromString(state.shard->label);
    hello.mutable_device()->set_free_bytes(hello.device().free_bytes() + state.shard_bytes());
    const absl::StatusOr<Route> route = RouteTo(options.coordinator);
    absl::Status ending = route.status();
    if (route.ok()) {
      hello.set_address(advertised.empty() ? route->local : advertised);
      hello.set_coordinator_address(route->remote);
      ASSIGN_OR_RETURN(const auto stream, CoordinatorStream::Open(options, message));
      const auto on_accepted = [&] {
        LogInfo("{} joined the coordinator at {}", device.Id(), coordinator);
        has_complained = false;
        has_joined = true;
        mismatch.clear();
        DeviceStatusReporter::NoteJoined();
      };
      ending = RunSession(state, *stream, on_accepted, SupplyFromCoordinator(options));
    }
    if (IsLeaving()) continue;
    if (IsRefusal(ending)) {
      return WithContext(ending, fmt::format("cannot join {}", coordinator));
    }
    if (IsMismatch(ending)) {
      if (std::exchange(mismatch, Message(ending)) != Message(ending)) {
        LogWarning("{} cannot join {}, and keeps trying: {}", device.Id(), coordinator, mismatch);
      }
    } else if (!std::exchange(has_complained, true)) {
      LogWarning("{} has no coordinator at {}, and keeps trying: {}", device.Id(), coordinator,
                 Message(ending));
    }
    absl::SleepFor(IsMismatch(ending) ? kMismatchPause : kRedialPause);
  }
}

}  // namespace plimsoll
