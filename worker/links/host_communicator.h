#ifndef PLIMSOLL_WORKER_LINKS_HOST_COMMUNICATOR_H_
#define PLIMSOLL_WORKER_LINKS_HOST_COMMUNICATOR_H_

#include <algorithm>
#include <functional>
#include <vector>

#include "base/status.h"
#include "kernels/communicator.h"

namespace plimsoll {

// Moves host memory. A sum is one exchange, which for groups this small is several times faster
// than a ring, and is taken in rank order, so that it depends neither on a message's size nor on
// what carries it.
class HostCommunicator : public Communicator {
 public:
  HostCommunicator(int rank, int size) : rank_(rank), size_(size) {}

  void LendScratch(float* scratch) final { scratch_ = scratch; }

  absl::Status AllReduce(float* data, int64_t count) final {
    const int64_t bytes = count * sizeof(float);
    const auto part = [&](int rank) { return scratch_ + rank * count; };
    std::copy_n(data, count, part(rank_));
    std::vector<Transfer> transfers;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      transfers.push_back({Transfer::kReceive, peer, part(peer), bytes});
      transfers.push_back({Transfer::kSend, peer, data, bytes});
    }
    RETURN_IF_ERROR(Exchange(transfers));
    std::transform(part(0), part(1), part(1), data, std::plus());
    for (int rank = 2; rank < size_; ++rank) {
      std::transform(data, data + count, part(rank), data, std::plus());
    }
    return absl::OkStatus();
  }

 protected:
  int rank() const { return rank_; }

 private:
  const int rank_;
  const int size_;
  float* scratch_ = nullptr;  // [size, count]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_LINKS_HOST_COMMUNICATOR_H_
