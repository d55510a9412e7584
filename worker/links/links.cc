#include "worker/links/links.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"
#include "worker/links/gloo_communicator.h"
#include "worker/links/link_speed.h"
#include "worker/links/nccl_environment.h"
#include "worker/links/peer_to_peer.h"
#include "worker/links/shared_memory_group.h"
#include "worker/process/hang_timer.h"
#include "worker/process/host_facts.h"
#include "worker/process/watchdog.h"

namespace plimsoll {
namespace {

absl::Status AsLinkError(const absl::Status& status, std::string_view link) {
  if (status.ok()) return status;
  return absl::AbortedError(fmt::format("the link for {} failed: {}", link, Message(status)));
}

class NamedLink : public Communicator {
 public:
  NamedLink(std::string name, std::unique_ptr<Communicator> link)
      : name_(std::move(name)), link_(std::move(link)) {}

  void LendScratch(float* scratch) override { link_->LendScratch(scratch); }
  absl::Status AllReduce(float* data, int64_t count) override {
    return AsLinkError(link_->AllReduce(data, count), name_);
  }
  absl::Status AllReduceBf16(uint16_t* data, int64_t count) override {
    return AsLinkError(link_->AllReduceBf16(data, count), name_);
  }
  absl::Status Exchange(std::span<const Transfer> transfers) override {
    return AsLinkError(link_->Exchange(transfers), name_);
  }
  absl::Status Aside(int lane, absl::FunctionRef<absl::Status()> transfer) override {
    return link_->Aside(lane, transfer);
  }
  void Rejoin(int lane) override { link_->Rejoin(lane); }

 private:
  const std::string name_;
  const std::unique_ptr<Communicator> link_;
};

// A GPU's end of an edge to a CPU stage: device memory goes through the host.
class StagedEdge : public Communicator {
 public:
  StagedEdge(Backend& backend, std::unique_ptr<Communicator> host)
      : backend_(backend), host_(std::move(host)) {}

  absl::Status AllReduce(float*, int64_t) override { return Internal("an edge cannot reduce"); }

  absl::Status Exchange(std::span<const Transfer> transfers) override {
    for (const Transfer& transfer : transfers) {
      staging_.resize(transfer.bytes);
      Transfer staged = transfer;
      staged.data = staging_.data();
      const bool is_send = transfer.direction == Transfer::kSend;
      if (is_send) RETURN_IF_ERROR(backend_.CopyOut(staged.data, transfer.data, transfer.bytes));
      RETURN_IF_ERROR(host_->Exchange({&staged, 1}));
      if (!is_send) backend_.CopyIn(transfer.data, staged.data, transfer.bytes);
    }
    return absl::OkStatus();
  }

 private:
  Backend& backend_;
  const std::unique_ptr<Communicator> host_;
  std::vector<std::byte> staging_;
};

// NCCL connects at first use, separately for each algorithm and for each direction between two
// ranks, and it picks the algorithm by size.
absl::Status WarmUp(Communicator& link, const v1::LinkSpec& spec, bool is_group,
                    int64_t largest_bytes, Backend& backend, HangTimer& deadline) {
  ASSIGN_OR_RETURN(const DeviceBuffer buffer, backend.Allocate(largest_bytes));
  std::vector<float> values;
  const auto check = [&](float sent, float expected, const auto& transfer) {
    deadline.Renew();
    std::ranges::fill(values, sent);
    const int64_t bytes = std::span(values).size_bytes();
    backend.CopyIn(buffer.get(), values.data(), bytes);
    RETURN_IF_ERROR(transfer());
    RETURN_IF_ERROR(backend.CopyOut(values.data(), buffer.get(), bytes));
    if (std::ranges::count(values, expected) == std::ssize(values)) return absl::OkStatus();
    return DamagedTransfer(bytes);
  };
  const auto pass = [&](int from, int to) {
    if (spec.rank() != from && spec.rank() != to) return absl::OkStatus();
    const bool is_sender = spec.rank() == from;
    const Transfer transfer{is_sender ? Transfer::kSend : Transfer::kReceive, is_sender ? to : from,
                            buffer.get(), static_cast<int64_t>(std::span(values).size_bytes())};
    return check(spec.rank() + 1, from + 1, [&] { return link.Exchange({&transfer, 1}); });
  };
  for (int64_t count = largest_bytes / sizeof(float); count > 0; count /= 2) {
    values.resize(count);
    for (int peer = 1; peer < spec.size(); ++peer) {
      RETURN_IF_ERROR(pass(0, peer));
      if (is_group) RETURN_IF_ERROR(pass(peer, 0));
    }
    if (!is_group) continue;
    // A small whole float is two BF16 values, zero and itself, and such sums are exact.
    const int sum = spec.size() + spec.size() / 2;
    RETURN_IF_ERROR(check(spec.rank() % 2 + 1, sum, [&] {
      return link.AllReduceBf16(reinterpret_cast<uint16_t*>(buffer.get()), 2 * count);
    }));
  }
  return absl::OkStatus();
}

// What a rank tells the others before they test a link.
struct Whereabouts {
  std::string host;
  std::string card;
  bool uses_peer_to_peer = false;
};

// The ranks on other cards of this host, with which NCCL may use peer-to-peer.
absl::StatusOr<std::map<int, Whereabouts>> FindNeighbours(const v1::LinkSpec& spec,
                                                          const Whereabouts& own,
                                                          Rendezvous& rendezvous) {
  const auto key = [&](int rank) { return fmt::format("{} rank {}", spec.name(), rank); };
  rendezvous.Publish(key(spec.rank()),
                     fmt::format("{}\n{}\n{}", own.host, own.card, own.uses_peer_to_peer));
  std::map<int, Whereabouts> neighbours;
  for (int rank = 0; rank < spec.size(); ++rank) {
    if (rank == spec.rank()) continue;
    ASSIGN_OR_RETURN(const std::string told, rendezvous.Await(key(rank)));
    const std::vector<std::string> lines = absl::StrSplit(told, '\n');
    if (lines.size() != 3 || lines[0] != own.host || lines[1] == own.card) continue;
    neighbours[rank] = {lines[0], lines[1], lines[2] == "true"};
  }
  return neighbours;
}

// For `plimsoll doctor`. An edge is not timed: a connection back would take memory for nothing.
absl::Status TimeNeighbours(Communicator& link, int rank, bool is_group,
                            const std::map<int, Whereabouts>& neighbours, int64_t largest_bytes,
                            Backend& backend) {
  if (rank != 0) {
    return is_group && neighbours.contains(0) ? EchoForTiming(backend, link, 0, largest_bytes)
                                              : absl::OkStatus();
  }
  for (const auto& [peer, neighbour] : neighbours) {
    ASSIGN_OR_RETURN(const LinkSpeed speed, is_group ? TimeLink(backend, link, peer, largest_bytes)
                                                     : absl::StatusOr<LinkSpeed>(LinkSpeed{}));
    NoteCardLink(backend.info().uuid, neighbour.card, speed);
  }
  return absl::OkStatus();
}

// Ends the process if peer-to-peer may be why a transfer hangs or arrives damaged.
absl::Status TestLink(Communicator& link, const v1::LinkSpec& spec, bool is_group,
                      const std::map<int, Whereabouts>& neighbours, int64_t largest_bytes,
                      Backend& backend) {
  const bool suspects_peer_to_peer = !neighbours.empty() && UsesPeerToPeer();
  // A rank also waits while the others take their turns, perhaps over 100 Mb Ethernet.
  constexpr double kSlowestBytesPerSecond = 10e6;
  const int others = spec.size() - 1 - static_cast<int>(neighbours.size());
  const absl::Duration limit =
      kLongestTestTransfer +
      absl::Seconds(
          std::round(2.0 * others * static_cast<double>(largest_bytes) / kSlowestBytesPerSecond));
  // A lost peer ends the epoch, and then the watchdog ends this process well before the limit.
  HangTimer deadline(limit, [&] {
    const std::string symptom = Message(AsLinkError(HungTransfer(limit), spec.name()));
    if (suspects_peer_to_peer) ExitWithoutPeerToPeer(symptom);
    ExitForRestart(symptom + "; 'plimsoll doctor' tests each link");
  });
  absl::Status status = WarmUp(link, spec, is_group, largest_bytes, backend, deadline);
  deadline.Renew();
  if (status.ok()) {
    status = TimeNeighbours(link, spec.rank(), is_group, neighbours, largest_bytes, backend);
  }
  if (absl::IsDataLoss(status) && suspects_peer_to_peer) {
    ExitWithoutPeerToPeer(Message(AsLinkError(status, spec.name())));
  }
  return status;
}

absl::StatusOr<std::unique_ptr<Communicator>> Join(const v1::LinkSpec& spec, bool is_group,
                                                   const v1::Connect& request, Backend& backend,
                                                   Rendezvous& rendezvous) {
  if (spec.rank() < 0 || spec.rank() >= spec.size()) {
    return Internal("rank {} of {}", spec.rank(), spec.size());
  }
  DeviceNetwork* network = backend.network();
  if (!spec.on_device()) {
    // An edge is crossed once a step, after a long wait, so it would gain nothing.
    if (is_group) {
      auto shared = JoinSharedMemoryGroup(rendezvous, spec.name(), request.address(), spec.rank(),
                                          spec.size());
      if (!shared.ok() || *shared != nullptr) return shared;
    }
    ASSIGN_OR_RETURN(
        std::unique_ptr<Communicator> host,
        JoinGlooGroup(rendezvous, spec.name(), request.address(), spec.rank(), spec.size()));
    if (network == nullptr) return host;
    return std::make_unique<StagedEdge>(backend, std::move(host));
  }
  if (network == nullptr) return Internal("this device has no NCCL");
  SetNcclEnvironment({request.address(), request.shares_device(), request.uses_rdma()},
                     backend.info());
  const Whereabouts own{HostIdentity(), backend.info().uuid, UsesPeerToPeer()};
  ASSIGN_OR_RETURN(const auto neighbours, FindNeighbours(spec, own, rendezvous));
  for (const auto& [rank, neighbour] : neighbours) {
    // It has another daemon, which has already met the fault.
    if (own.uses_peer_to_peer && !neighbour.uses_peer_to_peer) {
      ExitWithoutPeerToPeer("another worker of this host has turned peer-to-peer off");
    }
  }
  if (spec.rank() == 0) {
    ASSIGN_OR_RETURN(const std::string ticket, network->NewTicket());
    rendezvous.Publish(spec.name(), ticket);
  }
  ASSIGN_OR_RETURN(const std::string ticket, rendezvous.Await(spec.name()));
  ASSIGN_OR_RETURN(std::unique_ptr<Communicator> link,
                   network->Join(ticket, spec.rank(), spec.size(), rendezvous.ended()));
  RETURN_IF_ERROR(TestLink(*link, spec, is_group, neighbours, request.message_bytes(), backend));
  return link;
}

}  // namespace

absl::StatusOr<Links> ConnectLinks(const v1::Connect& request, Backend& backend,
                                   Rendezvous& rendezvous) {
  Links links{.previous_is_on_device = request.previous().on_device(),
              .next_is_on_device = request.next().on_device()};
  const auto connect = [&](const v1::LinkSpec& spec, std::unique_ptr<Communicator>& link) {
    if (spec.size() == 0) return absl::OkStatus();
    auto joined = Join(spec, /*is_group=*/&link == &links.group, request, backend, rendezvous);
    // NCCL's other errors come with their own cures.
    const bool may_be_the_network = absl::IsUnavailable(joined.status()) ||
                                    absl::IsDeadlineExceeded(joined.status()) ||
                                    absl::IsAborted(joined.status());
    if (!joined.ok() && !(may_be_the_network && request.spans_hosts())) {
      return AsLinkError(joined.status(), spec.name());
    }
    if (!joined.ok()) {
      return AsLinkError(
          Unavailable("{}. Workers must be able to reach each other on any TCP port; this one is "
                      "at {}, which --advertise changes",
                      Message(joined.status()), request.address()),
          spec.name());
    }
    link = std::make_unique<NamedLink>(spec.name(), *std::move(joined));
    return absl::OkStatus();
  };
  // Every worker takes them in this order, so none waits in a circle.
  RETURN_IF_ERROR(connect(request.group(), links.group));
  RETURN_IF_ERROR(connect(request.previous(), links.previous));
  RETURN_IF_ERROR(connect(request.next(), links.next));
  return links;
}

}  // namespace plimsoll
