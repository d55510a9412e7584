#include "kernels/cuda/runtime/nccl_network.h"

#include <nccl.h>

#include <cstring>
#include <list>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "base/clock.h"
#include "base/status.h"
#include "kernels/cuda/runtime/side_stream.h"

namespace plimsoll::cuda {
namespace {

// Each channel takes about 12 MiB of device memory for each peer. PCIe uses fewer than this anyway.
constexpr int kMaxChannels = 8;
// Cards of this size can afford all the channels that NVSwitch has use for.
constexpr int64_t kUncappedCardBytes = 38 * kGiB;
// How long a step may go on once it has been given up. An aborted collective hands garbage to its
// peers, so one that can still end by itself is left to.
constexpr absl::Duration kGrace = absl::Milliseconds(500);

// Unavailable means that the network may be at fault. Any other code comes with its own cure.
absl::Status NcclStatus(ncclResult_t result, std::string_view doing) {
  if (result == ncclSuccess) return absl::OkStatus();
  const std::string detail = ncclGetLastError(nullptr);
  const std::string what =
      fmt::format("NCCL failed while {}: {}. {}", doing, ncclGetErrorString(result), detail);
  if (absl::StrContains(detail, "driver version is insufficient")) {
    return FailedPrecondition(
        "{}; this libnccl was built for a newer CUDA than the driver runs, so install one whose "
        "version ends in +cuda12.x, or driver 580 or newer",
        what);
  }
  if (absl::StrContains(detail, "out of memory") || absl::StrContains(detail, "CUDA malloc") ||
      absl::StrContains(detail, "CUDA calloc")) {
    return ResourceExhausted("{}; stop what else uses the card, or raise --reserve", what);
  }
  if (absl::StrContains(detail, "/dev/shm")) {
    return ResourceExhausted("{}; give /dev/shm 1 GiB, in Docker with --shm-size 1g", what);
  }
  if (result == ncclUnhandledCudaError) {
    return Internal("{}; look for Xid lines in dmesg, and run again with NCCL_DEBUG=INFO", what);
  }
  return Unavailable("{}", what);
}

// A card's communicators. They share its stream, so they fail and are aborted together.
class NcclNetwork final : public DeviceNetwork, Peers {
 public:
  struct Link {
    ncclComm_t communicator = nullptr;  // Null once it has been aborted.
    std::stop_token give_up;
    std::unique_ptr<SideStream> side;
    std::optional<absl::Time> given_up_at;
    absl::Status status;
  };
  using LinkHandle = std::list<Link>::iterator;

  NcclNetwork(RuntimeStream& stream, bool caps_channels)
      : stream_(stream), caps_channels_(caps_channels) {
    stream_.SetPeers(this);
  }
  NcclNetwork(const NcclNetwork&) = delete;
  NcclNetwork& operator=(const NcclNetwork&) = delete;
  ~NcclNetwork() override { stream_.SetPeers(nullptr); }

  absl::StatusOr<std::string> NewTicket() override {
    stream_.Select();
    ncclUniqueId id;
    RETURN_IF_ERROR(NcclStatus(ncclGetUniqueId(&id), "opening a rendezvous"));
    return std::string(id.internal, sizeof(id.internal));
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(const std::string& ticket, int rank, int size,
                                                     std::stop_token give_up) override;

  // Only destroying lets the peers receive what has been sent, and only aborting is sure to end:
  // a send over a network may be waiting for its peer although its kernel has finished.
  void Leave(LinkHandle link) {
    stream_.Drain();
    stream_.ForgetRecordings();
    if (!stream_.status().ok() || link->give_up.stop_requested()) Abort();
    if (link->communicator != nullptr) ncclCommDestroy(link->communicator);
    links_.erase(link);
  }

  RuntimeStream& stream() { return stream_; }

  // After any failure kernels are skipped, so what a communicator would send is stale.
  absl::Status Health() const {
    for (const Link& link : links_) RETURN_IF_ERROR(link.status);
    return stream_.status();
  }

 private:
  bool empty() const override { return links_.empty(); }

  void RejoinAll() override {
    for (Link& link : links_) {
      for (int lane = 0; lane < Communicator::kLanes; ++lane) link.side->Rejoin(lane);
    }
  }

  absl::Status Check() override {
    for (Link& link : links_) {
      if (link.communicator != nullptr) link.status.Update(StateOf(link));
      RETURN_IF_ERROR(link.status);
    }
    return absl::OkStatus();
  }

  static absl::Status StateOf(Link& link) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(link.communicator, &state);
    // Aborted, as are all of a link's errors, tells the coordinator that a peer may be to blame.
    if (state != ncclSuccess) return absl::AbortedError(Message(NcclStatus(state, "transferring")));
    if (!link.give_up.stop_requested()) return absl::OkStatus();
    if (!link.given_up_at) link.given_up_at = MonotonicNow();
    return MonotonicNow() - *link.given_up_at < kGrace ? absl::OkStatus()
                                                       : Cancelled("its links were given up");
  }

  // All at once: an abort waits for the stream, which another communicator's kernel may be holding.
  void Abort() override {
    stream_.ForgetRecordings();
    std::vector<std::jthread> aborts;
    for (Link& link : links_) {
      link.status.Update(Cancelled("its links were given up"));
      if (link.communicator == nullptr) continue;
      aborts.emplace_back([this, communicator = std::exchange(link.communicator, nullptr)] {
        stream_.Select();
        ncclCommAbort(communicator);
      });
    }
  }

  RuntimeStream& stream_;
  const bool caps_channels_;
  std::list<Link> links_;
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(NcclNetwork& network, NcclNetwork::LinkHandle link)
      : network_(network), stream_(network.stream()), link_(link) {}
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override { network_.Leave(link_); }

  absl::Status AllReduce(float* data, int64_t count) override {
    return Sum(data, count, ncclFloat32);
  }
  absl::Status AllReduceBf16(uint16_t* data, int64_t count) override {
    return Sum(data, count, ncclBfloat16);
  }

  absl::Status Aside(int lane, absl::FunctionRef<absl::Status()> transfer) override {
    aside_on_ = link_->side->Fork();
    absl::Status status = transfer();
    aside_on_ = nullptr;
    link_->side->Mark(lane);
    return status;
  }
  void Rejoin(int lane) override { link_->side->Rejoin(lane); }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(network_.Health());
    cudaStream_t stream = UseStream();
    absl::Status& status = link_->status;
    RETURN_IF_ERROR(NcclStatus(ncclGroupStart(), "starting an exchange"));
    for (const Transfer& transfer : transfers) {
      const ncclResult_t result = transfer.direction == Transfer::kSend
                                      ? ncclSend(transfer.data, transfer.bytes, ncclInt8,
                                                 transfer.peer, link_->communicator, stream)
                                      : ncclRecv(transfer.data, transfer.bytes, ncclInt8,
                                                 transfer.peer, link_->communicator, stream);
      if (result == ncclSuccess) continue;
      status.Update(NcclStatus(result, fmt::format("exchanging with rank {}", transfer.peer)));
    }
    status.Update(NcclStatus(ncclGroupEnd(), "exchanging activations"));
    return status;
  }

 private:
  cudaStream_t UseStream() { return aside_on_ != nullptr ? aside_on_ : stream_.Use(); }

  absl::Status Sum(void* data, int64_t count, ncclDataType_t type) {
    RETURN_IF_ERROR(network_.Health());
    link_->status = NcclStatus(
        ncclAllReduce(data, data, count, type, ncclSum, link_->communicator, UseStream()),
        "adding up the ranks' results");
    return link_->status;
  }

  NcclNetwork& network_;
  RuntimeStream& stream_;
  const NcclNetwork::LinkHandle link_;
  cudaStream_t aside_on_ = nullptr;  // During Aside.
};

absl::StatusOr<std::unique_ptr<Communicator>> NcclNetwork::Join(const std::string& ticket, int rank,
                                                                int size, std::stop_token give_up) {
  ncclUniqueId id;
  if (ticket.size() != sizeof(id.internal)) {
    return InvalidArgument("an NCCL ticket has {} bytes, not {}", sizeof(id.internal),
                           ticket.size());
  }
  std::memcpy(id.internal, ticket.data(), ticket.size());
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  // A communicator that does not block starts a thread for each call.
  config.blocking = 1;
  if (caps_channels_) {
    config.minCTAs = 1;
    config.maxCTAs = kMaxChannels;
  }
  ASSIGN_OR_RETURN(std::unique_ptr<SideStream> side, SideStream::Create(stream_));
  ncclComm_t communicator = nullptr;
  RETURN_IF_ERROR(NcclStatus(ncclCommInitRankConfig(&communicator, size, id, rank, &config),
                             fmt::format("joining as rank {} of {}", rank, size)));
  return std::make_unique<NcclCommunicator>(
      *this, links_.insert(links_.end(), {communicator, std::move(give_up), std::move(side)}));
}

}  // namespace

std::unique_ptr<DeviceNetwork> CreateNcclNetwork(RuntimeStream& stream, int64_t card_bytes) {
  return std::make_unique<NcclNetwork>(stream, /*caps_channels=*/card_bytes < kUncappedCardBytes);
}

int NcclVersion() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

}  // namespace plimsoll::cuda
