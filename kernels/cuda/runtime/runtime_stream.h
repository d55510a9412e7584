// A card's main stream, which the kernels, cuBLAS and NCCL share.
#ifndef PLIMSOLL_KERNELS_CUDA_RUNTIME_RUNTIME_STREAM_H_
#define PLIMSOLL_KERNELS_CUDA_RUNTIME_RUNTIME_STREAM_H_

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cuda/stream.h"

namespace plimsoll::cuda {

// Owns a handle of one of NVIDIA's libraries.
template <typename Handle, auto kDestroy>
struct Destroyer {
  void operator()(Handle handle) const { kDestroy(handle); }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Handle, kDestroy>>;

// `doing` finishes the sentence "CUDA failed while ...".
absl::Status CudaStatus(cudaError_t error, std::string_view doing);

// Queued work that depends on other processes, and so may never end.
class Peers {
 public:
  virtual ~Peers() = default;
  virtual bool empty() const = 0;
  // An error once it is no use to wait for the stream.
  virtual absl::Status Check() = 0;
  // Makes all such work end, with garbage for its results.
  virtual void Abort() = 0;
  // Makes the main stream wait for such work on other streams.
  virtual void RejoinAll() = 0;
};

class RuntimeStream {
 public:
  static absl::StatusOr<std::unique_ptr<RuntimeStream>> Create(int ordinal);

  // Makes the card the calling thread's current one.
  void Select() const;
  // The stream, for anything but our own kernels.
  cudaStream_t Use();
  // Keeps the first failure.
  void Check(const absl::Status& status) { status_.Update(status); }
  void Check(cudaError_t error, std::string_view doing) { Check(CudaStatus(error, doing)); }
  const absl::Status& status() const { return status_; }

  void Launch(const Kernel& kernel, const LaunchShape& shape, const void* parameters);
  // Null takes them back.
  void SetPeers(Peers* peers) { peers_ = peers; }
  // A failure of the peers does not stick, and leaves work queued.
  absl::Status Synchronize();
  // Leaves nothing queued, even if the peers must be given up. It goes before any call that waits
  // and cannot be interrupted, such as cudaFree.
  void Drain();
  absl::Status Record(int key, const std::function<absl::Status()>& work);
  absl::Status Replay(int key);
  void ForgetRecordings();
  // As in OffloadSupport.
  absl::Status OnHost(std::function<absl::Status()> work);

 private:
  struct Segment {
    Owned<cudaGraphExec_t, cudaGraphExecDestroy> graph;
    std::function<absl::Status()> then;  // On the host. Empty in the last.
  };
  using Recording = std::vector<Segment>;

  RuntimeStream(int ordinal, cudaStream_t stream) : ordinal_(ordinal), stream_(stream) {}

  absl::StatusOr<Recording> Capture(const std::function<absl::Status()>& work);
  absl::Status BeginSegment();
  // Adds it to `capturing_`, unless `status` or anything since its beginning has failed.
  absl::Status EndSegment(absl::Status status);
  // Returns the peers' failure. The card's own goes into `status_`.
  absl::Status Await();

  int ordinal_;
  bool last_may_overlap_ = false;
  absl::Status status_;
  Peers* peers_ = nullptr;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::map<int, Recording> recordings_;
  Recording* capturing_ = nullptr;
  bool is_segment_open_ = false;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_RUNTIME_RUNTIME_STREAM_H_
