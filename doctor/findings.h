// From facts about hosts and links to findings with cures. Pure functions.
#ifndef PLIMSOLL_DOCTOR_FINDINGS_H_
#define PLIMSOLL_DOCTOR_FINDINGS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "planner/hardware/cluster.h"
#include "plimsoll/v1/doctor.pb.h"

namespace plimsoll {

// A worker that the coordinator turned away, and that has not joined since.
struct RefusedWorker {
  std::string who;
  std::string reason;
  bool had_credentials = false;  // Without them it may be a stranger.
  absl::Duration age;
};

struct ClusterFacts {
  v1::GetStatusResponse status;
  std::vector<v1::HostFacts> hosts;
  std::vector<std::string> silent_hosts;
  std::vector<v1::LinkTest> links;
  int untested_links = 0;  // For want of time.
  std::vector<RefusedWorker> refusals;
};

v1::Diagnosis DiagnoseHost(const v1::HostFacts& host);
v1::Diagnosis DiagnoseCluster(const ClusterFacts& cluster);

v1::Finding NewFinding(std::string_view check, v1::Severity severity, std::string summary,
                       std::string cure = "");
// `error` reads "what failed; what to try", or else the cure is `usual_cure`.
v1::Finding FindingOfError(std::string_view check, std::string_view error,
                           std::string_view usual_cure);
// Keeps `healthy` true to the findings.
void AddFinding(v1::Finding finding, v1::Diagnosis& diagnosis);

v1::Finding LinkFinding(const v1::LinkTest& link);
// Why a host's cards cannot reach each other's memory.
v1::Finding PeerToPeerFinding(bool iommu_translates);

std::vector<MeasuredLink> MeasuredLinksOf(const std::vector<v1::LinkTest>& links);

}  // namespace plimsoll

#endif  // PLIMSOLL_DOCTOR_FINDINGS_H_
