// A model's replicas as people read them: all in brief, and then the first in full.
#ifndef PLIMSOLL_PLANNER_REPORT_REPLICA_REPORT_H_
#define PLIMSOLL_PLANNER_REPORT_REPLICA_REPORT_H_

#include <string>
#include <vector>

#include "planner/replicas.h"
#include "planner/report/report.h"

namespace plimsoll {

// `opening` goes before everything but the model's name. One replica reads as its plan does.
std::string ReplicasText(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster,
                         ReportStyle style, std::vector<ReportSection> opening = {});
std::string ReplicasHtml(const ReplicaSet& set, const ModelSpec& model, const Cluster& cluster,
                         std::vector<ReportSection> opening = {});

// Says where the workers of all replicas together need more RAM than their host has.
std::vector<std::string> SharedHostWarnings(const ReplicaSet& set, const Cluster& cluster);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_REPORT_REPLICA_REPORT_H_
