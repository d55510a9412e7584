#include "coordinator/replica/replicas_proto.h"

#include "planner/report/replica_report.h"
#include "plimsoll/v1/plan.pb.h"

namespace plimsoll {

void ToProto(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster, v1::Plan* out) {
  // Its hosts and unused devices are the whole cluster's, so it is moved to that one's numbers.
  const PlannedReplica& first = set.replicas.front();
  Plan plan = first.plan;
  for (Stage& stage : plan.stages) {
    for (Placement& placement : stage.ranks) placement.device = first.devices[placement.device];
  }
  plan.unused.clear();
  for (const PlannedReplica& replica : set.replicas) {
    for (const UnusedDevice& unused : replica.plan.unused) {
      plan.unused.push_back({replica.devices[unused.device], unused.reason});
    }
  }
  for (const int index : DevicesOutside(set, cluster)) {
    if (set.fits()) plan.unused.push_back({index, "no replica needs it, and it makes no other"});
  }
  plan.host_memory_bytes = HostMemoryBytes(set, cluster);
  ToProto(plan, model, cluster, out);
  for (const std::string& warning : SharedHostWarnings(set, cluster)) out->add_warnings(warning);
  out->set_replicas_reason(set.reason);
  if (set.replicas.size() == 1) return;
  for (const PlannedReplica& replica : set.replicas) {
    ToProto(replica.plan, model, replica.cluster, out->add_replicas());
  }
}

}  // namespace plimsoll
