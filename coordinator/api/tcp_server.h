// A TCP listener that gives each connection a thread, so that none can starve another.
#ifndef PLIMSOLL_COORDINATOR_API_TCP_SERVER_H_
#define PLIMSOLL_COORDINATOR_API_TCP_SERVER_H_

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/address.h"
#include "base/descriptor.h"

struct ssl_ctx_st;

namespace plimsoll {

class TlsSession;
struct TlsIdentity;

inline constexpr int kMaxConnections = 10'000;

// One connection. Deadlines are by MonotonicNow. Calls fail with Cancelled once the peer has gone,
// DeadlineExceeded, or Unavailable where they would wait while the server is stopping.
class Socket {
 public:
  // `stop_event` becomes readable when the server stops. `tls` is null for plain text.
  Socket(Descriptor connection, int stop_event, ssl_ctx_st* tls);
  ~Socket();

  // Appends at least one byte. InvalidArgument if TLS is due and the peer began in plain text; it
  // can then be told so in plain text.
  absl::Status Read(std::string& buffer, absl::Time deadline);
  // `patience` is how long the peer may go without taking any of it.
  absl::Status Write(std::string_view data, absl::Duration patience);
  // Does not wait. A peer that has closed its sending side counts as gone.
  absl::Status Check();
  // Ends our side, and discards what the peer still sends. Closing with input unread would reset
  // the connection, and the peer could lose what was last written.
  void Drain(absl::Time deadline);

 private:
  absl::Status Await(short events, absl::Time deadline);
  absl::Status Receive(std::string& buffer, absl::Time deadline);
  absl::Status Send(std::string_view data, absl::Duration patience);

  Descriptor connection_;
  int stop_event_;
  std::unique_ptr<TlsSession> tls_;
};

class TcpServer {
 public:
  // Called on the connection's own thread. The connection closes when it returns.
  using Handler = std::function<void(Socket&)>;

  // Raises the process's limit on open files, whose default would not allow kMaxConnections.
  // `tls` is null for plain text.
  static absl::StatusOr<std::unique_ptr<TcpServer>> Start(const Address& address, Handler handler,
                                                          const TlsIdentity* tls = nullptr);
  // Interrupts every socket's waits, and then waits for the handlers.
  ~TcpServer();

  int port() const;

 private:
  struct Connection {
    std::atomic<bool> finished = false;
    std::jthread thread;
  };

  TcpServer(Descriptor listener, Descriptor stop_event, std::shared_ptr<ssl_ctx_st> tls,
            Handler handler);
  void AcceptUntilStopped();
  absl::Status AcceptOne();

  const Descriptor listener_;
  const Descriptor stop_event_;
  const std::shared_ptr<ssl_ctx_st> tls_;
  const Handler handler_;
  std::list<Connection> connections_;  // The acceptor's, while it runs.
  std::jthread acceptor_;              // Last, so joined first.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_TCP_SERVER_H_
