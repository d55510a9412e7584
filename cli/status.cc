#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/log.h"
#include "base/size.h"
#include "cli/access_flags.h"
#include "cli/command.h"
#include "cli/files.h"
#include "cli/message_json.h"
#include "client/client.h"

namespace plimsoll {
namespace {

using Row = std::array<std::string, 8>;

std::string StateOf(const v1::Worker& worker) {
  std::string state = absl::AsciiStrToLower(absl::StrReplaceAll(
      v1::WorkerState_Name(worker.state()), {{"WORKER_STATE_", ""}, {"_", " "}}));
  if (worker.state() != v1::WORKER_STATE_READY && worker.progress_total_bytes() > 0) {
    state += fmt::format(" {}%", 100 * worker.progress_bytes() / worker.progress_total_bytes());
  }
  return worker.error().empty() ? state : fmt::format("{}: {}", state, worker.error());
}

Row RowOf(const v1::Worker& worker, const v1::Plan& plan) {
  Row row = {worker.host(),
             worker.device().id(),
             worker.device().name(),
             "-",
             "-",
             "-",
             FormatSize(worker.device().free_bytes()),
             StateOf(worker)};
  if (worker.has_stage() && worker.stage() < plan.stages_size()) {
    const v1::Plan::Stage& stage = plan.stages(worker.stage());
    row[3] = fmt::format("{} ({} of {})", worker.stage(), worker.rank() + 1, stage.devices_size());
    row[4] = fmt::format("{}-{}", stage.layers().first(),
                         stage.layers().first() + stage.layers().count() - 1);
    row[5] = FormatSize(worker.planned_bytes());
  }
  for (std::string& cell : row) cell = Printable(cell);
  return row;
}

std::string Table(const std::vector<Row>& rows) {
  std::string table;
  for (const Row& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) {
      size_t width = 0;
      for (const Row& any : rows) width = std::max(width, any[column].size());
      table += fmt::format("{:<{}}  ", row[column], width);
    }
    table += row.back() + "\n";
  }
  return table;
}

std::string Report(const v1::GetStatusResponse& status) {
  std::string report = Printable(fmt::format("{}: {}", status.model(), status.detail())) + "\n";
  if (!status.workers().empty()) {
    std::vector<Row> rows = {
        {"HOST", "DEVICE", "NAME", "STAGE", "LAYERS", "PLANNED", "OF", "STATE"}};
    for (const v1::Worker& worker : status.workers()) rows.push_back(RowOf(worker, status.plan()));
    report += "\n" + Table(rows);
  }
  const v1::Activity& activity = status.activity();
  if (activity.kv_pages() > 0) {
    report +=
        fmt::format("\n{} running, {} waiting; {} of {} KV pages in use; {} tokens generated\n",
                    activity.running_sequences(), activity.waiting_sequences(),
                    activity.used_kv_pages(), activity.kv_pages(), activity.generated_tokens());
  }
  return report;
}

absl::Status ShowStatus(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  ASSIGN_OR_RETURN(const ClientOptions coordinator, ReadClientOptions(flags));
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, Client(coordinator).GetStatus());
  return json ? PrintJson(status) : Print(Report(status));
}

}  // namespace

Command StatusCommand() {
  return Command{.name = "status",
                 .summary = "Show what a running coordinator and its workers are doing",
                 .flags = {{"json", "", "Print the GetStatusResponse message", FlagSpec::kSwitch}},
                 .run = ShowStatus}
      .Add(ClientFlags());
}

}  // namespace plimsoll
