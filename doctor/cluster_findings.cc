#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/nvidia_version.h"
#include "doctor/findings.h"
#include "fmt/core.h"

namespace plimsoll {
namespace {

// A service manager tries again sooner than this, so an older refusal may have been dealt with.
constexpr absl::Duration kRecent = absl::Minutes(10);

void AddHosts(const ClusterFacts& cluster, v1::Diagnosis& diagnosis) {
  for (const v1::HostFacts& host : cluster.hosts) {
    const bool shares_name =
        std::ranges::count(cluster.hosts, host.name(), &v1::HostFacts::name) > 1;
    v1::Diagnosis own = DiagnoseHost(host);
    for (v1::Finding& finding : *own.mutable_findings()) {
      if (shares_name) finding.set_host(fmt::format("{} (pid {})", host.name(), host.pid()));
      AddFinding(std::move(finding), diagnosis);
    }
    *diagnosis.add_hosts() = host;
  }
  for (const std::string& host : cluster.silent_hosts) {
    AddFinding(NewFinding("daemon", v1::SEVERITY_ERROR, host + " is connected but does not answer",
                          "check that the host is up, and that its plimsoll is not stopped"),
               diagnosis);
  }
}

void AddVersions(const ClusterFacts& cluster, v1::Diagnosis& diagnosis) {
  const std::string& build = cluster.status.version();
  std::vector<std::string> strangers;
  std::map<int, std::string> host_with_nccl;
  for (const v1::HostFacts& host : cluster.hosts) {
    if (host.build() != build) strangers.push_back(host.name() + " is build " + host.build());
    for (const v1::DeviceFacts& device : host.devices()) {
      if (device.nccl_version() != 0) host_with_nccl.emplace(device.nccl_version(), host.name());
    }
  }
  AddFinding(strangers.empty()
                 ? NewFinding("version", v1::SEVERITY_OK, "every connected host is build " + build)
                 : NewFinding("version", v1::SEVERITY_ERROR,
                              fmt::format("the coordinator is build {}, but {}", build,
                                          absl::StrJoin(strangers, ", ")),
                              "install the same build on every host"),
             diagnosis);
  if (host_with_nccl.size() < 2) return;
  std::vector<std::string> versions;
  for (const auto& [version, host] : host_with_nccl) {
    versions.push_back(fmt::format("{} has NCCL {}", host, NcclVersionName(version)));
  }
  AddFinding(NewFinding("version", v1::SEVERITY_ERROR, absl::StrJoin(versions, ", "),
                        "install the same NCCL on every host"),
             diagnosis);
}

v1::Finding RefusalFinding(const RefusedWorker& refusal) {
  v1::Finding finding = FindingOfError(
      "admission",
      fmt::format("{} was refused {} ago: {}", refusal.who,
                  absl::FormatDuration(absl::Trunc(refusal.age, absl::Seconds(1))), refusal.reason),
      refusal.had_credentials ? "see that worker's log"
                              : "if it is yours, give it the coordinator's join token, and its "
                                "certificate if workers need one");
  if (!refusal.had_credentials || refusal.age > kRecent) finding.set_severity(v1::SEVERITY_WARNING);
  return finding;
}

void AddDeployment(const v1::GetStatusResponse& status, v1::Diagnosis& diagnosis) {
  for (const v1::Worker& worker : status.workers()) {
    if (worker.state() != v1::WORKER_STATE_SET_ASIDE) continue;
    AddFinding(FindingOfError("deployment",
                              fmt::format("{} on {} is set aside: {}", worker.device().id(),
                                          worker.host(), worker.error()),
                              "see that worker's log"),
               diagnosis);
  }
  const std::string summary = fmt::format("{}: {}", status.model(), status.detail());
  AddFinding(status.state() == v1::STATE_WAITING
                 ? NewFinding("deployment", v1::SEVERITY_WARNING, summary,
                              "start the missing workers with plimsoll worker --join; plimsoll "
                              "plan --coordinator says what would fit")
                 : NewFinding("deployment", v1::SEVERITY_OK, summary),
             diagnosis);
}

}  // namespace

v1::Diagnosis DiagnoseCluster(const ClusterFacts& cluster) {
  v1::Diagnosis diagnosis;
  AddHosts(cluster, diagnosis);
  AddVersions(cluster, diagnosis);
  for (const RefusedWorker& refusal : cluster.refusals)
    AddFinding(RefusalFinding(refusal), diagnosis);
  for (const v1::LinkTest& link : cluster.links) {
    AddFinding(LinkFinding(link), diagnosis);
    *diagnosis.add_links() = link;
  }
  if (cluster.untested_links > 0) {
    AddFinding(
        NewFinding("link", v1::SEVERITY_WARNING,
                   fmt::format("time ran out with {} links untested", cluster.untested_links),
                   "cure the links that fail, each of which takes seconds, and ask again"),
        diagnosis);
  }
  AddDeployment(cluster.status, diagnosis);
  return diagnosis;
}

}  // namespace plimsoll
