#include "tests/simulated/collective.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string_view>

#include "base/arithmetic.h"
#include "base/half.h"
#include "fmt/core.h"

namespace plimsoll::simulated {
namespace {

bool UsesPeerToPeer() {
  const char* disabled = std::getenv("NCCL_P2P_DISABLE");
  return disabled == nullptr || std::string_view(disabled) != "1";
}

// The messages of one kernel. Each goes behind a header, by which the receiver checks that the two
// ranks are in the same call.
class Transfers {
 public:
  Transfers(std::shared_ptr<Rank> rank, const std::vector<Message>& messages, bool is_reduction)
      : rank_(std::move(rank)) {
    for (const Message& message : messages) {
      transfers_.push_back({message, is_reduction ? ~message.bytes : message.bytes});
    }
  }

  bool Advance() {
    if (rank_->is_aborted) return true;
    if (TakeFault("nccl-async")) rank_->async_error = ncclRemoteError;
    if (rank_->async_error != ncclSuccess || (HasFault("hang") && UsesPeerToPeer())) return false;
    std::set<std::pair<bool, int>> blocked;
    for (Transfer& transfer : transfers_) {
      const std::pair lane(transfer.message.is_send, transfer.message.peer);
      if (!blocked.contains(lane) && !Move(transfer)) blocked.insert(lane);
    }
    if (!blocked.empty()) return false;
    for (Transfer& transfer : transfers_) Finish(transfer);
    return true;
  }

 private:
  struct Transfer {
    Message message;
    int64_t header;
    int64_t received_header = 0;
    int64_t done = 0;  // Of the header and the message together.
  };

  // Whether it is complete.
  bool Move(Transfer& transfer) {
    constexpr int64_t kHeaderBytes = sizeof(transfer.header);
    const auto [is_send, peer, data, bytes] = transfer.message;
    const int fifo = is_send ? rank_->Fifo(rank_->index, peer) : rank_->Fifo(peer, rank_->index);
    auto* header =
        reinterpret_cast<std::byte*>(is_send ? &transfer.header : &transfer.received_header);
    while (transfer.done < kHeaderBytes + bytes) {
      const bool in_header = transfer.done < kHeaderBytes;
      std::byte* next = in_header ? header + transfer.done : data + (transfer.done - kHeaderBytes);
      const int64_t rest = kHeaderBytes + (in_header ? 0 : bytes) - transfer.done;
      const ssize_t moved = is_send ? write(fifo, next, rest) : read(fifo, next, rest);
      if (moved <= 0) return false;
      transfer.done += moved;
      if (is_send || transfer.done != kHeaderBytes) continue;
      if (transfer.received_header == transfer.header) continue;
      Refuse(fmt::format("ranks {} and {} of a communicator are in different calls", peer,
                         rank_->index));
      std::abort();
    }
    return true;
  }

  void Finish(Transfer& transfer) const {
    transfer.done = 0;
    const Message& message = transfer.message;
    // Towards one end only, so the other sees nothing wrong.
    if (!message.is_send && rank_->index == 1 && message.bytes > 256 &&
        (HasFault("broken") || (HasFault("damage") && UsesPeerToPeer()))) {
      message.data[message.bytes / 2] ^= std::byte{1};
    }
  }

  const std::shared_ptr<Rank> rank_;
  std::vector<Transfer> transfers_;
};

// `parts` is [ranks, count].
template <typename T, typename Add>
void AddParts(const std::vector<std::byte>& parts, int64_t bytes, std::byte* out, Add add) {
  const auto* values = reinterpret_cast<const T*>(parts.data());
  auto* sums = reinterpret_cast<T*>(out);
  const size_t count = bytes / sizeof(T);
  std::copy_n(values, count, sums);
  for (size_t first = count; first < parts.size() / sizeof(T); first += count) {
    std::transform(sums, sums + count, values + first, sums, add);
  }
}

uint16_t AddBf16(uint16_t a, uint16_t b) { return FloatToBf16(Bf16ToFloat(a) + Bf16ToFloat(b)); }

}  // namespace

Rank::~Rank() {
  for (const auto& [ends, fifo] : fifos_) close(fifo);
}

int Rank::Fifo(int from, int to) {
  if (!fifos_.contains({from, to})) {
    const auto path = TheMachine().folder / fmt::format("{}-{}-to-{}", id, from, to);
    mkfifo(path.c_str(), S_IRWXU);
    const int fifo = fifos_[{from, to}] = open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    fcntl(fifo, F_SETPIPE_SZ, static_cast<int>(kMiB));
  }
  return fifos_[{from, to}];
}

Work ExchangeWork(std::shared_ptr<Rank> rank, const std::vector<Message>& messages) {
  return {Work::kLibraryKernel,
          [transfers = std::make_shared<Transfers>(std::move(rank), messages, false)] {
            return transfers->Advance();
          }};
}

Work AllReduceWork(std::shared_ptr<Rank> rank, std::byte* data, int64_t bytes, bool is_bf16) {
  const auto parts = std::make_shared<std::vector<std::byte>>(rank->size * bytes);
  std::vector<Message> messages;
  for (int peer = 0; peer < rank->size; ++peer) {
    if (peer == rank->index) continue;
    messages.push_back({true, peer, data, bytes});
    messages.push_back({false, peer, &(*parts)[peer * bytes], bytes});
  }
  const auto transfers = std::make_shared<Transfers>(rank, messages, true);
  return {Work::kLibraryKernel, [=] {
            if (!transfers->Advance()) return false;
            std::copy_n(data, bytes, &(*parts)[rank->index * bytes]);
            is_bf16 ? AddParts<uint16_t>(*parts, bytes, data, AddBf16)
                    : AddParts<float>(*parts, bytes, data, std::plus());
            return true;
          }};
}

}  // namespace plimsoll::simulated
