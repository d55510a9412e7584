#include "worker/links/shared_memory_group.h"

#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <thread>
#include <utility>
#include <vector>

#include "absl/random/random.h"
#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "proto/liveness.h"
#include "worker/links/host_communicator.h"

namespace plimsoll {
namespace {

// A rank that sleeps is often woken on its waker's core, and the two then take turns on it. So it
// stays awake for the usual difference between ranks. After that it must use no processor time,
// which would count as progress and hide a stuck peer.
constexpr absl::Duration kStayAwake = absl::Milliseconds(20);

// Bytes on their way from one rank to another. All zeros is an empty one.
struct Ring {
  static constexpr int64_t kBytes = 64 << 10;

  // Each moves as much of the transfer as it can at once, and returns how much that was.
  int64_t Write(const Transfer& transfer) {
    const int64_t at = written % kBytes;
    const int64_t count = std::min({transfer.bytes, kBytes - (written - read), kBytes - at});
    std::copy_n(static_cast<const std::byte*>(transfer.data), count, bytes + at);
    if (count > 0) written += count;
    return count;
  }
  int64_t Read(const Transfer& transfer) {
    const int64_t at = read % kBytes;
    const int64_t count = std::min({transfer.bytes, written - read, kBytes - at});
    std::copy_n(bytes + at, count, static_cast<std::byte*>(transfer.data));
    if (count > 0) read += count;
    return count;
  }

  alignas(64) std::atomic<int64_t> written;
  alignas(64) std::atomic<int64_t> read;
  alignas(64) std::byte bytes[kBytes];
};

// Posted when one of a rank's rings has moved, or its epoch has ended.
struct alignas(64) Bell {
  sem_t semaphore;
};

// A mapping of Bell [size], then Ring [from, to].
class Segment {
 public:
  static size_t BytesFor(size_t size) { return size * (sizeof(Bell) + size * sizeof(Ring)); }

  static absl::StatusOr<std::unique_ptr<Segment>> Map(const Descriptor& file, int size) {
    void* base = mmap(nullptr, BytesFor(size), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (base == MAP_FAILED) return FileError("map", "shared memory", errno);
    return std::make_unique<Segment>(static_cast<Bell*>(base), size);
  }

  Segment(Bell* bells, int size) : bells_(bells), size_(size) {}
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment() { munmap(bells_, BytesFor(size_)); }

  sem_t* bell(int rank) const { return &bells_[rank].semaphore; }
  Ring& ring(int from, int to) const {
    return reinterpret_cast<Ring*>(bells_ + size_)[from * size_ + to];
  }

 private:
  Bell* const bells_;
  const int size_;
};

class SharedMemoryGroup : public HostCommunicator {
 public:
  SharedMemoryGroup(std::unique_ptr<Segment> segment, int rank, int size, std::stop_token ended)
      : HostCommunicator(rank, size), segment_(std::move(segment)), ended_(std::move(ended)) {}

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    sem_t* const bell = segment_->bell(rank());
    const std::stop_callback wake(ended_, [bell] { sem_post(bell); });
    std::vector<Transfer> left(transfers.begin(), transfers.end());
    absl::Time last_move = MonotonicNow();
    while (true) {
      // First, so that whatever happens after the looks below rings again.
      while (sem_trywait(bell) == 0) continue;
      if (ended_.stop_requested()) return Cancelled("the epoch has ended");
      const bool moved = Advance(left);
      if (moved) last_move = MonotonicNow();
      if (left.empty()) return absl::OkStatus();
      const absl::Duration waited = MonotonicNow() - last_move;
      if (waited >= kLongestStep) {
        return Unavailable("rank {} has not answered for {}", left.front().peer,
                           absl::FormatDuration(kLongestStep));
      }
      // A move can stop at the ring's end with more to take, for which no one will ring.
      if (moved || waited < kStayAwake) {
        std::this_thread::yield();
      } else {
        const timespec deadline = absl::ToTimespec(last_move + kLongestStep);
        sem_clockwait(bell, CLOCK_MONOTONIC, &deadline);
      }
    }
  }

 private:
  // Moves what it can of the first transfer on each ring, and drops those that are complete.
  // Returns whether anything moved.
  bool Advance(std::vector<Transfer>& left) {
    bool moved = false;
    taken_.clear();
    for (Transfer& transfer : left) {
      const bool is_send = transfer.direction == Transfer::kSend;
      Ring& ring =
          is_send ? segment_->ring(rank(), transfer.peer) : segment_->ring(transfer.peer, rank());
      if (std::ranges::count(taken_, &ring) > 0) continue;
      const int64_t count = is_send ? ring.Write(transfer) : ring.Read(transfer);
      transfer.data = static_cast<std::byte*>(transfer.data) + count;
      transfer.bytes -= count;
      if (transfer.bytes > 0) taken_.push_back(&ring);
      if (count > 0) sem_post(segment_->bell(transfer.peer));
      moved |= count > 0;
    }
    std::erase_if(left, [](const Transfer& transfer) { return transfer.bytes == 0; });
    return moved;
  }

  const std::unique_ptr<Segment> segment_;
  const std::stop_token ended_;
  std::vector<const Ring*> taken_;  // By a transfer that is not complete, within one Advance.
};

absl::StatusOr<std::unique_ptr<Segment>> CreateSegment(const Descriptor& file, int size) {
  if (file.get() < 0 || ftruncate(file.get(), static_cast<off_t>(Segment::BytesFor(size))) != 0) {
    return FileError("create", "shared memory", errno);
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Segment> segment, Segment::Map(file, size));
  for (int rank = 0; rank < size; ++rank) sem_init(segment->bell(rank), /*pshared=*/1, 0);
  return segment;
}

// In another container or on another host, the invitation's numbers are some other file's or none,
// which the random label shows before anything is opened.
absl::StatusOr<std::unique_ptr<Segment>> OpenSegment(const std::string& invitation,
                                                     const std::string& address, int size) {
  const std::vector<std::string> lines = absl::StrSplit(invitation, '\n');
  if (lines.size() != 3 || lines[0] != address) return NotFound("rank 0 is on another host");
  const std::filesystem::path path = "/proc/" + lines[1];
  std::error_code error;
  if (std::filesystem::read_symlink(path, error) != "/memfd:" + lines[2] + " (deleted)") {
    return NotFound("rank 0's process cannot be seen from here");
  }
  ASSIGN_OR_RETURN(const Descriptor file, Descriptor::Open(path, O_RDWR));
  return Segment::Map(file, size);
}

}  // namespace

// The memory has no name in /dev/shm, so a killed worker leaves nothing behind.
absl::StatusOr<std::unique_ptr<Communicator>> JoinSharedMemoryGroup(Rendezvous& rendezvous,
                                                                    const std::string& name,
                                                                    const std::string& address,
                                                                    int rank, int size) {
  const std::string invitation_key = name + " memory";
  const auto answer_key = [&](int of) { return fmt::format("{} {}", invitation_key, of); };
  const std::string label = fmt::format("plimsoll-{:x}", absl::Uniform<uint64_t>(absl::BitGen()));
  // Open until everyone has answered.
  const Descriptor file(rank == 0 ? memfd_create(label.c_str(), MFD_CLOEXEC) : -1);
  absl::StatusOr<std::unique_ptr<Segment>> segment;
  if (rank == 0) {
    segment = CreateSegment(file, size);
    rendezvous.Publish(invitation_key,
                       fmt::format("{}\n{}/fd/{}\n{}", address, getpid(), file.get(), label));
  } else {
    ASSIGN_OR_RETURN(const std::string invitation, rendezvous.Await(invitation_key));
    segment = OpenSegment(invitation, address, size);
  }
  rendezvous.Publish(answer_key(rank), segment.ok() ? "" : Message(segment.status()));
  for (int peer = 0; peer < size; ++peer) {
    ASSIGN_OR_RETURN(const std::string obstacle, rendezvous.Await(answer_key(peer)));
    if (obstacle.empty()) continue;
    if (rank == 0) LogInfo("{} uses TCP, because rank {} says: {}", name, peer, obstacle);
    return nullptr;
  }
  return std::make_unique<SharedMemoryGroup>(*std::move(segment), rank, size, rendezvous.ended());
}

}  // namespace plimsoll
