#include "worker/daemon/host_agent.h"

#include <utility>

#include "base/arithmetic.h"
#include "base/log.h"
#include "base/sleep.h"
#include "base/status.h"
#include "doctor/findings.h"
#include "grpcpp/channel.h"
#include "kernels/cpu/cpu_backend.h"
#include "plimsoll/v1/doctor.grpc.pb.h"
#include "worker/links/link_speed.h"
#include "worker/links/tcp_link.h"
#include "worker/process/coordinator_channel.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

using Stream = grpc::ClientReaderWriter<v1::HostAnswer, v1::HostOrder>;

// Shorter than a device's, so that a host's links can be timed before its devices are planned.
constexpr absl::Duration kAgentRedialPause = absl::Milliseconds(400);
// Enough to fill a fast network, and little beside a worker's memory.
constexpr int64_t kTestBytes = 4 * kMiB;

absl::StatusOr<LinkSpeed> DialAndTime(const v1::HostOrder::Peer& peer,
                                      const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const auto link, DialTcpLink({peer.address(), peer.port()}, peer.key(), stop));
  ASSIGN_OR_RETURN(const auto memory, CreateCpuBackend({}));
  return TimeLink(*memory, *link, /*peer=*/0, kTestBytes);
}

v1::HostAnswer AnswerWith(const absl::StatusOr<LinkSpeed>& result) {
  v1::HostAnswer answer;
  v1::LinkTest& test = *answer.mutable_test();
  test.set_error(Message(result.status()));
  test.set_bytes_per_second(result.value_or(LinkSpeed{}).bytes_per_second);
  test.set_latency_seconds(result.value_or(LinkSpeed{}).latency_seconds);
  return answer;
}

// Only the other end has figures.
absl::StatusOr<LinkSpeed> ListenAndEcho(const v1::HostOrder::Peer& own, Stream& stream,
                                        const std::stop_token& stop) {
  const auto announce = [&stream](int port) {
    v1::HostAnswer answer;
    answer.set_port(port);
    stream.Write(answer);
  };
  ASSIGN_OR_RETURN(const auto link, AcceptTcpLink(own.address(), own.key(), announce, stop));
  ASSIGN_OR_RETURN(const auto memory, CreateCpuBackend({}));
  RETURN_IF_ERROR(EchoForTiming(*memory, *link, /*peer=*/0, kTestBytes));
  return LinkSpeed{};
}

struct HostAgent {
  std::string device_list;
  std::vector<DeviceSpec> devices;
  JoinOptions options;
  const Supervisor& supervisor;

  v1::HostFacts Gather() const {
    v1::HostFacts host = GatherHostFacts(device_list);
    const std::vector<Supervisor::Report> reports = supervisor.reports();
    for (size_t i = 0; i < devices.size(); ++i) {
      AddDevice(devices[i].Id(), reports[i].notes, reports[i].failure, host);
    }
    for (const Supervisor::Report& report : reports) AddCardLinks(report.notes, host);
    host.set_peer_to_peer_failed(supervisor.peer_to_peer_failed());
    return host;
  }

  void LogProblems() const {
    const v1::HostFacts host = Gather();
    const v1::Diagnosis diagnosis = DiagnoseHost(host);
    for (const v1::Finding& finding : diagnosis.findings()) {
      // Choosing and opening the devices log their own errors.
      const bool is_logged = finding.check() == "device" ||
                             (finding.check() == "driver" && !host.driver_error().empty());
      if (finding.severity() < v1::SEVERITY_WARNING || is_logged) continue;
      LogWarning("{}; {}", finding.summary(), finding.cure());
    }
  }

  absl::Status Attend(const std::stop_token& stop) const {
    ASSIGN_OR_RETURN(Route route, RouteTo(options.coordinator));
    if (!options.advertise.empty()) {
      ASSIGN_OR_RETURN(const Route advertised, RouteTo({options.advertise, kDefaultGrpcPort}));
      route.local = advertised.remote;
    }
    grpc::ClientContext call;
    ASSIGN_OR_RETURN(const auto channel, DialCoordinator(options, call));
    const std::stop_callback cancel(stop, [&call] { call.TryCancel(); });
    v1::Doctor::Stub stub(channel);
    const std::unique_ptr<Stream> stream = stub.Attend(&call);
    v1::HostOrder order;  // An empty one asks for the facts, with which a stream starts.
    do {
      if (order.has_listen()) {
        stream->Write(AnswerWith(ListenAndEcho(order.listen(), *stream, stop)));
      } else if (order.has_dial()) {
        stream->Write(AnswerWith(DialAndTime(order.dial(), stop)));
      } else {
        v1::HostAnswer answer;
        v1::HostFacts& host = *answer.mutable_facts() = Gather();
        host.set_address(route.local);
        host.set_coordinator_address(route.remote);
        stream->Write(answer);
      }
    } while (stream->Read(&order));
    return Unavailable("{}", stream->Finish().error_message());
  }
};

}  // namespace

std::jthread StartHostAgent(const std::string& device_list, const std::vector<DeviceSpec>& devices,
                            const JoinOptions& options, const Supervisor& supervisor) {
  HostAgent agent{device_list, devices, options, supervisor};
  agent.LogProblems();
  return std::jthread([agent = std::move(agent)](const std::stop_token& stop) {
    // The devices' processes meet the same obstacles, and tell the user.
    do {
      agent.Attend(stop).IgnoreError();
    } while (SleepUnlessStopped(stop, kAgentRedialPause));
  });
}

}  // namespace plimsoll
