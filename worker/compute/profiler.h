#ifndef PLIMSOLL_WORKER_COMPUTE_PROFILER_H_
#define PLIMSOLL_WORKER_COMPUTE_PROFILER_H_

#include <map>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "base/clock.h"
#include "kernels/forwarding_backend.h"
#include "kernels/row_operations.h"
#include "kernels/stream_operations.h"

namespace plimsoll {

// Adds up the time of each operation while it is on. It then waits for every operation and replays
// nothing, so on a GPU the times include launch gaps that a normal step hides.
class Profiler : public ForwardingBackend {
 public:
  using Times = std::map<std::string, absl::Duration>;
  using ForwardingBackend::ForwardingBackend;

  // Returns the times since the last call.
  Times Switch(bool on) {
    on_ = on;
    return std::exchange(times_, {});
  }

  // Gives the part of a step that no operation accounts for a name.
  template <typename Work>
  absl::Status TimeStep(const Work& work) {
    if (!on_) return work();
    const absl::Time start = MonotonicNow();
    in_step_ = absl::ZeroDuration();
    absl::Status status = work();
    times_["links and copies"] += MonotonicNow() - start - in_step_;
    return status;
  }

  // Also for a part of the step that ran on another back end.
  void Book(const char* name, absl::Duration taken) {
    if (!on_) return;
    times_[name] += taken;
    in_step_ += taken;
  }

  void Queue(Operation operation) override {
    if (!on_) return inner().Queue(operation);
    Synchronize().IgnoreError();  // A failure sticks, and the step reports it.
    const absl::Time start = MonotonicNow();
    inner().Queue(operation);
    Synchronize().IgnoreError();
    Book(std::visit([](const auto* args) -> const char* { return args->kName; }, operation),
         MonotonicNow() - start);
  }
  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    return on_ ? work() : inner().Replay(key, work);
  }

 private:
  bool on_ = false;
  Times times_;
  absl::Duration in_step_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_PROFILER_H_
