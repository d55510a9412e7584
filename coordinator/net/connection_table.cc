#include "coordinator/net/connection_table.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/status.h"

namespace plimsoll {

ConnectionTable::Seat::Seat(ConnectionTable& table, std::function<void()> evict)
    : table_(table), evict_(std::move(evict)) {
  if (table_.open_ >= table_.capacity_) table_.EvictOne();
  Become(State::kIdle);
}

void ConnectionTable::Seat::SetIdle(int64_t bytes) {
  if (state_ == State::kGone) return;
  Become(State::kIdle);
  table_.idle_bytes_ += bytes - std::exchange(idle_bytes_, bytes);
  if (bytes > table_.most_idle_bytes_ / 4) return Evict();
  ConnectionTable& table = table_;  // An eviction may destroy this seat.
  while (table.idle_bytes_ > table.most_idle_bytes_) table.EvictOne();
}

void ConnectionTable::Seat::Renew() {
  if (state_ != State::kIdle) return;
  table_.idle_.splice(table_.idle_.end(), table_.idle_, place_);
  idle_since_ = MonotonicNow();
}

absl::Status ConnectionTable::Seat::SetBusy() {
  if (state_ == State::kGone) return Unavailable("the connection was closed");
  if (state_ != State::kBusy && table_.busy_ >= table_.capacity_ - table_.capacity_ / 8) {
    return ResourceExhausted(
        "{} connections have requests under way; try again soon, or raise the coordinator's limit "
        "on open files",
        table_.busy_);
  }
  Become(State::kBusy);
  return absl::OkStatus();
}

void ConnectionTable::Seat::SetReserved() {
  if (state_ != State::kGone) Become(State::kReserved);
}

void ConnectionTable::Seat::Leave() { Become(State::kGone); }

void ConnectionTable::Seat::Become(State state) {
  if (state == state_) return;
  if (state_ == State::kIdle) {
    table_.idle_.erase(place_);
    table_.idle_bytes_ -= std::exchange(idle_bytes_, 0);
  }
  if (state == State::kIdle) place_ = table_.idle_.insert(table_.idle_.end(), this);
  table_.busy_ += (state == State::kBusy) - (state_ == State::kBusy);
  table_.open_ += (state != State::kGone) - (state_ != State::kGone);
  state_ = state;
  Renew();
}

void ConnectionTable::Seat::Evict() {
  Leave();
  const std::function<void()> evict = evict_;  // It may destroy this seat.
  evict();
}

bool ConnectionTable::IsCrowded() const {
  constexpr absl::Duration kGrace = absl::Milliseconds(250);
  const bool is_full = open_ >= capacity_ || idle_bytes_ > most_idle_bytes_ / 4 * 3;
  return is_full && !idle_.empty() && MonotonicNow() - idle_.front()->idle_since_ < kGrace;
}

void ConnectionTable::EvictOne() {
  if (!idle_.empty()) idle_.front()->Evict();
}

int ReserveConnections() {
  constexpr rlim_t kEnough = 65'536;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp(kEnough, limit.rlim_cur, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
  const int files = static_cast<int>(std::min(limit.rlim_cur, kEnough));
  // Grows the kernel's table of descriptors now. With several threads, each doubling of it stops
  // the caller until every processor has switched tasks, which on a busy host takes long.
  const Descriptor highest(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, files - 1));
  // The rest is for the model's files, child processes and the libraries.
  return std::max(files - std::max(files / 8, 96), 8);
}

}  // namespace plimsoll
