#include "kernels/cuda/cuda_backend.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "base/status.h"
#include "kernels/cuda/footprint.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/mixtures.h"
#include "kernels/cuda/products.h"
#include "kernels/cuda/tiers.h"
#include "kernels/cuda/weight_order.h"
#include "kernels/row_operations.h"
#include "kernels/stream_operations.h"

namespace plimsoll::cuda {
namespace {

// Hands out pinned memory from the device's slots in turn, and waits only when it comes round to a
// slot whose copies are still queued.
class StagingRing {
 public:
  explicit StagingRing(Device& device) : device_(device), slot_memory_(device.AcquireStaging(0)) {}

  // At most Device::kStagingBytes. Queue the copy that uses them before the next call.
  std::byte* Take(int64_t bytes) {
    if (used_bytes_ + bytes > Device::kStagingBytes) {
      device_.ReleaseStaging(slot_);
      slot_ = (slot_ + 1) % Device::kStagingSlots;
      slot_memory_ = device_.AcquireStaging(slot_);
      used_bytes_ = 0;
    }
    return slot_memory_ + std::exchange(used_bytes_, used_bytes_ + RoundUp(bytes, 256));
  }

 private:
  Device& device_;
  std::byte* slot_memory_;
  int slot_ = 0;
  int64_t used_bytes_ = 0;
};

class CardOffloadSupport final : public OffloadSupport {
 public:
  explicit CardOffloadSupport(Device& device) : device_(device) {}

  absl::StatusOr<DeviceBuffer> Pin(DeviceBuffer memory, int64_t bytes) override {
    return device_.Pin(std::move(memory), bytes);
  }
  void StartUpload(int lane, std::span<const PinnedCopy> copies) override {
    device_.StartUpload(lane, copies);
  }
  void AwaitUpload(int lane) override { device_.AwaitUpload(lane); }
  void Repack(const MatrixStack& from, const MatrixStack& to, int count) override {
    LaunchRepack(device_, from, to, count);
  }
  absl::Status OnHost(std::function<absl::Status()> work) override {
    return device_.OnHost(std::move(work));
  }

 private:
  Device& device_;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(std::unique_ptr<Device> device, DeviceBuffer file_blocks)
      : device_(std::move(device)), staging_(*device_), file_blocks_(std::move(file_blocks)) {
    device_->thresholds() = DefaultThresholds(device_->limits());
  }

  const DeviceInfo& info() const override { return device_->info(); }
  absl::StatusOr<MemoryInfo> Memory() override { return device_->Memory(); }
  DeviceNetwork* network() override { return device_->network(); }
  PathSwitches* paths() override { return &device_->paths(); }
  ProductThresholds* thresholds() override { return &device_->thresholds(); }
  OffloadSupport* offload_support() override { return &offload_support_; }

  absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) override {
    ASSIGN_OR_RETURN(DeviceBuffer buffer, device_->Allocate(bytes));
    Zero(buffer.get(), bytes);
    RETURN_IF_ERROR(Synchronize());
    return buffer;
  }

  void SetWorkspace(std::byte* memory, const WorkspaceShape& shape) override {
    device_->ForgetRecordings();
    if (std::exchange(lent_, memory) != memory) weight_order_ = {};
    shape_ = {};
    workspace_ = {};
    if (memory == nullptr) return;
    const WorkspaceLayout layout = LayOutWorkspace(shape);
    shape_ = shape;
    workspace_ = {.counters = reinterpret_cast<uint32_t*>(memory + layout.counters),
                  .token_scales = reinterpret_cast<float*>(memory + layout.token_scales),
                  .activations = memory + layout.activations,
                  .products = reinterpret_cast<float*>(memory + layout.products),
                  .routing = {reinterpret_cast<float*>(memory + layout.expert_scores),
                              reinterpret_cast<Choice*>(memory + layout.expert_choices),
                              reinterpret_cast<int32_t*>(memory + layout.expert_order),
                              reinterpret_cast<ExpertTile*>(memory + layout.expert_tiles)},
                  .scratch = memory + layout.scratch,
                  .scratch_bytes = layout.total_bytes - layout.scratch};
  }

  void UploadRows(const Matrix& matrix, int first_row, std::span<const std::byte> rows) override {
    const TensorTypeInfo& type = InfoOf(matrix.type);
    const int64_t blocks = std::ssize(rows) / type.block_bytes;
    const int64_t first_block = int64_t{first_row} * (matrix.columns / type.block_values);
    if (type.block_values == 1) {
      return CopyIn(matrix.data + first_block * type.block_bytes, rows.data(), std::ssize(rows));
    }
    const int64_t blocks_at_once = Device::kStagingBytes / type.block_bytes;
    for (int64_t done = 0; done < blocks; done += blocks_at_once) {
      const int64_t count = std::min(blocks_at_once, blocks - done);
      CopyIn(file_blocks_.get(), rows.data() + done * type.block_bytes, count * type.block_bytes);
      LaunchPack(*device_, matrix, (first_block + done) * type.block_values,
                 count * type.block_values, file_blocks_.get());
    }
  }

  void CopyIn(void* device, const void* host, int64_t bytes) override {
    for (int64_t done = 0; done < bytes; done += Device::kStagingBytes) {
      const int64_t count = std::min(Device::kStagingBytes, bytes - done);
      std::byte* pinned = staging_.Take(count);
      std::memcpy(pinned, static_cast<const std::byte*>(host) + done, count);
      device_->CopyToDevice(static_cast<std::byte*>(device) + done, pinned, count);
    }
  }

  absl::Status CopyOut(void* host, const void* device, int64_t bytes) override {
    if (bytes == 0) return Synchronize();
    for (int64_t done = 0; done < bytes; done += Device::kStagingBytes) {
      const int64_t count = std::min(Device::kStagingBytes, bytes - done);
      std::byte* pinned = staging_.Take(count);
      device_->CopyToHost(pinned, static_cast<const std::byte*>(device) + done, count);
      RETURN_IF_ERROR(Synchronize());
      std::memcpy(static_cast<std::byte*>(host) + done, pinned, count);
    }
    return absl::OkStatus();
  }

  void Zero(void* device, int64_t bytes) override {
    if (bytes > 0) device_->Zero(device, bytes);
  }

  void ReadThrough(const std::byte* device, int64_t bytes) override {
    LaunchReadThrough(*device_, device, bytes);
  }

  absl::Status Synchronize() override {
    RETURN_IF_ERROR(device_->Synchronize());
    if (device_->paths().ran_out) {
      return FailedPrecondition("every kernel that could do an operation has been turned off");
    }
    return misuse_;
  }

  void Queue(Operation operation) override {
    const std::optional<Matrix> next = weight_order_.Advance(operation);
    workspace_.upcoming = next && device_->paths().Take(KernelPath::kPrefetch)
                              ? FirstRowsOf(device_->limits(), *next)
                              : Upcoming{};
    std::visit([this](const auto* args) { Execute(*args); }, operation);
  }

  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    if (!device_->paths().Take(KernelPath::kGraphs)) return work();
    RETURN_IF_ERROR(device_->Record(key, work));
    return device_->Replay(key);
  }

  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    return device_->paths().IsOn(KernelPath::kGraphs) ? device_->Record(key, work)
                                                      : absl::OkStatus();
  }

 private:
  void Execute(const EmbedArgs& args) {
    if (args.num_tokens > 0) LaunchEmbed(*device_, args);
  }

  void Execute(const QkvArgs& args) {
    if (Fits(args.batch.num_tokens, 0, args.query.columns)) RunQkv(*device_, workspace_, args);
  }

  void Execute(const AttendArgs& args) {
    if (args.batch.num_tokens == 0) return;
    PathSwitches& paths = device_->paths();
    // A GTX 16 runs mma without tensor cores, and in decoding a tile is mostly padding.
    const bool suits_split = args.batch.num_tokens == args.batch.num_runs &&
                             paths.IsOn(KernelPath::kAttentionSplit) &&
                             info().name.find("GTX") != std::string::npos;
    if (!suits_split && CanAttendInTiles(device_->limits(), args.cache) &&
        paths.Take(KernelPath::kAttentionTiles)) {
      LaunchAttendTiles(*device_, args, workspace_);
    } else if (paths.Take(KernelPath::kAttentionSplit)) {
      LaunchAttendSplit(*device_, args, workspace_);
    } else {
      LaunchAttendPlain(*device_, args);
    }
  }

  void Execute(const ProjectHeadsArgs& args) {
    if (args.num_tokens > 0) LaunchProjectHeads(*device_, args);
  }

  void Execute(const FinishHeadsArgs& args) {
    if (args.batch.num_tokens > 0) LaunchFinishHeads(*device_, args);
  }

  void Execute(const AttendRowsArgs& args) {
    if (args.batch.num_tokens == 0) return;
    PathSwitches& paths = device_->paths();
    RowsMethod method = RowsMethod::kPlain;
    if (CanAttendRowsInTiles(device_->limits(), args) && paths.Take(KernelPath::kAttentionTiles)) {
      method = RowsMethod::kTiles;
    } else if (paths.Take(KernelPath::kAttentionSplit)) {
      method = RowsMethod::kSplit;
    }
    LaunchAttendRows(*device_, args, method, workspace_);
  }

  void Execute(const ChooseKeysArgs& args) {
    if (args.batch.num_tokens > 0) LaunchChooseKeys(*device_, args, workspace_);
  }

  void Execute(const StreamsArgs& args) {
    if (args.num_tokens > 0) LaunchStreams(*device_, args);
  }

  void Execute(const NgramArgs& args) {
    if (args.batch.num_tokens > 0) LaunchNgram(*device_, args);
  }

  void Execute(const DeltaNetArgs& args) {
    if (!Fits(args.batch.num_tokens, 0, 0)) return;
    const bool in_chunks = args.batch.num_tokens > args.batch.num_runs &&
                           device_->paths().Take(KernelPath::kDeltaChunks);
    LaunchDeltaNet(*device_, args, in_chunks, workspace_);
  }

  void Execute(const ProjectNormedArgs& args) {
    if (Fits(args.num_tokens, 0, args.matrices[0].columns))
      RunProjectNormed(*device_, workspace_, args);
  }

  void Execute(const GateArgs& args) {
    if (args.num_tokens > 0) LaunchGate(*device_, args);
  }

  void Execute(const ConvertArgs& args) {
    if (args.rows > 0) LaunchConvert(*device_, args);
  }

  void Execute(const ProjectArgs& args) {
    if (Fits(args.num_tokens, args.weight.rows, args.weight.columns)) {
      RunProject(*device_, workspace_, args);
    }
  }

  void Execute(const GateUpArgs& args) {
    if (Fits(args.num_tokens, args.up.rows, args.up.columns)) RunGateUp(*device_, workspace_, args);
  }

  void Execute(const ExpertsArgs& args) {
    const Matrix& gate = args.gate.first;
    if (args.num_tokens > shape_.step_tokens || args.active > shape_.active_experts ||
        args.experts > shape_.experts || gate.rows > shape_.expert_width ||
        gate.columns > shape_.hidden) {
      misuse_.Update(Internal(
          "{} tokens went to {} of {} experts of {} x {} with a workspace made for {}, {} of {} "
          "and "
          "{} x {}",
          args.num_tokens, args.active, args.experts, gate.rows, gate.columns, shape_.step_tokens,
          shape_.active_experts, shape_.experts, shape_.expert_width, shape_.hidden));
    } else if (args.num_tokens > 0) {
      RunExperts(*device_, workspace_, args);
    }
  }

  void Execute(const AddNormedArgs& args) {
    if (args.num_tokens == 0) return;
    constexpr const int32_t* kAsTheyAre[] = {nullptr};
    LaunchNormalize(*device_, {args.x, nullptr, args.num_tokens, args.hidden, args.norm},
                    kAsTheyAre, {args.out, args.hidden, true});
  }

  void Execute(const LogitsArgs& args) {
    if (Fits(args.num_rows, 0, args.head.columns)) RunLogits(*device_, workspace_, args);
  }

  void Execute(const SampleArgs& args) {
    if (args.vocab > shape_.vocab) {
      misuse_.Update(Internal("a vocabulary of {} was sampled with a workspace made for {}",
                              args.vocab, shape_.vocab));
    } else if (args.num_rows > 0) {
      const bool in_slices = ShouldSampleInSlices(device_->limits(), args, workspace_) &&
                             device_->paths().Take(KernelPath::kSampleSlices);
      (in_slices ? LaunchSampleInSlices : LaunchSample)(*device_, args, workspace_);
    }
  }

  // Whether there is work, and room for it. A card would overrun the workspace without a word.
  bool Fits(int tokens, int product_rows, int columns) {
    const int most_tokens = std::max(shape_.step_tokens, shape_.sampled_rows);
    if (tokens <= most_tokens && product_rows <= shape_.matrix_rows &&
        columns <= shape_.matrix_columns) {
      return tokens > 0;
    }
    misuse_.Update(Internal(
        "{} tokens, {} rows and {} columns were multiplied with a workspace made for {}, {} and {}",
        tokens, product_rows, columns, most_tokens, shape_.matrix_rows, shape_.matrix_columns));
    return false;
  }

  std::unique_ptr<Device> device_;
  CardOffloadSupport offload_support_{*device_};
  StagingRing staging_;
  DeviceBuffer file_blocks_;  // Quantised blocks, between their upload and their packing.
  WorkspaceShape shape_;
  Workspace workspace_;
  const std::byte* lent_ = nullptr;  // The workspace.
  WeightOrder weight_order_;
  absl::Status misuse_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackendOn(std::unique_ptr<Device> device) {
  ASSIGN_OR_RETURN(DeviceBuffer file_blocks, device->Allocate(Device::kStagingBytes));
  return std::make_unique<CudaBackend>(std::move(device), std::move(file_blocks));
}

}  // namespace plimsoll::cuda
