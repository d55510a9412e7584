#include "worker/links/gloo_communicator.h"

#include <pthread.h>

#include <future>
#include <vector>

#include "base/status.h"
#include "gloo/transport/context.h"
#include "gloo/transport/tcp/device.h"
#include "gloo/transport/unbound_buffer.h"
#include "proto/liveness.h"
#include "worker/links/host_communicator.h"

namespace plimsoll {
namespace {

// Between two ranks that have each other's addresses. Gloo allows a connection five times this.
constexpr std::chrono::seconds kPairTimeout(2);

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
std::shared_ptr<gloo::transport::Device> CreateDevice(const std::string& address) {
  return std::async(std::launch::async,
                    [&address] {
                      const sched_param no_priority{};
                      pthread_setschedparam(pthread_self(), SCHED_BATCH, &no_priority);
                      return gloo::transport::tcp::CreateDevice(address.c_str());
                    })
      .get();
}

// Gloo's own full mesh cannot be interrupted, so a peer that froze would hold up the recovery.
absl::Status ConnectPairs(gloo::transport::Context& context, Rendezvous& rendezvous,
                          const std::string& name) {
  const auto key = [&](int from, int to) { return fmt::format("{}/{}-{}", name, from, to); };
  std::vector<int> peers;
  for (int peer = 0; peer < context.size; ++peer) {
    if (peer == context.rank) continue;
    peers.push_back(peer);
    const std::vector<char> own = context.createPair(peer)->address().bytes();
    rendezvous.Publish(key(context.rank, peer), {own.begin(), own.end()});
  }
  std::vector<std::vector<char>> addresses(context.size);
  for (const int peer : peers) {
    ASSIGN_OR_RETURN(const std::string address, rendezvous.Await(key(peer, context.rank)));
    addresses[peer].assign(address.begin(), address.end());
  }
  const std::stop_token ended = rendezvous.ended();
  const std::stop_callback abort_waits(ended, [&] {
    for (const int peer : peers) context.getPair(peer)->close();
  });
  for (const int peer : peers) {
    if (!ended.stop_requested()) context.getPair(peer)->connect(addresses[peer]);
  }
  return ended.stop_requested() ? Cancelled("the epoch has ended") : absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Communicator>> JoinGlooGroup(Rendezvous& rendezvous,
                                                            const std::string& name,
                                                            const std::string& address, int rank,
                                                            int size) {
  try {
    std::shared_ptr<gloo::transport::Context> context =
        CreateDevice(address)->createContext(rank, size);
    context->setTimeout(kPairTimeout);
    RETURN_IF_ERROR(ConnectPairs(*context, rendezvous, name));
    return std::make_unique<GlooCommunicator>(std::move(context), rendezvous.ended());
  } catch (const std::exception& error) {
    return Unavailable("{}", error.what());
  }
}

}  // namespace plimsoll
