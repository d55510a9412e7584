#ifndef PLIMSOLL_WORKER_COMPUTE_PROGRESS_METER_H_
#define PLIMSOLL_WORKER_COMPUTE_PROGRESS_METER_H_

#include <pthread.h>

#include <atomic>
#include <ctime>
#include <stop_token>
#include <utility>

#include "absl/time/time.h"
#include "kernels/forwarding_backend.h"
#include "kernels/row_operations.h"

namespace plimsoll {

// Tells a slow device from a stuck one, and cuts short the work of an epoch that has ended.
//
// A CPU makes progress while the thread that drives it uses processor time, however long one
// operation takes and however busy the machine is. A GPU's thread spins while it waits, so there
// only work that has finished counts, and a large step is waited for every few layers.
class ProgressMeter : public ForwardingBackend {
 public:
  // On the thread that will drive the device.
  explicit ProgressMeter(Backend& inner)
      : ForwardingBackend(inner), is_cpu_(inner.info().kind == DeviceKind::kCpu) {
    pthread_getcpuclockid(pthread_self(), &thread_clock_);
  }

  // Rises while the device makes progress. From any thread.
  int64_t progress() const {
    timespec used{};
    if (is_cpu_) clock_gettime(thread_clock_, &used);
    return waits_ + absl::ToInt64Microseconds(absl::DurationFromTimespec(used));
  }

  // From then on a CPU leaves out its operations. Its links refuse to send the result; a
  // GPU's would not, so it computes to the end.
  void SkipWorkAfter(std::stop_token epoch_ended) {
    if (is_cpu_) epoch_ended_ = std::move(epoch_ended);
  }

  // Before a step: the sum, over its tokens, of the positions that each attends to.
  void SetAttendedPositions(int64_t positions) { attended_positions_ = positions; }

  absl::Status Synchronize() override { return NoteWait(inner().Synchronize()); }
  absl::Status CopyOut(void* host, const void* device, int64_t bytes) override {
    return NoteWait(inner().CopyOut(host, device, bytes));
  }

  void BeginLayer(int tokens, int hidden) override {
    // Nothing may wait while a graph is recorded.
    if (is_cpu_ || is_replaying_) return;
    if (queued_work_ >= kWorkBetweenWaits || queued_operations_ >= kOperationsBetweenWaits) {
      Synchronize().IgnoreError();  // The step's own wait will fail too.
    }
    queued_work_ += int64_t{tokens} * hidden * hidden;
  }

  void Queue(Operation operation) override {
    if (!is_cpu_ && !is_replaying_) {
      ++queued_operations_;
      if (const auto* const* attend = std::get_if<const AttendArgs*>(&operation)) {
        queued_work_ +=
            attended_positions_ * (*attend)->heads * (*attend)->cache.head_dim / kAttendedPerWeight;
      } else if (const auto* const* rows = std::get_if<const AttendRowsArgs*>(&operation)) {
        queued_work_ +=
            attended_positions_ * (*rows)->heads * (*rows)->key_dim / kAttendedPerWeight;
      }
    }
    if (!has_failed_ && !epoch_ended_.stop_requested()) inner().Queue(operation);
  }

  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    return WithoutWaits(&Backend::Replay, key, work);
  }
  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    return WithoutWaits(&Backend::Record, key, work);
  }

 private:
  // In tokens x hidden width squared: four layers of a 70B model at 512 tokens. That is
  // milliseconds on the fastest card, beside which a wait costs little, and under a second on the
  // slowest.
  static constexpr int64_t kWorkBetweenWaits = int64_t{1} << 37;

  // Attention does a sixth of the arithmetic for each unit, but less efficiently.
  static constexpr int kAttendedPerWeight = 2;

  // A stream holds about a thousand launches, and an operation has 15 on average. Behind a
  // collective whose peer is lost, the next one would block, and only a wait can be given up.
  static constexpr int kOperationsBetweenWaits = 60;

  template <typename Call>
  absl::Status WithoutWaits(Call call, int key, const std::function<absl::Status()>& work) {
    is_replaying_ = true;
    absl::Status status = (inner().*call)(key, work);
    is_replaying_ = false;
    return status;
  }

  absl::Status NoteWait(absl::Status status) {
    queued_work_ = 0;
    queued_operations_ = 0;
    has_failed_ = !status.ok();
    ++waits_;
    return status;
  }

  const bool is_cpu_;
  clockid_t thread_clock_{};
  std::atomic<int64_t> waits_ = 0;
  int64_t queued_work_ = 0;
  int64_t attended_positions_ = 0;
  int queued_operations_ = 0;
  bool has_failed_ = false;  // The last wait did, and so will the next while its cause lasts.
  bool is_replaying_ = false;
  std::stop_token epoch_ended_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_PROGRESS_METER_H_
