// Three NCCL ranks, each in a process of its own, on as many cards as there are. Exits with 77
// where there is none.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/cuda_module.h"
#include "tests/kernels/rig.h"
#include "worker/links/nccl_environment.h"

namespace plimsoll {
namespace {

constexpr int kRanks = 3;
constexpr int kSkipped = 77;
constexpr int kDeadlineSeconds = 150;

// In memory that the processes share.
struct Mailbox {
  std::atomic<int> ticket_bytes;
  char ticket[256];
};

absl::StatusOr<std::unique_ptr<Communicator>> Join(DeviceNetwork& network, int rank,
                                                   Mailbox& mailbox) {
  if (rank == 0) {
    ASSIGN_OR_RETURN(const std::string ticket, network.NewTicket());
    mailbox.ticket_bytes = static_cast<int>(ticket.copy(mailbox.ticket, sizeof(mailbox.ticket)));
  }
  while (mailbox.ticket_bytes == 0) usleep(1000);
  return network.Join(std::string(mailbox.ticket, mailbox.ticket_bytes), rank, kRanks, {});
}

// Each rank passes its values to the next, and then all add up what they hold. The first round is
// eager, and the others are replayed.
absl::Status PassAndAdd(Rig& rig, Communicator& ranks, int rank, int count) {
  const auto value_of = [](int owner, int round, int i) {
    return static_cast<float>(owner * 1000 + round * 100 + i % 97);
  };
  const int previous = (rank + kRanks - 1) % kRanks;
  const int64_t bytes = int64_t{4} * count;
  float* mine = rig.Output(count);
  float* received = rig.Output(count);
  const auto work = [&] {
    const Transfer transfers[] = {{Transfer::kSend, (rank + 1) % kRanks, mine, bytes},
                                  {Transfer::kReceive, previous, received, bytes}};
    RETURN_IF_ERROR(ranks.Exchange(transfers));
    return ranks.AllReduce(mine, count);
  };
  for (int round = 0; round < 3; ++round) {
    std::vector<float> values(count), passed(count), sums(count);
    for (int i = 0; i < count; ++i) {
      values[i] = value_of(rank, round, i);
      passed[i] = value_of(previous, round, i);
      for (int owner = 0; owner < kRanks; ++owner) sums[i] += value_of(owner, round, i);
    }
    rig.backend().CopyIn(mine, values.data(), bytes);
    RETURN_IF_ERROR(round == 0 ? work() : rig.backend().Replay(count, work));
    if (rig.Get(received, count) != passed || rig.Get(mine, count) != sums) {
      return Internal("round {} with {} values gave wrong results", round, count);
    }
  }
  return absl::OkStatus();
}

absl::Status RunRank(int rank, Mailbox& mailbox) {
  ASSIGN_OR_RETURN(const int cards, CountCudaDevices());
  ASSIGN_OR_RETURN(auto backend, CreateCudaBackend(rank % cards));
  // Ranks 0 and 2 of two cards share one. Only on cards of their own do ranks use shared memory or
  // peer-to-peer.
  const bool shares_device = rank >= cards || rank + cards < kRanks;
  SetNcclEnvironment({"127.0.0.1", shares_device}, backend->info());
  Rig rig(std::move(backend));
  ASSIGN_OR_RETURN(const auto ranks, Join(*rig.backend().network(), rank, mailbox));
  for (const int count : {1, 4097, 1 << 20}) RETURN_IF_ERROR(PassAndAdd(rig, *ranks, rank, count));
  return absl::OkStatus();
}

int RankMain(int rank, Mailbox& mailbox) {
  alarm(kDeadlineSeconds);
  if (CountCudaDevices().value_or(1) == 0) return kSkipped;
  const absl::Status status = RunRank(rank, mailbox);
  if (!status.ok()) fmt::print(stderr, "rank {}: {}\n", rank, Message(status));
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace plimsoll

// Forks before anything touches CUDA, which does not survive a fork.
int main() {
  using plimsoll::kRanks, plimsoll::kSkipped, plimsoll::Mailbox;
  auto* mailbox = new (mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Mailbox{};
  for (int rank = 0; rank < kRanks; ++rank) {
    if (fork() == 0) return plimsoll::RankMain(rank, *mailbox);
  }
  std::vector<int> exits;
  for (int status = 0; wait(&status) > 0;) {
    exits.push_back(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
  }
  if (std::ranges::count(exits, kSkipped) == kRanks) {
    fmt::print("skipped: no usable GPU\n");
    return kSkipped;
  }
  const auto passed = std::ranges::count(exits, 0);
  fmt::print("{} of {} ranks passed\n", passed, kRanks);
  return passed == kRanks ? 0 : 1;
}
