// Plans a model of a known shape, which needs no file:
//   plan_shape text|html|figures SHAPE QUANTISATION [FLAG VALUE]...
#include <cstdio>

#include "base/status.h"
#include "planner/make_plan.h"
#include "planner/report/report.h"
#include "tests/planner/command.h"
#include "tests/support/model_specs.h"

namespace plimsoll {
namespace {

absl::StatusOr<std::string> Report(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) return InvalidArgument("give a format, a shape and a quantisation");
  ModelSpec model = SpecOf(ShapeNamed(arguments[1]), arguments[2]);
  Cluster cluster;
  PlanOptions options;
  RETURN_IF_ERROR(ApplyFlags({arguments.begin() + 3, arguments.end()}, model, cluster, options));
  ASSIGN_OR_RETURN(const Plan plan, MakePlan(model, cluster, options));
  if (arguments[0] == "text") return TextReport(plan, model, cluster, {});
  if (arguments[0] == "html") return HtmlReport(plan, model, cluster);
  const Device& device = cluster.devices.front();
  return fmt::format(
      R"({{"decode": {}, "prefill": {}, "name": "{}", "memory_bytes": {}, "free_bytes": {}, )"
      R"("compute_capability": {}, "bandwidth": {}}})",
      plan.predicted.decode_tokens_per_second, plan.predicted.prefill_tokens_per_second,
      device.name, device.memory_bytes, device.free_bytes, device.compute_capability,
      device.bandwidth_bytes_per_second);
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  const absl::StatusOr<std::string> report = plimsoll::Report({argv + 1, argv + argc});
  if (!report.ok()) {
    fmt::print(stderr, "{}\n", plimsoll::Message(report.status()));
    return 2;
  }
  fmt::print("{}", *report);
}
