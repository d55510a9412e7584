#include "cli/commands/all_quants.h"

#include <algorithm>
#include <deque>
#include <future>

#include "base/log.h"
#include "base/size.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/files.h"
#include "cli/terminal/message_json.h"
#include "coordinator/replica/replicas_proto.h"
#include "model/hub/hub.h"
#include "model/weights/quantize.h"
#include "planner/core/wording.h"
#include "plimsoll/v1/plan.pb.h"

namespace plimsoll {
namespace {

// A header is megabytes of vocabulary, and several round trips away.
constexpr size_t kFilesAtOnce = 4;

// Whether the next file would fail alike: the hub is down, limits the rate or wants a token.
bool ConcernsEveryFile(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsPermissionDenied(status);
}

absl::Status PlanInto(ModelSpec model, std::optional<TensorType> quantize, const Cluster& cluster,
                      const PlanOptions& options, v1::RepositoryPlans::File& file) {
  // A file that is quantised already is planned as it is.
  if (quantize) model = QuantizeOnLoad(model, *quantize).value_or(model);
  ASSIGN_OR_RETURN(const ReplicaSet set, PlanReplicas(model, cluster, options));
  ToProto(set, model, cluster, file.mutable_plan());
  file.set_fits(set.fits());
  return absl::OkStatus();
}

std::string Verdict(const v1::RepositoryPlans::File& file) {
  if (!file.error().empty()) return "no    " + Printable(file.error());
  const v1::Plan& plan = file.plan();
  if (!plan.fits()) {
    const std::string shorter =
        plan.max_context() == 0 ? "" : "; " + Counted(plan.max_context(), "token") + " would fit";
    return fmt::format("no    {} short{}", FormatSize(plan.shortfall_bytes()), shorter);
  }
  std::string spilled =
      plan.spilled_layers() == 0 ? "" : ", " + Counted(plan.spilled_layers(), "layer") + " spilled";
  if (plan.offloaded_bytes() > 0) spilled = ", " + FormatSize(plan.offloaded_bytes()) + " in RAM";
  const std::string replicas =
      plan.replicas().empty() ? ""
                              : fmt::format(", the first of {} replicas", plan.replicas_size());
  return fmt::format("yes  {:>10} {:>8} {:>8}  {}{}", WithCommas(plan.context()),
                     FormatRate(plan.predicted().decode_tokens_per_second()),
                     FormatRate(plan.predicted().prefill_tokens_per_second()),
                     Counted(plan.devices_size(), "device"), spilled + replicas);
}

std::string QuantTable(const v1::RepositoryPlans& plans) {
  size_t width = 0;
  for (const auto& file : plans.files()) width = std::max(width, Printable(file.path()).size());
  std::string table = fmt::format("{:<{}} {:>10}  Fits {:>10} {:>8} {:>8}  On\n", "File", width,
                                  "Size", "Context", "Decode", "Prefill");
  for (const auto& file : plans.files()) {
    table += fmt::format("{:<{}} {:>10}  {}\n", Printable(file.path()), width,
                         FormatSize(file.file_bytes()), Verdict(file));
  }
  return table + (plans.fits() ? "\nSpeeds are estimates, in tokens/s. Add :FILE to the model's "
                                 "name to plan or run a GGUF file.\n"
                               : "\nNone fits. Plan one, with :FILE after the model's name, to see "
                                 "what would make it fit.\n");
}

}  // namespace

absl::Status PlanAllQuants(const Flags& flags, const Cluster& cluster, const PlanOptions& options) {
  ASSIGN_OR_RETURN(const std::string source, ReadModelArgument(flags));
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  ASSIGN_OR_RETURN(const auto quantize, flags.ReadOr("quantize", ParseQuantize, "none"));
  if (!IsHubSource(source)) {
    return InvalidArgument(
        "--all-quants compares the files of a repository; name one as hf:ORG/REPO");
  }
  ASSIGN_OR_RETURN(const std::vector<HubModel> models, ResolveEveryHubSource(source));

  v1::RepositoryPlans plans;
  std::deque<std::future<absl::StatusOr<Model>>> opening;
  absl::Status misuse;
  for (size_t i = 0; i < models.size(); ++i) {
    while (opening.size() < std::min(kFilesAtOnce, models.size() - i)) {
      opening.push_back(std::async(std::launch::async, OpenResolved,
                                   std::cref(models[i + opening.size()].source), /*adapter=*/"",
                                   /*draft=*/""));
    }
    const absl::StatusOr<Model> model = opening.front().get();
    opening.pop_front();
    if (ConcernsEveryFile(model.status())) return model.status();
    v1::RepositoryPlans::File& file = *plans.add_files();
    file.set_path(*models[i].source.weights);
    file.set_model(models[i].source.canonical);
    file.set_file_bytes(models[i].file_bytes);
    const absl::Status planned =
        model.ok() ? PlanInto(model->spec, quantize, cluster, options, file) : model.status();
    if (model.ok()) misuse.Update(planned);
    file.set_error(Message(planned));
    if (file.fits()) plans.set_fits(true);
  }
  // Options that suit no file are the user's mistake.
  if (std::ranges::none_of(plans.files(), &v1::RepositoryPlans::File::has_plan)) {
    RETURN_IF_ERROR(misuse);
  }
  RETURN_IF_ERROR(json ? PrintJson(plans) : Print(QuantTable(plans)));
  return plans.fits() ? absl::OkStatus() : DoesNotFit();
}

}  // namespace plimsoll
