#include "worker/links/link_speed.h"

#include <algorithm>
#include <vector>

#include "base/clock.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int64_t kSmallestBytes = 64;
constexpr int64_t kFirstBulkBytes = int64_t{64} << 10;
constexpr int64_t kLatencyTrips = 4;
constexpr int kTries = 3;  // The best counts, since noise only slows a transfer.
constexpr absl::Duration kTimeForEachFigure = absl::Milliseconds(400);

// Announces `trips` messages, each of which is to be sent back. No trips ends the test.
struct Round {
  int64_t bytes = 0;
  int64_t trips = 0;

  bool operator==(const Round&) const = default;
};

struct End {
  Backend& backend;
  Communicator& link;
  int peer;

  absl::Status Move(Transfer::Direction direction, std::byte* data, int64_t bytes) const {
    const Transfer transfer{direction, peer, data, bytes};
    return link.Exchange({&transfer, 1});
  }

  absl::Status Trip(std::byte* out, std::byte* back, int64_t bytes) const {
    RETURN_IF_ERROR(Move(Transfer::kSend, out, bytes));
    return Move(Transfer::kReceive, back, bytes);
  }
};

class LinkTimer {
 public:
  LinkTimer(End end, std::byte* out, std::byte* back) : end_(end), out_(out), back_(back) {}

  // The round comes back too, which shows that the peer is ready before the clock starts.
  absl::Status Announce(const Round& round) {
    end_.backend.CopyIn(out_, &round, sizeof(round));
    RETURN_IF_ERROR(end_.Trip(out_, back_, sizeof(round)));
    Round heard;
    RETURN_IF_ERROR(end_.backend.CopyOut(&heard, back_, sizeof(heard)));
    return heard == round ? absl::OkStatus() : DamagedTransfer(sizeof(round));
  }

  absl::StatusOr<double> SecondsOneWay(const Round& round) {
    // No two words of a test are equal, so stale and misplaced ones show as well.
    constexpr uint64_t kOddFactor = 0x9e3779b97f4a7c15;
    const uint64_t first = words_sent_ + 1;
    std::vector<uint64_t> words(round.bytes / sizeof(uint64_t));
    for (uint64_t& word : words) word = ++words_sent_ * kOddFactor;
    const int64_t bytes = std::span(words).size_bytes();

    RETURN_IF_ERROR(Announce({bytes, round.trips}));
    end_.backend.CopyIn(out_, words.data(), bytes);
    RETURN_IF_ERROR(end_.backend.Synchronize());
    const absl::Time start = MonotonicNow();
    for (int trip = 0; trip < round.trips; ++trip) RETURN_IF_ERROR(end_.Trip(out_, back_, bytes));
    RETURN_IF_ERROR(end_.backend.Synchronize());
    const absl::Duration taken = MonotonicNow() - start;

    RETURN_IF_ERROR(end_.backend.CopyOut(words.data(), back_, bytes));
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i] != (first + i) * kOddFactor) return DamagedTransfer(bytes);
    }
    return absl::ToDoubleSeconds(taken) / (2.0 * static_cast<double>(round.trips));
  }

  absl::StatusOr<double> BestSecondsOneWay(const Round& round, absl::Time deadline) {
    ASSIGN_OR_RETURN(double best, SecondsOneWay(round));
    for (int tries = 1; tries < kTries && MonotonicNow() < deadline; ++tries) {
      ASSIGN_OR_RETURN(const double seconds, SecondsOneWay(round));
      best = std::min(best, seconds);
    }
    return best;
  }

 private:
  const End end_;
  std::byte* const out_;
  std::byte* const back_;
  uint64_t words_sent_ = 0;
};

}  // namespace

absl::Status DamagedTransfer(int64_t bytes) {
  return absl::DataLossError(fmt::format("a test transfer of {} bytes arrived damaged", bytes));
}

absl::StatusOr<LinkSpeed> TimeLink(Backend& backend, Communicator& link, int peer,
                                   int64_t largest_bytes) {
  largest_bytes = std::max(largest_bytes, kFirstBulkBytes);
  ASSIGN_OR_RETURN(const DeviceBuffer out, backend.Allocate(largest_bytes));
  ASSIGN_OR_RETURN(const DeviceBuffer back, backend.Allocate(largest_bytes));
  LinkTimer timer({backend, link, peer}, out.get(), back.get());
  // The first transfer waits for the peer, and may make the connection.
  RETURN_IF_ERROR(timer.SecondsOneWay({kSmallestBytes, 1}).status());

  LinkSpeed speed;
  ASSIGN_OR_RETURN(speed.latency_seconds,
                   timer.BestSecondsOneWay({kSmallestBytes, kLatencyTrips},
                                           MonotonicNow() + kTimeForEachFigure));
  const absl::Time deadline = MonotonicNow() + kTimeForEachFigure;
  int64_t bytes = kFirstBulkBytes;
  while (bytes < largest_bytes) {
    ASSIGN_OR_RETURN(const double seconds, timer.SecondsOneWay({bytes, 1}));
    if (absl::Seconds(8 * seconds) > kTimeForEachFigure) break;
    bytes = std::min(4 * bytes, largest_bytes);
  }
  ASSIGN_OR_RETURN(const double seconds, timer.BestSecondsOneWay({bytes, 1}, deadline));
  speed.bytes_per_second =
      static_cast<double>(bytes) / std::max(seconds - speed.latency_seconds, seconds / 2);
  RETURN_IF_ERROR(timer.Announce({}));
  return speed;
}

absl::Status EchoForTiming(Backend& backend, Communicator& link, int peer, int64_t largest_bytes) {
  largest_bytes = std::max(largest_bytes, kFirstBulkBytes);
  ASSIGN_OR_RETURN(const DeviceBuffer buffer, backend.Allocate(largest_bytes));
  const End end{backend, link, peer};
  Round round;
  do {
    RETURN_IF_ERROR(end.Move(Transfer::kReceive, buffer.get(), sizeof(round)));
    RETURN_IF_ERROR(backend.CopyOut(&round, buffer.get(), sizeof(round)));
    RETURN_IF_ERROR(end.Move(Transfer::kSend, buffer.get(), sizeof(round)));
    if (round.bytes < 0 || round.bytes > largest_bytes || round.trips < 0 ||
        round.trips > kLatencyTrips) {
      return DamagedTransfer(sizeof(round));
    }
    for (int trip = 0; trip < round.trips; ++trip) {
      RETURN_IF_ERROR(end.Move(Transfer::kReceive, buffer.get(), round.bytes));
      RETURN_IF_ERROR(end.Move(Transfer::kSend, buffer.get(), round.bytes));
    }
  } while (round.trips > 0);
  return backend.Synchronize();
}

}  // namespace plimsoll
