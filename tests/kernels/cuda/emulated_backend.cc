#include "tests/kernels/cuda/emulated_backend.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/kernels/cuda/block_model.h"
#include "tests/kernels/cuda/gemm_model.h"

namespace plimsoll::cuda {
namespace {

constexpr int64_t kMemoryBytes = 8 * kGiB;

// Work runs as late as a card might run it: when the host waits for it.
class EmulatedDevice final : public Device {
 public:
  explicit EmulatedDevice(const DeviceLimits& limits, LaunchWatcher watcher = nullptr)
      : limits_(limits),
        watcher_(std::move(watcher)),
        info_{.kind = DeviceKind::kCuda,
              .name = fmt::format("Emulated sm_{}", limits.architecture),
              .compute_capability = limits.architecture,
              .multiprocessors = limits.multiprocessors} {}

  const DeviceLimits& limits() const override { return limits_; }
  const DeviceInfo& info() const override { return info_; }
  DeviceNetwork* network() override { return nullptr; }
  absl::StatusOr<MemoryInfo> Memory() override { return MemoryInfo{kMemoryBytes, free_bytes_}; }

  // The buffer ends, to within its alignment, at a page that cannot be touched.
  absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) override {
    if (bytes > free_bytes_) return ResourceExhausted("{} has no {} bytes free", info_.name, bytes);
    const int64_t page = getpagesize(), usable = RoundUp(bytes, page);
    void* pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    std::byte* first = static_cast<std::byte*>(pages) + page;
    if (pages == MAP_FAILED || mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) {
      return ResourceExhausted("the host has no {} bytes free", bytes);
    }
    std::memset(first, 0xff, usable);
    free_bytes_ -= bytes;
    return DeviceBuffer(first + usable - RoundUp(bytes, kDeviceAlignment),
                        [=, this](std::byte* /*data*/) {
                          RunUntil(queued_);
                          munmap(pages, usable + 2 * page);
                          free_bytes_ += bytes;
                        });
  }

  std::byte* AcquireStaging(int slot) override {
    RunUntil(released_at_[slot]);
    return staging_.get() + slot * kStagingBytes;
  }

  void ReleaseStaging(int slot) override { released_at_[slot] = queued_; }

  void CopyToDevice(void* device, const std::byte* staging, int64_t bytes) override {
    if (recording_ != nullptr) status_.Update(Internal("a copy was made during a recording"));
    Queue([=] { std::memcpy(device, staging, bytes); });
  }

  void CopyToHost(std::byte* staging, const void* device, int64_t bytes) override {
    Queue([=] { std::memcpy(staging, device, bytes); });
  }

  absl::StatusOr<DeviceBuffer> Pin(DeviceBuffer memory, int64_t /*bytes*/) override {
    const auto free = memory.get_deleter();
    return DeviceBuffer(memory.release(), [this, free](std::byte* data) {
      RunUntil(queued_);
      free(data);
    });
  }

  // tests/simulated has the model of a second stream. Here an upload takes its turn.
  void StartUpload(int /*lane*/, std::span<const PinnedCopy> copies) override {
    for (const auto& [device, pinned, bytes] : copies) CopyToDevice(device, pinned, bytes);
  }
  void AwaitUpload(int /*lane*/) override {}

  absl::Status OnHost(std::function<absl::Status()> work) override {
    if (recording_ == nullptr) return work();
    recording_->push_back({.on_host = std::move(work)});
    return absl::OkStatus();
  }

  void Zero(void* device, int64_t bytes) override {
    Queue([=] { std::memset(device, 0, bytes); });
  }

  void Launch(const Kernel& kernel, const LaunchShape& shape, const void* parameters) override {
    if (watcher_) return watcher_(kernel, shape, parameters);
    const auto* first = static_cast<const std::byte*>(parameters);
    Queue([=, this, copy = std::vector(first, first + kernel.parameter_bytes)] {
      model::RunGrid(limits_, kernel, shape, copy.data());
    });
  }

  void Gemm(const GemmArgs& args) override {
    const int oldest = args.type == TensorType::kBF16 ? 80 : args.type == TensorType::kF16 ? 70 : 0;
    if (limits_.architecture < oldest) {
      status_.Update(Internal("{} has no fast {} product", info_.name, InfoOf(args.type).name));
    }
    if (std::min(args.weight_stride, args.x_stride) < args.columns || args.out_stride < args.rows) {
      status_.Update(Internal("cuBLAS refuses a stride that is less than its row"));
    }
    if (watcher_) return watcher_({.name = "cublas"}, {}, &args);
    Queue([=] { RunGemm(args); });
  }

  absl::Status Synchronize() override {
    if (recording_ != nullptr) status_.Update(Internal("the host waited during a recording"));
    RunUntil(queued_);
    return status_;
  }

  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    if (recordings_.contains(key)) return absl::OkStatus();
    std::vector<Recorded> recording;
    recording_ = &recording;
    const absl::Status status = work();
    recording_ = nullptr;
    if (status.ok()) recordings_[key] = std::move(recording);
    return status;
  }

  absl::Status Replay(int key) override {
    for (const auto& [on_card, on_host] : recordings_.at(key)) {
      if (on_card) Queue(on_card);
      if (on_host) RETURN_IF_ERROR(on_host());
    }
    return status_;
  }

  void ForgetRecordings() override { recordings_.clear(); }

 private:
  using Work = std::function<void()>;
  // One or the other.
  struct Recorded {
    Work on_card;
    std::function<absl::Status()> on_host;
  };

  void Queue(Work work) {
    if (recording_ != nullptr) return recording_->push_back({std::move(work)});
    queue_.push_back(std::move(work));
    ++queued_;
  }

  // Until the first `count` items that were ever queued have run.
  void RunUntil(int64_t count) {
    for (; queued_ - std::ssize(queue_) < count; queue_.pop_front()) queue_.front()();
  }

  DeviceLimits limits_;
  LaunchWatcher watcher_;
  DeviceInfo info_;
  int64_t free_bytes_ = kMemoryBytes;
  absl::Status status_;
  std::unique_ptr<std::byte[]> staging_ =
      std::make_unique_for_overwrite<std::byte[]>(kStagingSlots * kStagingBytes);
  int64_t released_at_[kStagingSlots] = {};
  std::deque<Work> queue_;
  int64_t queued_ = 0;
  std::vector<Recorded>* recording_ = nullptr;
  std::map<int, std::vector<Recorded>> recordings_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateEmulatedBackend(const DeviceLimits& limits) {
  return CreateBackendOn(std::make_unique<EmulatedDevice>(limits));
}

absl::StatusOr<std::unique_ptr<Backend>> CreateWatchedBackend(const DeviceLimits& limits,
                                                              LaunchWatcher watcher) {
  return CreateBackendOn(std::make_unique<EmulatedDevice>(limits, std::move(watcher)));
}

}  // namespace plimsoll::cuda
