#ifndef PLIMSOLL_TESTS_SIMULATED_COLLECTIVE_H_
#define PLIMSOLL_TESTS_SIMULATED_COLLECTIVE_H_

// The kernels of the stand-in for NCCL. Ranks exchange messages through FIFOs of 1 MiB. As between
// the cards of a real host, a rank never notices that its peer has gone.
#include <nccl.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/simulated/card_stream.h"

namespace plimsoll::simulated {

// One rank's end of a communicator. Queued work shares it, and so may outlive the handle.
class Rank {
 public:
  Rank(std::string id, int index, int size) : id(std::move(id)), index(index), size(size) {}
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  // It never blocks.
  int Fifo(int from, int to);

  const std::string id;
  const int index;
  const int size;
  bool is_aborted = false;
  ncclResult_t async_error = ncclSuccess;

 private:
  std::map<std::pair<int, int>, int> fifos_;
};

struct Message {
  bool is_send = false;
  int peer = 0;
  std::byte* data = nullptr;
  int64_t bytes = 0;
};

// They go together, but in order between two ranks.
Work ExchangeWork(std::shared_ptr<Rank> rank, const std::vector<Message>& messages);
// In place, of floats or BF16 values. Adds in the order of the ranks, and rounds after each.
Work AllReduceWork(std::shared_ptr<Rank> rank, std::byte* data, int64_t bytes, bool is_bf16);

}  // namespace plimsoll::simulated

#endif  // PLIMSOLL_TESTS_SIMULATED_COLLECTIVE_H_
