#include "coordinator/services/cluster_diagnostics.h"

#include <algorithm>
#include <random>

#include "base/address.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/sleep.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "planner/hardware/cluster_file.h"

namespace plimsoll {
namespace {

// Longer than a daemon's own limits on a link's test.
constexpr absl::Duration kLongestAnswer = absl::Seconds(20);
constexpr absl::Duration kLongestReport = absl::Seconds(10);
constexpr absl::Duration kTimeForLinks = absl::Seconds(90);
// Enough for two tests on 1 Gb Ethernet.
constexpr absl::Duration kLongestJoinWait = absl::Seconds(2);
constexpr int kLinksOfANewcomer = 2;
constexpr size_t kMostRefusals = 32;

}  // namespace

struct ClusterDiagnostics::Host {
  const v1::HostFacts facts;   // As it first reported them.
  HostStream* line = nullptr;  // Null once it has left.
  std::optional<v1::HostAnswer> answer;
  bool is_new = false;
};

ClusterDiagnostics::ClusterDiagnostics(Coordinator& coordinator, bool times_newcomers)
    : coordinator_(coordinator),
      times_newcomers_(times_newcomers),
      timer_([this](const std::stop_token& stop) { TimeNewcomers(stop); }) {}

ClusterDiagnostics::~ClusterDiagnostics() { ShutDown(); }

void ClusterDiagnostics::Serve(HostStream& line) {
  v1::HostAnswer answer;
  if (!line.Read(answer) || !answer.has_facts()) return;
  const auto host = std::make_shared<Host>(
      Host{.facts = answer.facts(), .line = &line, .is_new = times_newcomers_});
  Lock lock(mutex_);
  if (shut_down_) return;
  hosts_.push_back(host);
  while (true) {
    changed_.notify_all();
    lock.unlock();
    const bool has_answered = line.Read(answer);
    lock.lock();
    if (!has_answered) break;
    host->answer = answer;
  }
  host->line = nullptr;
  std::erase(hosts_, host);
  changed_.notify_all();
}

void ClusterDiagnostics::ShutDown() {
  const Lock lock(mutex_);
  shut_down_ = true;
  for (const auto& host : hosts_) host->line->Close();
  changed_.notify_all();
}

void ClusterDiagnostics::AwaitLinks(const std::string& host) {
  const bool is_put_off = !times_newcomers_ || IsBusy();
  Lock lock(mutex_);
  device_hosts_.insert(host);
  if (device_hosts_.size() == 1 || is_put_off) return;
  changed_.wait_for(lock, absl::ToChronoMilliseconds(kLongestJoinWait),
                    [&] { return shut_down_ || timed_hosts_.contains(host); });
}

void ClusterDiagnostics::NoteAdmission(const std::string& who, const absl::Status& status) {
  const Lock lock(mutex_);
  refusals_.erase(who);
  if (status.ok()) return;
  if (refusals_.size() >= kMostRefusals) {
    // Strangers go first, so that they cannot crowd out the cluster's own.
    refusals_.erase(std::ranges::min_element(refusals_, {}, [](const auto& entry) {
      return std::pair(!absl::IsUnauthenticated(entry.second.first), entry.second.second);
    }));
  }
  refusals_[who] = {status, MonotonicNow()};
}

// A host has one order open at most, so the write finds room and does not block.
void ClusterDiagnostics::Order(Host& host, const v1::HostOrder& order) {
  const Lock lock(mutex_);
  host.answer.reset();
  if (host.line != nullptr) host.line->Write(order);
}

std::optional<v1::HostAnswer> ClusterDiagnostics::AwaitAnswer(Host& host, absl::Time deadline) {
  Lock lock(mutex_);
  if (!changed_.wait_for(lock, absl::ToChronoMilliseconds(deadline - MonotonicNow()),
                         [&] { return host.answer || host.line == nullptr; })) {
    host.line->Close();  // Or a late answer would be taken for the next order's.
  }
  return std::exchange(host.answer, std::nullopt);
}

v1::LinkTest ClusterDiagnostics::TestLink(Host& from, Host& to) {
  // A host that dials loopback is the coordinator's, and others reach it where they reach that.
  const auto address = [](const Host& host, const Host& peer) {
    const bool is_hidden =
        IsLoopback(host.facts.address()) && !IsLoopback(peer.facts.coordinator_address());
    return is_hidden ? peer.facts.coordinator_address() : host.facts.address();
  };
  const auto ask = [this](Host& host, const v1::HostOrder& order) {
    Order(host, order);
    v1::HostAnswer silence;
    silence.mutable_test()->set_error(host.facts.name() + " did not answer");
    return AwaitAnswer(host, MonotonicNow() + kLongestAnswer).value_or(silence);
  };
  const bool was_busy = IsBusy();
  std::random_device random;
  v1::HostOrder::Peer peer;
  peer.set_address(address(to, from));
  peer.set_key(std::uniform_int_distribution<uint64_t>()(random));
  v1::HostOrder order;
  *order.mutable_listen() = peer;
  v1::HostAnswer answer = ask(to, order);
  if (answer.has_port()) {
    peer.set_port(answer.port());
    *order.mutable_dial() = peer;
    answer = ask(from, order);
    // If nobody came, it is still listening, and would be late for its next order.
    AwaitAnswer(to, MonotonicNow() + kLongestAnswer);
  }
  v1::LinkTest link = answer.test();
  link.set_from_host(from.facts.name());
  link.set_to_host(to.facts.name());
  link.set_from_end(address(from, to));
  link.set_to_end(peer.address());
  link.set_was_busy(was_busy || IsBusy());
  if (!link.was_busy()) Record(link);
  return link;
}

void ClusterDiagnostics::Record(const v1::LinkTest& link) {
  // To the planner, daemons of one name are one host.
  const bool is_network = link.from_host() != link.to_host();
  if (!(link.bytes_per_second() > 0) || !(is_network || link.between_gpus())) return;
  {
    const Lock lock(mutex_);
    links_[is_network ? fmt::format("{}\n{}", link.from_host(), link.to_host())
                      : fmt::format("{}\n{}\n{}", link.from_host(), link.from_end(),
                                    link.to_end())] = link;
  }
  coordinator_.SetMeasuredLinks(MeasuredLinksOf(links()));
}

std::vector<v1::LinkTest> ClusterDiagnostics::links() const {
  const Lock lock(mutex_);
  std::vector<v1::LinkTest> links;
  for (const auto& [ends, link] : links_) links.push_back(link);
  return links;
}

// In both directions, since a firewall may block one. Round a ring first, so that every host has
// been tried if time runs out.
void ClusterDiagnostics::TestEveryLink(const Hosts& hosts, ClusterFacts& cluster) {
  const absl::Time deadline = MonotonicNow() + kTimeForLinks;
  for (size_t distance = 1; distance < hosts.size(); ++distance) {
    for (size_t from = 0; from < hosts.size(); ++from) {
      if (MonotonicNow() > deadline) {
        ++cluster.untested_links;
      } else {
        cluster.links.push_back(TestLink(*hosts[from], *hosts[(from + distance) % hosts.size()]));
      }
    }
  }
}

absl::StatusOr<v1::Diagnosis> ClusterDiagnostics::Examine() {
  const std::unique_lock turn(turn_, absl::ToChronoSeconds(kTimeForLinks));
  if (!turn)
    return Unavailable("the links of a new host are still being timed; try again in a minute");
  ClusterFacts cluster;
  Lock lock(mutex_);
  Hosts hosts = hosts_;
  for (const auto& [who, refusal] : refusals_) {
    const auto& [status, time] = refusal;
    cluster.refusals.push_back(
        {who, Message(status), !absl::IsUnauthenticated(status), MonotonicNow() - time});
  }
  lock.unlock();
  std::ranges::stable_sort(hosts, {}, [](const auto& host) { return host->facts.name(); });

  v1::HostOrder report;
  report.mutable_report();
  for (const auto& host : hosts) Order(*host, report);
  const absl::Time deadline = MonotonicNow() + kLongestReport;
  Hosts with_devices;
  for (const auto& host : hosts) {
    const std::optional<v1::HostAnswer> answer = AwaitAnswer(*host, deadline);
    if (!answer) {
      cluster.silent_hosts.push_back(host->facts.name());
      continue;
    }
    cluster.hosts.push_back(answer->facts());
    for (const v1::LinkTest& link : answer->facts().links()) Record(link);
    if (host->facts.devices_size() > 0) with_devices.push_back(host);
  }
  TestEveryLink(with_devices, cluster);

  cluster.status = coordinator_.Describe();
  v1::Diagnosis diagnosis = DiagnoseCluster(cluster);
  const Cluster planned = coordinator_.cluster();
  if (!planned.devices.empty()) diagnosis.set_cluster_file(FormatClusterFile(planned));
  return diagnosis;
}

bool ClusterDiagnostics::IsBusy() const {
  const v1::ListModelsResponse list = coordinator_.ListModels();
  return std::ranges::any_of(list.models(), [this](const v1::ModelStatus& model) {
    return std::ranges::count(model.replicas(), v1::STATE_LOADING, &v1::ReplicaStatus::state) > 0 ||
           (model.state() == v1::STATE_SERVING && !coordinator_.idle());
  });
}

void ClusterDiagnostics::TimeNewcomers(const std::stop_token& stop) {
  const auto find_newcomer = [this] { return std::ranges::find_if(hosts_, &Host::is_new); };
  Lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return find_newcomer() != hosts_.end(); })) {
    const std::shared_ptr<Host> newcomer = *find_newcomer();
    newcomer->is_new = false;
    const Hosts earlier(hosts_.begin(), std::ranges::find(hosts_, newcomer));
    lock.unlock();
    // A test would slow the requests or the load, and they would spoil its figures.
    while (IsBusy()) {
      if (!SleepUnlessStopped(stop, absl::Milliseconds(250))) return;
    }
    TimeNewcomer(*newcomer, earlier);
    lock.lock();
  }
}

void ClusterDiagnostics::TimeNewcomer(Host& newcomer, const Hosts& hosts) {
  const std::string& name = newcomer.facts.name();
  const std::lock_guard turn(turn_);
  Lock lock(mutex_);
  // A host that comes back keeps its figures, and so does not hold up a recovery.
  if (newcomer.facts.devices_size() == 0 || timed_hosts_.contains(name)) return;
  std::set<std::string> timed = {name};
  for (const auto& host : hosts) {
    if (std::ssize(timed) > kLinksOfANewcomer || newcomer.line == nullptr) break;
    if (host->line == nullptr || host->facts.devices_size() == 0) continue;
    if (!timed.insert(host->facts.name()).second) continue;
    lock.unlock();
    const v1::LinkTest link = TestLink(*host, newcomer);
    lock.lock();
    if (link.was_busy() && link.error().empty()) {
      newcomer.is_new = true;
      return;
    }
    const v1::Finding finding = LinkFinding(link);
    if (finding.cure().empty()) {
      LogInfo("link from {}", finding.summary());
    } else {
      LogWarning("link from {}; {}", finding.summary(), finding.cure());
    }
  }
  if (timed.size() > 1) timed_hosts_.merge(timed);
  changed_.notify_all();
}

}  // namespace plimsoll
