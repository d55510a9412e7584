#include "coordinator/net/rpc/rpc_connections.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/descriptor.h"
#include "base/status.h"
#include "coordinator/net/endpoint.h"

namespace plimsoll {
namespace {

// What gRPC holds for each.
constexpr int64_t kConnectionBytes = 32 * kKiB;
constexpr int64_t kStrangersCallBytes = 16 * kKiB;
// HTTP/2 lets so much of a message be sent before the call is even looked at.
constexpr int64_t kStreamWindowBytes = 64 * kKiB;
constexpr absl::Duration kMeasuringPeriod = absl::Milliseconds(20);

// As gRPC spells a peer, but for its scheme, brackets and zone: "::1:51234".
std::string PeerOfSocket(int socket) {
  union {
    sockaddr any;
    sockaddr_in v4;
    sockaddr_in6 v6;
  } peer{};
  socklen_t length = sizeof(peer);
  if (getpeername(socket, &peer.any, &length) != 0) return "";
  char host[INET6_ADDRSTRLEN] = "";
  if (peer.any.sa_family == AF_INET) {
    inet_ntop(AF_INET, &peer.v4.sin_addr, host, sizeof(host));
  } else if (IN6_IS_ADDR_V4MAPPED(&peer.v6.sin6_addr)) {
    inet_ntop(AF_INET, &peer.v6.sin6_addr.s6_addr[12], host, sizeof(host));
  } else {
    inet_ntop(AF_INET6, &peer.v6.sin6_addr, host, sizeof(host));
  }
  return fmt::format("{}:{}", host, ntohs(peer.v4.sin_port));
}

// From "ipv4:127.0.0.1:51234" or "ipv6:%5Bfe80::1%252%5D:51234".
std::string PeerOfUri(const std::string& uri) {
  std::string peer = absl::StrReplaceAll(uri.substr(uri.find(':') + 1),
                                         {{"%5B", ""}, {"%5D", ""}, {"[", ""}, {"]", ""}});
  if (const size_t zone = peer.find('%'); zone != std::string::npos) {
    peer.erase(zone, peer.rfind(':') - zone);
  }
  return peer;
}

ino_t InodeOf(int socket) {
  struct stat facts {};
  return fstat(socket, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

int64_t BytesReceived(int socket) {
  tcp_info facts{};
  socklen_t length = sizeof(facts);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &facts, &length);
  return static_cast<int64_t>(facts.tcpi_bytes_received);
}

}  // namespace

// gRPC owns the socket. Once it has closed it, the number may be another's, which the inode shows.
struct RpcConnections::Connection {
  Connection(FrontDoor& door, int number, std::function<void()> evict)
      : socket(number),
        inode(InodeOf(number)),
        seat(door.connections(), std::move(evict)),
        claim(door.budget()) {}

  // Tells the table and the budget what it now holds. Only growth can fail.
  absl::Status Update() {
    const int64_t bytes =
        kConnectionBytes + kStrangersCallBytes * calls[kStranger] + buffered_bytes;
    const absl::Status claimed = calls[kClient] > 0 ? claim.Resize(bytes) : absl::OkStatus();
    if (calls[kClient] == 0) claim.Release();
    if (calls[kWorker] > 0) {
      seat.SetReserved();
    } else if (calls[kClient] > 0) {
      RETURN_IF_ERROR(seat.SetBusy());
    } else {
      seat.SetIdle(bytes);
    }
    return claimed;
  }

  void Disconnect() const {
    // A copy cannot change its meaning between the check and the use.
    const Descriptor copy(fcntl(socket, F_DUPFD_CLOEXEC, 0));
    const int checked = copy.get() >= 0 ? copy.get() : socket;
    if (InodeOf(checked) == inode) shutdown(checked, SHUT_RDWR);
  }

  const int socket;
  const ino_t inode;
  ConnectionTable::Seat seat;
  Claim claim;
  int calls[3] = {};            // By role.
  std::list<Upload> uploads;    // Oldest first.
  int64_t delivered_bytes = 0;  // In whole messages.
  int64_t buffered_bytes = 0;   // Of the uploads, when they were last measured.
};

RpcConnections::RpcConnections(FrontDoor& door) : door_(door), timer_(door.loop()) {}

RpcConnections::~RpcConnections() {
  for (const auto& [peer, connection] : by_peer_) connection->seat.Leave();
}

bool RpcConnections::Add(int socket) {
  const std::string peer = PeerOfSocket(socket);
  if (peer.empty()) return false;
  if (const auto same = by_peer_.find(peer); same != by_peer_.end()) {
    // One port can dial two of this host's addresses, and then the calls could not be told apart.
    if (InodeOf(same->second->socket) == same->second->inode &&
        !PeerOfSocket(same->second->socket).empty()) {
      return false;
    }
    same->second->seat.Leave();
  }
  const auto connection = std::make_shared<Connection>(door_, socket, [this, peer] {
    const auto evicted = by_peer_.extract(peer);
    evicted.mapped()->Disconnect();
  });
  by_peer_[peer] = connection;
  return connection->Update().ok();
}

// For a connection that has been evicted, a stand-in that admits nobody.
std::shared_ptr<RpcConnections::Connection> RpcConnections::Find(const std::string& peer) {
  if (const auto found = by_peer_.find(PeerOfUri(peer)); found != by_peer_.end()) {
    return found->second;
  }
  auto closed = std::make_shared<Connection>(door_, /*number=*/-1, nullptr);
  closed->seat.Leave();
  return closed;
}

void RpcConnections::MeasureSoon() {
  if (uploading_.empty() || std::exchange(is_timer_set_, true)) return;
  timer_.Set(kMeasuringPeriod, [this] {
    is_timer_set_ = false;
    for (const auto& connection : std::vector(uploading_.begin(), uploading_.end())) {
      Measure(*connection);
    }
    MeasureSoon();
  });
}

// The calls of one connection cannot be measured apart, so those that linger are refused together.
void RpcConnections::Measure(Connection& connection) {
  if (connection.uploads.empty()) return;
  const Upload& oldest = connection.uploads.front();
  const int64_t received_bytes = BytesReceived(connection.socket);
  const int64_t unexplained_bytes =
      std::max<int64_t>(0, (received_bytes - oldest.received_bytes) -
                               (connection.delivered_bytes - oldest.delivered_bytes));
  int64_t allowed_bytes = 0;
  for (const Upload& upload : connection.uploads) {
    allowed_bytes += upload.limit_bytes + upload.limit_bytes / 16;  // Framing is counted too.
  }
  // What came before the oldest began is a window for each at most, and none if all is accounted
  // for.
  const int64_t lingering = std::ranges::count(connection.uploads, true, &Upload::has_lingered);
  connection.buffered_bytes =
      unexplained_bytes + std::clamp<int64_t>(oldest.received_bytes - oldest.delivered_bytes, 0,
                                              kStreamWindowBytes * lingering);
  const absl::Status status =
      unexplained_bytes > allowed_bytes ? BodyTooLarge() : connection.Update();
  std::vector<std::function<void(const absl::Status&)>> refusals;
  for (Upload& upload : connection.uploads) {
    const bool is_to_blame =
        std::exchange(upload.has_lingered, true) || connection.uploads.size() == 1;
    if (is_to_blame && !status.ok() && upload.refuse) {
      refusals.push_back(std::exchange(upload.refuse, nullptr));
    }
  }
  for (const auto& refuse : refusals) refuse(status);
}

RpcConnections::Ticket::Ticket(std::shared_ptr<RpcConnections> connections, const std::string& peer)
    : connections_(std::move(connections)), connection_(connections_->Find(peer)) {
  constexpr int kMostStrangersCalls = 4096;  // An idle connection is evicted long before.
  if (++connection_->calls[role_] > kMostStrangersCalls) Disconnect();
  connection_->seat.Renew();
  connection_->Update().IgnoreError();
}

RpcConnections::Ticket::~Ticket() {
  EndUpload(0);
  --connection_->calls[role_];
  connection_->Update().IgnoreError();
}

absl::Status RpcConnections::Ticket::AdmitClient() {
  const bool is_first = connection_->calls[kClient] == 0;
  Become(kClient);
  const absl::Status status = connection_->Update();
  if (status.ok() || !is_first) return absl::OkStatus();
  Become(kStranger);
  connection_->Update().IgnoreError();
  return status;
}

void RpcConnections::Ticket::AdmitWorker() {
  Become(kWorker);
  connection_->Update().IgnoreError();
}

void RpcConnections::Ticket::Become(Role role) {
  --connection_->calls[std::exchange(role_, role)];
  ++connection_->calls[role_];
}

void RpcConnections::Ticket::BeginUpload(int64_t limit_bytes,
                                         std::function<void(const absl::Status&)> refuse) {
  std::list<Upload>& uploads = connection_->uploads;
  upload_ = uploads.insert(uploads.end(), {.limit_bytes = limit_bytes,
                                           .refuse = std::move(refuse),
                                           .received_bytes = BytesReceived(connection_->socket),
                                           .delivered_bytes = connection_->delivered_bytes});
  connections_->uploading_.insert(connection_);
  connections_->MeasureSoon();
}

void RpcConnections::Ticket::EndUpload(int64_t message_bytes) {
  if (!upload_) return;
  Connection& connection = *connection_;
  connection.uploads.erase(*std::exchange(upload_, std::nullopt));
  // With the call's headers and framing, which would otherwise add up against a slow neighbour.
  connection.delivered_bytes += message_bytes + (role_ == kClient ? kKiB + message_bytes / 256 : 0);
  if (connection.buffered_bytes > kMiB) connections_->door_.ReturnFreeMemory();
  connection.buffered_bytes = std::max<int64_t>(0, connection.buffered_bytes - message_bytes);
  if (connection.uploads.empty()) {
    connection.buffered_bytes = 0;
    connections_->uploading_.erase(connection_);
  }
  connection.Update().IgnoreError();
}

int64_t RpcConnections::Ticket::received_bytes() const {
  return BytesReceived(connection_->socket);
}

bool RpcConnections::Ticket::is_connection_idle() const {
  return connection_->calls[kClient] + connection_->calls[kWorker] == 0;
}

void RpcConnections::Ticket::Disconnect() { connection_->Disconnect(); }

}  // namespace plimsoll
