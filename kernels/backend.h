// The one interface over which the forward pass is written.
#ifndef PLIMSOLL_KERNELS_BACKEND_H_
#define PLIMSOLL_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/communicator.h"
#include "kernels/kernel_paths.h"
#include "kernels/operations.h"
#include "kernels/product_thresholds.h"

namespace plimsoll {

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;            // "NVIDIA GeForce RTX 3090", "CPU (AVX2, 8 threads)"
  std::string uuid;            // Tells two workers that share a card; empty for a CPU.
  int compute_capability = 0;  // 86 for sm_86
  int threads = 0;             // CPU only
  int multiprocessors = 0;     // GPU only, as are the rest
  double bandwidth_bytes_per_second = 0;
  bool has_display = false;
  bool overlaps_kernels = false;
  std::string driver_release;   // "535.183.01"; empty if the driver does not say.
  int driver_cuda_version = 0;  // The newest CUDA that the driver runs: 12020 for 12.2.
  int cuda_version = 0;         // Of the module's own runtime.
  int nccl_version = 0;
  int64_t context_bytes = 0;  // What the context, kernel images and cuBLAS took, as measured.
};

struct MemoryInfo {
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // Now, with the libraries warm.
};

// Frees its memory when destroyed, which must be before its back end is.
using DeviceBuffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Collectives from the device's own library.
class DeviceNetwork {
 public:
  virtual ~DeviceNetwork() = default;
  // Rank 0 makes a ticket for each group, and the others are handed it.
  virtual absl::StatusOr<std::string> NewTicket() = 0;
  // Blocks until all ranks have joined. Soon after `give_up` is requested, the back end stops
  // waiting for the peers. Its waits then fail, as they do after an error of the communicator,
  // until the communicator is destroyed.
  virtual absl::StatusOr<std::unique_ptr<Communicator>> Join(const std::string& ticket, int rank,
                                                             int size, std::stop_token give_up) = 0;
};

class OffloadSupport;

// One device, used from one thread. Calls that return nothing are queued in order; the first
// failure among them sticks, and Synchronize reports it. Only Allocate takes device memory, and
// recording.
class Backend {
 public:
  // The most that one call of UploadRows takes.
  static constexpr int64_t kMaxUploadBytes = int64_t{16} << 20;
  static constexpr int kUploadRowMultiple = 32;

  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;
  virtual absl::StatusOr<MemoryInfo> Memory() = 0;
  // Null for a device whose memory is the host's.
  virtual DeviceNetwork* network() = 0;
  // Null for a device that has one way to do each operation.
  virtual PathSwitches* paths() { return nullptr; }
  // Null for such a device too. Change them only while it has no recordings.
  virtual ProductThresholds* thresholds() { return nullptr; }
  // Null for a device whose memory is the host's.
  virtual OffloadSupport* offload_support() { return nullptr; }

  // Zeroed, really backed by memory, and aligned to kDeviceAlignment.
  virtual absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) = 0;
  // Lends WorkspaceBytes(kind, shape) zeroed bytes to the operations, and forgets every recording.
  // Null takes the memory back. Weights that an operation has read stay allocated until then,
  // since a GPU may fetch them ahead of a later step.
  virtual void SetWorkspace(std::byte* workspace, const WorkspaceShape& shape) = 0;

  // Packs whole rows, given in the file's format, into `matrix`. `first_row` is a multiple of
  // kUploadRowMultiple, and so is the count unless these are the last rows. Like CopyIn, it has
  // finished with the host memory when it returns.
  virtual void UploadRows(const Matrix& matrix, int first_row, std::span<const std::byte> rows) = 0;
  virtual void CopyIn(void* device, const void* host, int64_t bytes) = 0;
  // Waits for everything queued, as Synchronize does.
  virtual absl::Status CopyOut(void* host, const void* device, int64_t bytes) = 0;
  virtual void Zero(void* device, int64_t bytes) = 0;
  // Only reads, as fast as the device can, for measuring its bandwidth. Both arguments are
  // multiples of kDeviceAlignment.
  virtual void ReadThrough(const std::byte* device, int64_t bytes) = 0;
  virtual absl::Status Synchronize() = 0;

  virtual void Queue(Operation operation) = 0;
  void Embed(const EmbedArgs& args) { Queue(&args); }
  void Qkv(const QkvArgs& args) { Queue(&args); }
  void Attend(const AttendArgs& args) { Queue(&args); }
  void DeltaNet(const DeltaNetArgs& args) { Queue(&args); }
  void ProjectNormed(const ProjectNormedArgs& args) { Queue(&args); }
  void Gate(const GateArgs& args) { Queue(&args); }
  void Project(const ProjectArgs& args) { Queue(&args); }
  void GateUp(const GateUpArgs& args) { Queue(&args); }
  void Experts(const ExpertsArgs& args) { Queue(&args); }
  void AddNormed(const AddNormedArgs& args) { Queue(&args); }
  void Convert(const ConvertArgs& args) { Queue(&args); }
  void Logits(const LogitsArgs& args) { Queue(&args); }
  void Sample(const SampleArgs& args) { Queue(&args); }
  void ProjectHeads(const ProjectHeadsArgs& args) { Queue(&args); }
  void FinishHeads(const FinishHeadsArgs& args) { Queue(&args); }
  void AttendRows(const AttendRowsArgs& args) { Queue(&args); }
  void ChooseKeys(const ChooseKeysArgs& args) { Queue(&args); }
  void Streams(const StreamsArgs& args) { Queue(&args); }
  void Ngram(const NgramArgs& args) { Queue(&args); }

  // Comes before each layer's operations, for a back end that watches another.
  virtual void BeginLayer(int /*tokens*/, int /*hidden*/) {}

  // Has the effect of calling `work`, which may queue operations, Zero and the collectives of
  // network(). The caller promises that every `work` with this key makes the same calls with the
  // same arguments, so a GPU records it once as a graph. Only device memory's contents may differ.
  virtual absl::Status Replay(int key, const std::function<absl::Status()>& work) = 0;
  // Makes Replay's recording ahead of time, and runs nothing. A failure does not stick, unless it
  // is a communicator's.
  virtual absl::Status Record(int /*key*/, const std::function<absl::Status()>& /*work*/) {
    return absl::OkStatus();
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_BACKEND_H_
