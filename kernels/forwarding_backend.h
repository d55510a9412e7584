#ifndef PLIMSOLL_KERNELS_FORWARDING_BACKEND_H_
#define PLIMSOLL_KERNELS_FORWARDING_BACKEND_H_

#include "kernels/backend.h"

namespace plimsoll {

// The base of a back end that watches another, which must outlive it.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  const DeviceInfo& info() const override { return inner_.info(); }
  absl::StatusOr<MemoryInfo> Memory() override { return inner_.Memory(); }
  DeviceNetwork* network() override { return inner_.network(); }
  PathSwitches* paths() override { return inner_.paths(); }
  ProductThresholds* thresholds() override { return inner_.thresholds(); }
  OffloadSupport* offload_support() override { return inner_.offload_support(); }
  absl::StatusOr<DeviceBuffer> Allocate(int64_t bytes) override { return inner_.Allocate(bytes); }
  void SetWorkspace(std::byte* workspace, const WorkspaceShape& shape) override {
    inner_.SetWorkspace(workspace, shape);
  }
  void UploadRows(const Matrix& matrix, int first_row, std::span<const std::byte> rows) override {
    inner_.UploadRows(matrix, first_row, rows);
  }
  void CopyIn(void* device, const void* host, int64_t bytes) override {
    inner_.CopyIn(device, host, bytes);
  }
  absl::Status CopyOut(void* host, const void* device, int64_t bytes) override {
    return inner_.CopyOut(host, device, bytes);
  }
  void Zero(void* device, int64_t bytes) override { inner_.Zero(device, bytes); }
  void ReadThrough(const std::byte* device, int64_t bytes) override {
    inner_.ReadThrough(device, bytes);
  }
  absl::Status Synchronize() override { return inner_.Synchronize(); }
  void Queue(Operation operation) override { inner_.Queue(operation); }
  void BeginLayer(int tokens, int hidden) override { inner_.BeginLayer(tokens, hidden); }
  absl::Status Replay(int key, const std::function<absl::Status()>& work) override {
    return inner_.Replay(key, work);
  }
  absl::Status Record(int key, const std::function<absl::Status()>& work) override {
    return inner_.Record(key, work);
  }

 protected:
  Backend& inner() { return inner_; }

 private:
  Backend& inner_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_FORWARDING_BACKEND_H_
