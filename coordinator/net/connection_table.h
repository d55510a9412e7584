// Shares out the process's descriptors among the connections of both ports.
#ifndef PLIMSOLL_COORDINATOR_NET_CONNECTION_TABLE_H_
#define PLIMSOLL_COORDINATOR_NET_CONNECTION_TABLE_H_

#include <cstdint>
#include <functional>
#include <list>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace plimsoll {

// A connection is idle until it shows a credential and has a call under way. When descriptors or
// memory run short, the one that has been idle longest is closed. Clients' calls cannot take every
// descriptor, so there is always room for a new connection to show that it is a worker's or a
// health check. Not thread-safe.
class ConnectionTable {
 public:
  // One connection's place in the table.
  class Seat {
   public:
    // `evict` must close the connection. It may destroy the seat.
    Seat(ConnectionTable& table, std::function<void()> evict);
    Seat(const Seat&) = delete;
    ~Seat() { Leave(); }

    // `bytes` is the memory that it holds. This may evict any idle connection, this one included.
    void SetIdle(int64_t bytes);
    // Makes an idle connection the last to be evicted.
    void Renew();
    // For a client's call. ResourceExhausted if clients have all of their share.
    absl::Status SetBusy();
    // For a worker's call.
    void SetReserved();
    // Once the connection is closed. Nothing else has any effect after this.
    void Leave();

   private:
    friend class ConnectionTable;
    enum class State { kIdle, kBusy, kReserved, kGone };

    void Become(State state);
    void Evict();

    ConnectionTable& table_;
    const std::function<void()> evict_;
    State state_ = State::kGone;
    int64_t idle_bytes_ = 0;
    absl::Time idle_since_;
    std::list<Seat*>::iterator place_;  // In the table's list, while it is idle.
  };

  ConnectionTable(int capacity, int64_t most_idle_bytes)
      : capacity_(capacity), most_idle_bytes_(most_idle_bytes) {}

  // Whether a new connection would evict one that has had no time yet to say whose it is.
  bool IsCrowded() const;
  // Closes the connection that has been idle longest, if there is one.
  void EvictOne();

 private:
  const int capacity_;
  const int64_t most_idle_bytes_;
  std::list<Seat*> idle_;  // Oldest first.
  int64_t idle_bytes_ = 0;
  int open_ = 0;
  int busy_ = 0;
};

// Raises the process's limit on open files, and returns how many of them may be connections.
int ReserveConnections();

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_CONNECTION_TABLE_H_
