// Limits on gRPC's connections, which gRPC itself has no way to set.
//
// gRPC shows a message only once all of it is in memory, whatever length it claims to have. Its own
// cure, a resource quota, cancels streams at random, a worker's among them. So while a message is
// being read, the kernel's count of the connection's bytes says how much of it there is so far.
#ifndef PLIMSOLL_COORDINATOR_NET_RPC_RPC_CONNECTIONS_H_
#define PLIMSOLL_COORDINATOR_NET_RPC_RPC_CONNECTIONS_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "coordinator/net/front_door.h"

namespace plimsoll {

// This and its tickets are for the event loop's thread alone.
class RpcConnections {
  enum Role { kStranger, kClient, kWorker };
  struct Connection;
  struct Upload;

 public:
  // Counts one call against its connection, from when its headers arrive until it has ended.
  class Ticket {
   public:
    // `peer` is as gRPC spells it.
    Ticket(std::shared_ptr<RpcConnections> connections, const std::string& peer);
    Ticket(const Ticket&) = delete;
    ~Ticket();

    // For a call that has shown its credential. Any other leaves its connection idle.
    absl::Status AdmitClient();
    void AdmitWorker();

    // Calls `refuse` if what is on its way passes `limit_bytes` or what the budget has room for.
    void BeginUpload(int64_t limit_bytes, std::function<void(const absl::Status&)> refuse);
    void EndUpload(int64_t message_bytes);

    // Of the whole connection, since its calls cannot be measured apart.
    int64_t received_bytes() const;
    bool is_connection_idle() const;
    void Disconnect();

   private:
    void Become(Role role);

    const std::shared_ptr<RpcConnections> connections_;
    const std::shared_ptr<Connection> connection_;
    Role role_ = kStranger;
    std::optional<std::list<Upload>::iterator> upload_;
  };

  explicit RpcConnections(FrontDoor& door);
  ~RpcConnections();

  // Before gRPC is given the socket. If this is false, the socket is to be closed instead.
  bool Add(int socket);

 private:
  struct Upload {
    int64_t limit_bytes = 0;
    std::function<void(const absl::Status&)> refuse;  // Null once it has been called.
    // The connection's counts when it began.
    int64_t received_bytes = 0;
    int64_t delivered_bytes = 0;
    bool has_lingered = false;  // It was there at the last measurement too.
  };

  std::shared_ptr<Connection> Find(const std::string& peer);
  void MeasureSoon();
  void Measure(Connection& connection);

  FrontDoor& door_;
  // By the peer's address. gRPC does not say when it closes one, so that stays until it is evicted.
  std::map<std::string, std::shared_ptr<Connection>> by_peer_;
  std::set<std::shared_ptr<Connection>> uploading_;
  Timer timer_;
  bool is_timer_set_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_NET_RPC_RPC_CONNECTIONS_H_
