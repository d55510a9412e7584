#include "kernels/cuda/runtime/nccl_network.h"

#include <nccl.h>

#include <cstring>
#include <string>

#include "base/status.h"

namespace plimsoll::cuda {
namespace {

// Each channel takes about 12 MiB of device memory for each peer. PCIe uses fewer than this anyway.
constexpr int kMaxChannels = 8;

absl::Status NcclStatus(ncclResult_t result, std::string_view doing) {
  if (result == ncclSuccess) return absl::OkStatus();
  return Unavailable("NCCL failed while {}: {}. {}", doing, ncclGetErrorString(result),
                     ncclGetLastError(nullptr));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(RuntimeStream& stream, ncclComm_t communicator)
      : stream_(stream), communicator_(communicator) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  ~NcclCommunicator() override {
    stream_.ForgetRecordings();
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(communicator_, &state);
    // Only destroying lets the peers receive what has been sent, and only aborting is sure to end.
    if (state == ncclSuccess && Health().ok()) {
      ncclCommDestroy(communicator_);
    } else {
      ncclCommAbort(communicator_);
    }
  }

  absl::Status AllReduce(float* data, int64_t count) override {
    RETURN_IF_ERROR(Health());
    status_ = NcclStatus(
        ncclAllReduce(data, data, count, ncclFloat32, ncclSum, communicator_, stream_.Use()),
        "adding up the ranks' results");
    return status_;
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(Health());
    cudaStream_t stream = stream_.Use();
    RETURN_IF_ERROR(NcclStatus(ncclGroupStart(), "starting an exchange"));
    for (const Transfer& transfer : transfers) {
      const ncclResult_t result = transfer.direction == Transfer::kSend
                                      ? ncclSend(transfer.data, transfer.bytes, ncclInt8,
                                                 transfer.peer, communicator_, stream)
                                      : ncclRecv(transfer.data, transfer.bytes, ncclInt8,
                                                 transfer.peer, communicator_, stream);
      if (result == ncclSuccess) continue;
      status_.Update(NcclStatus(result, fmt::format("exchanging with rank {}", transfer.peer)));
    }
    status_.Update(NcclStatus(ncclGroupEnd(), "exchanging activations"));
    return status_;
  }

 private:
  // A stream that has failed skips its kernels, so what it would send is stale.
  absl::Status Health() const { return status_.ok() ? stream_.status() : status_; }

  RuntimeStream& stream_;
  ncclComm_t communicator_;
  absl::Status status_;
};

class NcclNetwork final : public DeviceNetwork {
 public:
  explicit NcclNetwork(RuntimeStream& stream) : stream_(stream) {}

  absl::StatusOr<std::string> NewTicket() override {
    stream_.Select();
    ncclUniqueId id;
    RETURN_IF_ERROR(NcclStatus(ncclGetUniqueId(&id), "opening a rendezvous"));
    return std::string(id.internal, sizeof(id.internal));
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(const std::string& ticket, int rank,
                                                     int size) override {
    ncclUniqueId id;
    if (ticket.size() != sizeof(id.internal)) {
      return InvalidArgument("an NCCL ticket has {} bytes, not {}", sizeof(id.internal),
                             ticket.size());
    }
    std::memcpy(id.internal, ticket.data(), ticket.size());
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 1;
    config.minCTAs = 1;
    config.maxCTAs = kMaxChannels;
    stream_.Select();
    ncclComm_t communicator = nullptr;
    RETURN_IF_ERROR(NcclStatus(ncclCommInitRankConfig(&communicator, size, id, rank, &config),
                               fmt::format("joining as rank {} of {}", rank, size)));
    return std::make_unique<NcclCommunicator>(stream_, communicator);
  }

 private:
  RuntimeStream& stream_;
};

}  // namespace

std::unique_ptr<DeviceNetwork> CreateNcclNetwork(RuntimeStream& stream) {
  return std::make_unique<NcclNetwork>(stream);
}

int NcclVersion() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

}  // namespace plimsoll::cuda
