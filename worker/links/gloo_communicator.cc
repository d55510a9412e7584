#include "worker/links/gloo_communicator.h"

#include <pthread.h>
#include <sys/epoll.h>

#include <future>
#include <vector>

#include "base/status.h"
#include "gloo/transport/context.h"
#include "gloo/transport/tcp/context.h"
#include "gloo/transport/tcp/device.h"
#include "gloo/transport/tcp/pair.h"
#include "gloo/transport/unbound_buffer.h"
#include "proto/liveness.h"
#include "worker/links/host_communicator.h"
#include "worker/links/peer_sockets.h"

namespace plimsoll {
namespace {

class GlooCommunicator : public HostCommunicator {
 public:
  GlooCommunicator(std::shared_ptr<gloo::transport::Context> context, std::stop_token ended)
      : HostCommunicator(context->rank, context->size),
        context_(std::move(context)),
        ended_(std::move(ended)) {}

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    constexpr uint64_t kTag = 0;  // One is enough: transfers with equal tags match in order.
    if (ended_.stop_requested()) return Cancelled("the epoch has ended");
    try {
      std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> buffers;
      for (const Transfer& transfer : transfers) {
        auto& buffer =
            *buffers.emplace_back(context_->createUnboundBuffer(transfer.data, transfer.bytes));
        if (transfer.direction == Transfer::kSend) {
          buffer.send(transfer.peer, kTag);
        } else {
          buffer.recv(transfer.peer, kTag);
        }
      }
      const std::stop_callback abort_waits(ended_, [&buffers] {
        for (const auto& buffer : buffers) {
          buffer->abortWaitSend();
          buffer->abortWaitRecv();
        }
      });
      const std::chrono::milliseconds timeout = absl::ToChronoMilliseconds(kLongestStep);
      for (size_t i = 0; i < buffers.size(); ++i) {
        const bool is_send = transfers[i].direction == Transfer::kSend;
        if (!(is_send ? buffers[i]->waitSend(timeout) : buffers[i]->waitRecv(timeout))) {
          return Cancelled("the epoch has ended");
        }
      }
      return absl::OkStatus();
    } catch (const std::exception& error) {
      return Unavailable("{}", error.what());
    }
  }

 private:
  const std::shared_ptr<gloo::transport::Context> context_;
  const std::stop_token ended_;
};

// Gloo's event thread spins while another thread holds a connection's lock. If its wake-up has just
// preempted that thread, it spins for a whole time slice. So it inherits SCHED_BATCH, which never
// preempts on waking, from a thread that exists only to start it.
std::shared_ptr<gloo::transport::Device> CreateDevice() {
  return std::async(std::launch::async,
                    [] {
                      const sched_param no_priority{};
                      pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
                      // Its own listeners are never used, so no other host may reach them.
                      return gloo::transport::tcp::CreateDevice("127.0.0.1");
                    })
      .get();
}

// Gloo takes whoever connects first for the peer, be that a port scanner, and cannot be
// interrupted while it waits. So it is given connections that are already made.
class AdoptedPair : public gloo::transport::tcp::Pair {
 public:
  using Pair::Pair;

  // False if a stranger has reached the pair's own listener, in the instant since it was made.
  bool Adopt(const Descriptor& socket) {
    const std::lock_guard lock(m_);
    if (state_ == CONNECTED || state_ == CLOSED) return false;
    if (fd_ >= 0) {
      device_->unregisterDescriptor(fd_, this);
      ::close(fd_);
    }
    fd_ = fcntl(socket.get(), F_DUPFD_CLOEXEC, 0);
    peer_ = gloo::transport::tcp::Address::fromPeerName(fd_);
    device_->registerDescriptor(fd_, EPOLLIN, this);
    changeState(CONNECTED);
    return true;
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> JoinGlooGroup(Rendezvous& rendezvous,
                                                            const std::string& name,
                                                            const std::string& address, int rank,
                                                            int size) {
  namespace gloo_tcp = gloo::transport::tcp;
  ASSIGN_OR_RETURN(const auto sockets, ConnectPeerSockets(rendezvous, name, address, rank, size));
  try {
    const auto device = std::static_pointer_cast<gloo_tcp::Device>(CreateDevice());
    auto context = std::static_pointer_cast<gloo_tcp::Context>(device->createContext(rank, size));
    for (const auto& [peer, socket] : sockets) {
      std::unique_ptr<AdoptedPair> pair;
      do {
        pair = std::make_unique<AdoptedPair>(context.get(), device.get(), peer,
                                             absl::ToChronoMilliseconds(kLongestStep));
      } while (!pair->Adopt(socket));
      context->getPair(peer) = std::move(pair);
    }
    return std::make_unique<GlooCommunicator>(std::move(context), rendezvous.ended());
  } catch (const std::exception& error) {
    return Unavailable("{}", error.what());
  }
}

}  // namespace plimsoll
