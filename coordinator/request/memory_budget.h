// The memory that clients' requests may take in the coordinator (--request-memory).
#ifndef PLIMSOLL_COORDINATOR_REQUEST_MEMORY_BUDGET_H_
#define PLIMSOLL_COORDINATOR_REQUEST_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "base/arithmetic.h"

namespace plimsoll {

inline constexpr int64_t kDefaultRequestMemory = 512 * kMiB;
inline constexpr int64_t kLeastRequestMemory = 32 * kMiB;

// The total is cut into fixed shares, so that no use can take what another needs to finish:
//   1/2   for parsing, rendering and tokenising one large request
//   1/16  for the same on one medium request, so that those do not wait for large ones
//   1/16  for connections that have no request under way, whose peers may have no key
//   3/8   the pool, for what requests hold while they wait: each such thing has a Claim
// Safe to use from any thread.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t total_bytes = kDefaultRequestMemory) : total_bytes_(total_bytes) {}

  int64_t largest_medium_body_bytes() const { return total_bytes_ / 1024; }
  int64_t idle_connection_bytes() const { return total_bytes_ / 16; }
  int64_t pool_bytes() const { return total_bytes_ / 8 * 3; }
  int64_t claimed_bytes() const { return claimed_bytes_; }

  // OutOfRange if one request may not take so much while it is being worked on.
  absl::Status CheckWork(int64_t bytes) const;

 private:
  friend class Claim;

  const int64_t total_bytes_;
  std::atomic<int64_t> claimed_bytes_ = 0;
};

// A part of the pool, which is given back on destruction. The budget must outlive it.
class Claim {
 public:
  explicit Claim(MemoryBudget& budget) : budget_(budget) {}
  Claim(Claim&& other) noexcept;
  ~Claim() { Release(); }

  // A claim may grow only if it leaves 16 times its size free, or a quarter of the pool, so large
  // requests never crowd out small ones. Otherwise nothing changes, and the error is
  // ResourceExhausted if a later try may succeed and OutOfRange if none can.
  absl::Status Resize(int64_t bytes);
  // The same for a request that is under way, and has work to lose. It leaves at most a sixteenth
  // of the pool free, so large requests that come later cannot take all of its room to grow.
  absl::Status ResizeRunning(int64_t bytes);
  void Release() { Resize(0).IgnoreError(); }

 private:
  absl::Status Resize(int64_t bytes, int64_t most_left_free);

  MemoryBudget& budget_;
  int64_t bytes_ = 0;
};

// The most memory that each kind of work takes at its peak.
int64_t BytesToParseJson(std::string_view json);
int64_t BytesToTokenize(size_t text_bytes);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REQUEST_MEMORY_BUDGET_H_
