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
  void Embed(const EmbedArgs& args) override { inner_.Embed(args); }
  void Qkv(const QkvArgs& args) override { inner_.Qkv(args); }
  void Attend(const AttendArgs& args) override { inner_.Attend(args); }
  void Project(const ProjectArgs& args) override { inner_.Project(args); }
  void GateUp(const GateUpArgs& args) override { inner_.GateUp(args); }
  void Experts(const ExpertsArgs& args) override { inner_.Experts(args); }
  void AddNormed(const AddNormedArgs& args) override { inner_.AddNormed(args); }
  void Logits(const LogitsArgs& args) override { inner_.Logits(args); }
  void Sample(const SampleArgs& args) override { inner_.Sample(args); }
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
