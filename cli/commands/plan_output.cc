#include "cli/commands/plan_output.h"

#include <unistd.h>

#include "cli/commands/helm_values.h"
#include "cli/flags/traffic_flags.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/files.h"
#include "cli/terminal/message_json.h"
#include "coordinator/forecast/traffic_report.h"
#include "coordinator/forecast/traffic_simulation.h"
#include "coordinator/replica/replicas_proto.h"
#include "planner/report/replica_report.h"
#include "plimsoll/v1/plan.pb.h"

namespace plimsoll {

absl::Status PlanAndPrint(const Model& model, const Cluster& cluster, const PlanOptions& options,
                          const std::optional<Traffic>& traffic, Flags flags) {
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  ASSIGN_OR_RETURN(const bool helm_values, flags.Switch("helm-values"));
  TrafficPlan planned;
  std::vector<ReportSection> opening;
  if (traffic) {
    const TrafficOptions choices{.chooses_objective = !flags.Has("objective"),
                                 .chooses_replicas = !flags.Has("replicas"),
                                 .wants_curve = flags.Has("html"),
                                 .wants_count = helm_values};
    ASSIGN_OR_RETURN(planned, PlanForTraffic(model.spec, cluster, options, *traffic, choices));
    for (const auto& [name, value] : planned.chosen_flags) flags.Add(name, value, "--rate");
    if (planned.result) {
      WarnOfShortTrials(*traffic, TrafficSimulation(model.spec, planned.set, *traffic).at_once());
    }
    opening.push_back(TrafficSection(*traffic, planned));
  } else {
    ASSIGN_OR_RETURN(planned.set, PlanReplicas(model.spec, cluster, options));
  }
  const ReplicaSet& set = planned.set;
  const bool is_enough = traffic ? planned.meets() : set.fits();

  if (const std::optional<std::string> path = flags.Text("html")) {
    RETURN_IF_ERROR(WriteFile(*path, ReplicasHtml(set, model.spec, cluster, opening)));
  }
  if (helm_values && is_enough) return PrintHelmValues(set, model, cluster, flags);
  if (helm_values) {
    fmt::print(stderr, "{}", ReplicasText(set, model.spec, cluster, {}, opening));
  } else if (json) {
    v1::Plan message;
    ToProto(set, model.spec, cluster, &message);
    if (traffic) ToProto(*traffic, planned, message.mutable_traffic());
    RETURN_IF_ERROR(PrintJson(message));
  } else {
    const ReportStyle style{.colour = TakesColour(STDOUT_FILENO)};
    RETURN_IF_ERROR(Print(ReplicasText(set, model.spec, cluster, style, opening)));
  }
  return is_enough ? absl::OkStatus() : DoesNotFit();
}

}  // namespace plimsoll
