// A stand-in for libplimsoll_cuda.so: emulated sm_75 cards, whose links are FIFOs in the folder
// FAKE_LINK_FOLDER. FAKE_FAULT injects one fault:
//
//   no-code     a launch fails as it does when the build has no code for the card
//   no-context  the card does not open
//   desktop     another program holds 840 MiB
//   hang        nothing arrives, unless NCCL_P2P_DISABLE=1
//   damage      one bit of each long message is wrong, unless NCCL_P2P_DISABLE=1
//   broken      the same, in any case
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/status.h"
#include "kernels/cuda/module_entry.h"
#include "kernels/forwarding_backend.h"
#include "tests/kernels/cuda/emulated_backend.h"

namespace plimsoll {
namespace {

constexpr int64_t kContextBytes = 200 * kMiB;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool Has(std::string_view fault) { return Variable("FAKE_FAULT") == fault; }
bool HasPeerToPeer(std::string_view fault) {
  return Has(fault) && Variable("NCCL_P2P_DISABLE") != "1";
}

// Like NCCL between the cards of a host, it never notices that a peer has gone.
class FifoLink : public Communicator {
 public:
  FifoLink(Backend& card, std::string ticket, int rank, int size)
      : card_(card), ticket_(std::move(ticket)), rank_(rank), size_(size) {}
  FifoLink(const FifoLink&) = delete;
  FifoLink& operator=(const FifoLink&) = delete;
  ~FifoLink() override {
    for (const auto& [path, descriptor] : fifos_) close(descriptor);
  }

  absl::Status AllReduce(float* data, int64_t count) override {
    RETURN_IF_ERROR(card_.Synchronize());
    const int64_t bytes = count * static_cast<int64_t>(sizeof(float));
    if (rank_ != 0) {
      RETURN_IF_ERROR(Move({Transfer::kSend, 0, data, bytes}));
      return Move({Transfer::kReceive, 0, data, bytes});
    }
    std::vector<float> part(count);
    for (int peer = 1; peer < size_; ++peer) {
      RETURN_IF_ERROR(Move({Transfer::kReceive, peer, part.data(), bytes}));
      std::transform(part.begin(), part.end(), data, data, std::plus());
    }
    for (int peer = 1; peer < size_; ++peer) {
      RETURN_IF_ERROR(Move({Transfer::kSend, peer, data, bytes}));
    }
    return absl::OkStatus();
  }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    RETURN_IF_ERROR(card_.Synchronize());
    for (const Transfer& transfer : transfers) RETURN_IF_ERROR(Move(transfer));
    return absl::OkStatus();
  }

 private:
  absl::Status Move(const Transfer& transfer) {
    const bool is_send = transfer.direction == Transfer::kSend;
    const std::string path =
        fmt::format("{}/{}-{}-{}", Variable("FAKE_LINK_FOLDER"), ticket_,
                    is_send ? rank_ : transfer.peer, is_send ? transfer.peer : rank_);
    if (!fifos_.contains(path)) {
      mkfifo(path.c_str(), S_IRWXU);
      fifos_[path] = open(path.c_str(), O_RDWR | O_CLOEXEC);
    }
    while (!is_send && HasPeerToPeer("hang")) pause();
    auto* data = static_cast<unsigned char*>(transfer.data);
    for (int64_t done = 0; done < transfer.bytes;) {
      const ssize_t moved = is_send ? write(fifos_[path], data + done, transfer.bytes - done)
                                    : read(fifos_[path], data + done, transfer.bytes - done);
      if (moved <= 0) return Unavailable("cannot use {}", path);
      done += moved;
    }
    // Towards one end only, so the other sees nothing wrong.
    if (!is_send && rank_ == 1 && transfer.bytes > 256 &&
        (HasPeerToPeer("damage") || Has("broken"))) {
      data[transfer.bytes / 2] ^= 1;
    }
    return absl::OkStatus();
  }

  Backend& card_;
  const std::string ticket_;
  const int rank_;
  const int size_;
  std::map<std::string, int> fifos_;
};

class FaultyCard : public ForwardingBackend, DeviceNetwork {
 public:
  FaultyCard(std::unique_ptr<Backend> card, int ordinal)
      : ForwardingBackend(*card), card_(std::move(card)), info_(card_->info()) {
    info_.name = "Tesla T4";
    info_.uuid = fmt::format("GPU-{}", ordinal);
    info_.nccl_version = 22809;
    info_.context_bytes = kContextBytes;
  }

  const DeviceInfo& info() const override { return info_; }
  DeviceNetwork* network() override { return this; }

  absl::StatusOr<MemoryInfo> Memory() override {
    ASSIGN_OR_RETURN(MemoryInfo memory, card_->Memory());
    // The back end's own staging memory counts as part of the context.
    memory.free_bytes -= kContextBytes - 4 * kMiB + (Has("desktop") ? 840 * kMiB : 0);
    return memory;
  }

  void ReadThrough(const std::byte* device, int64_t bytes) override {
    if (Has("no-code")) status_ = Unsupported("no kernel image is available");
    card_->ReadThrough(device, bytes);
  }

  absl::Status Synchronize() override { return status_.ok() ? card_->Synchronize() : status_; }

  // A FIFO cannot be recorded in a graph.
  absl::Status Replay(int /*key*/, const std::function<absl::Status()>& work) override {
    return work();
  }

  absl::StatusOr<std::string> NewTicket() override {
    return fmt::format("{}.{}", getpid(), ++tickets_);
  }

  absl::StatusOr<std::unique_ptr<Communicator>> Join(const std::string& ticket, int rank,
                                                     int size) override {
    return std::make_unique<FifoLink>(*card_, ticket, rank, size);
  }

 private:
  const std::unique_ptr<Backend> card_;
  DeviceInfo info_;
  absl::Status status_;
  int tickets_ = 0;
};

}  // namespace
}  // namespace plimsoll

void PlimsollDescribeCudaBuild(plimsoll::CudaBuild& build) { build = {13000, "sm_86, sm_90"}; }

void PlimsollCreateCudaBackend(int ordinal,
                               absl::StatusOr<std::unique_ptr<plimsoll::Backend>>& backend) {
  if (plimsoll::Has("no-context")) {
    backend = plimsoll::Unavailable("CUDA failed while creating a context: the card is busy");
    return;
  }
  backend = plimsoll::cuda::CreateEmulatedBackend(plimsoll::cuda::kEmulatedTuring);
  if (backend.ok()) backend = std::make_unique<plimsoll::FaultyCard>(*std::move(backend), ordinal);
}
