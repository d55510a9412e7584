#include "worker/links/peer_sockets.h"

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/write.hpp>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"

namespace plimsoll {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// From when the ranks have each other's addresses.
constexpr std::chrono::seconds kMeshTimeout(10);
// A peer sends its key at once, so the connection that has waited longest is a stranger's.
constexpr size_t kMostUnknownCallers = 256;
constexpr size_t kKeyCharacters = 32;

std::string RandomKey() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

// Each rank dials the lower ones. Asio throws if a socket cannot be made or an address is no
// number.
class Mesh {
 public:
  explicit Mesh(const std::string& address)
      : acceptor_(io_, {asio::ip::make_address(address), /*port=*/0}) {}

  // What a higher rank needs in order to dial this one: "ADDRESS PORT KEY".
  std::string Invite(int peer) {
    const std::string key = RandomKey();
    expected_[key] = peer;
    const tcp::endpoint own = acceptor_.local_endpoint();
    return fmt::format("{} {} {}", own.address().to_string(), own.port(), key);
  }

  void Dial(int peer, const std::string& invitation) {
    const std::vector<std::string> words = absl::StrSplit(invitation, ' ');
    const tcp::endpoint remote(asio::ip::make_address(words.at(0)), std::stoi(words.at(1)));
    const auto call = std::make_shared<Call>(Call{tcp::socket(io_), words.at(2)});
    const auto finish = [this, call, peer, words](const error_code& error, size_t /*bytes*/) {
      if (!error) return Take(peer, *call);
      failure_.Update(
          Unavailable("cannot connect to port {} of {}: {}", words[1], words[0], error.message()));
      io_.stop();
    };
    call->socket.async_connect(remote, [call, finish](const error_code& error) {
      if (error) return finish(error, 0);
      asio::async_write(call->socket, asio::buffer(call->key), finish);
    });
  }

  absl::StatusOr<std::map<int, Descriptor>> Complete(size_t peers, const std::stop_token& ended) {
    peers_ = peers;
    Accept();
    const std::stop_callback stop(ended, [this] { io_.stop(); });
    io_.run_for(kMeshTimeout);
    if (ended.stop_requested()) return Cancelled("the epoch has ended");
    RETURN_IF_ERROR(failure_);
    if (sockets_.size() == peers_) return std::move(sockets_);
    return Unavailable("only {} of its {} peers connected within {}s", sockets_.size(), peers_,
                       kMeshTimeout.count());
  }

 private:
  struct Call {
    tcp::socket socket;
    std::string key;
  };

  // An error concerns one caller, or passes when a descriptor is freed.
  void Accept() {
    acceptor_.async_accept([this](const error_code& error, tcp::socket socket) {
      std::erase_if(callers_, [](const std::weak_ptr<Call>& call) { return call.expired(); });
      if (!callers_.empty() && (error || callers_.size() == kMostUnknownCallers)) {
        error_code ignored;
        callers_.front().lock()->socket.close(ignored);
        callers_.pop_front();
      }
      if (!error) AwaitKey(std::move(socket));
      Accept();
    });
  }

  void AwaitKey(tcp::socket socket) {
    const auto call =
        std::make_shared<Call>(Call{std::move(socket), std::string(kKeyCharacters, '\0')});
    callers_.push_back(call);
    asio::async_read(call->socket, asio::buffer(call->key),
                     [this, call](const error_code& error, size_t /*bytes*/) {
                       if (error || !call->socket.is_open()) return;
                       if (const auto peer = expected_.extract(call->key)) {
                         Take(peer.mapped(), *call);
                       }
                     });
  }

  void Take(int peer, Call& call) {
    call.socket.set_option(tcp::no_delay(true));
    call.socket.non_blocking(true);
    sockets_.emplace(peer, Descriptor(call.socket.release()));
    if (sockets_.size() == peers_) io_.stop();
  }

  asio::io_context io_;
  tcp::acceptor acceptor_;
  std::map<std::string, int> expected_;  // Ranks, by their keys.
  std::deque<std::weak_ptr<Call>> callers_;
  std::map<int, Descriptor> sockets_;
  size_t peers_ = 0;
  absl::Status failure_;
};

}  // namespace

absl::Status CheckOwnAddress(const std::string& address) {
  try {
    const Mesh trial(address);
    return absl::OkStatus();
  } catch (const boost::system::system_error& error) {
    return Internal(
        "cannot listen on {}: {}. Workers connect to each other directly, so each needs an address "
        "of its own host, not a NAT's; give a container host networking, as docker run "
        "--network host does",
        address, error.code().message());
  }
}

absl::StatusOr<std::map<int, Descriptor>> ConnectPeerSockets(Rendezvous& rendezvous,
                                                             const std::string& name,
                                                             const std::string& address, int rank,
                                                             int size) {
  RETURN_IF_ERROR(CheckOwnAddress(address));
  const auto topic = [&](int from, int to) { return fmt::format("{}/{}-{}", name, from, to); };
  try {
    Mesh mesh(address);
    // Lower ranks are told too, so that no rank's time runs before its peers have got this far.
    for (int peer = 0; peer < size; ++peer) {
      if (peer != rank) rendezvous.Publish(topic(rank, peer), peer > rank ? mesh.Invite(peer) : "");
    }
    for (int peer = size - 1; peer >= 0; --peer) {
      if (peer == rank) continue;
      ASSIGN_OR_RETURN(const std::string invitation, rendezvous.Await(topic(peer, rank)));
      if (peer < rank) mesh.Dial(peer, invitation);
    }
    if (size == 1) return std::map<int, Descriptor>();
    return mesh.Complete(size - 1, rendezvous.ended());
  } catch (const std::exception& error) {
    return Unavailable("{}", error.what());
  }
}

}  // namespace plimsoll
