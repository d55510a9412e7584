#ifndef PLIMSOLL_WORKER_COMPUTE_PROFILER_H_
#define PLIMSOLL_WORKER_COMPUTE_PROFILER_H_

#include <map>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "base/clock.h"
#include "kernels/forwarding_backend.h"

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

  void Embed(const EmbedArgs& args) override { Time("embed", &Backend::Embed, args); }
  void Qkv(const QkvArgs& args) override { Time("norm, QKV, RoPE", &Backend::Qkv, args); }
  void Attend(const AttendArgs& args) override { Time("attention", &Backend::Attend, args); }
  void Project(const ProjectArgs& args) override { Time("output, down", &Backend::Project, args); }
  void GateUp(const GateUpArgs& args) override { Time("norm, gate, up", &Backend::GateUp, args); }
  void Experts(const ExpertsArgs& args) override { Time("experts", &Backend::Experts, args); }
  void AddNormed(const AddNormedArgs& args) override {
    Time("norm, add", &Backend::AddNormed, args);
  }
  void Logits(const LogitsArgs& args) override { Time("norm, head", &Backend::Logits, args); }
  void Sample(const SampleArgs& args) override { Time("sample", &Backend::Sample, args); }
  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    return on_ ? work() : inner().Replay(key, work);
  }

 private:
  template <typename Args>
  void Time(const char* name, void (Backend::*operation)(const Args&), const Args& args) {
    if (!on_) return (inner().*operation)(args);
    Synchronize().IgnoreError();  // A failure sticks, and the step reports it.
    const absl::Time start = MonotonicNow();
    (inner().*operation)(args);
    Synchronize().IgnoreError();
    const absl::Duration taken = MonotonicNow() - start;
    times_[name] += taken;
    in_step_ += taken;
  }

  bool on_ = false;
  Times times_;
  absl::Duration in_step_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_PROFILER_H_
