#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "base/version.h"
#include "base/wrap.h"
#include "cli/commands/doctor_client.h"
#include "cli/commands/doctor_device.h"
#include "cli/commands/doctor_report.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/files.h"
#include "cli/terminal/message_json.h"
#include "client/client.h"
#include "coordinator/fleet/roster.h"
#include "doctor/findings.h"
#include "planner/hardware/cluster_file.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

struct Label {
  const char* word;
  const char* colour;
};

// By v1::Severity.
constexpr Label kLabels[] = {
    {"?", "0"}, {"ok", "32"}, {"note", "36"}, {"warning", "33"}, {"error", "31"}};
constexpr size_t kIndent = 11;

std::string DiagnosisReport(const v1::Diagnosis& diagnosis, bool colour) {
  std::string report;
  const std::string* host = nullptr;
  for (const v1::Finding& finding : diagnosis.findings()) {
    if (host == nullptr || *host != finding.host()) {
      report += host == nullptr ? "" : "\n";
      host = &finding.host();
      report += host->empty() ? "Cluster\n" : fmt::format("Host {}\n", Printable(*host));
    }
    const Label& label = kLabels[v1::Severity_IsValid(finding.severity()) ? finding.severity() : 0];
    const std::string word = fmt::format("  {:<{}}", label.word, kIndent - 2);
    report += colour ? fmt::format("\x1b[{}m{}\x1b[0m", label.colour, word) : word;
    report += Wrapped(finding.summary(), kIndent) + "\n";
    if (finding.cure().empty()) continue;
    report += std::string(kIndent, ' ') + Wrapped("Cure: " + finding.cure(), kIndent) + "\n";
  }
  const auto count = [&](v1::Severity severity) {
    const auto found = std::ranges::count(diagnosis.findings(), severity, &v1::Finding::severity);
    return fmt::format("{} {}{}", found, kLabels[severity].word, found == 1 ? "" : "s");
  };
  return report + fmt::format("\n{}: {}, {}.\n", diagnosis.healthy() ? "Healthy" : "Broken",
                              count(v1::SEVERITY_ERROR), count(v1::SEVERITY_WARNING));
}

// The devices go through a roster, as they would under `run`, so that both make the same plan.
absl::StatusOr<std::string> ClusterFileOf(const v1::HostFacts& host,
                                          const std::vector<DeviceSpec>& devices) {
  Roster roster;
  for (int i = 0; i < std::ssize(devices); ++i) {
    if (!host.devices(i).error().empty()) continue;
    v1::Hello hello;
    hello.set_build(host.build());
    hello.set_host(host.name());
    hello.set_memory_id(host.devices(i).memory_id());
    hello.set_memory_limit_bytes(devices[i].memory_limit_bytes);
    *hello.mutable_device() = host.devices(i).report();
    RETURN_IF_ERROR(roster.Add(hello, nullptr, absl::InfinitePast()).status());
  }
  roster.SetMeasuredLinks(MeasuredLinksOf({host.links().begin(), host.links().end()}));
  return roster.All().empty() ? "" : FormatClusterFile(roster.ClusterOf(roster.All()));
}

absl::StatusOr<v1::Diagnosis> DiagnoseThisHost(const Flags& flags) {
  const std::string device_list = flags.Text("devices").value_or("auto");
  const absl::Status driver = WantsGpus(device_list) ? CheckDriverAnswers() : absl::OkStatus();
  v1::HostFacts host = GatherHostFacts(driver.ok() ? device_list : "none");
  if (!driver.ok()) {
    host.set_wants_gpus(true);
    host.set_driver_error(Message(driver));
    return DiagnoseHost(host);
  }
  // Choosing the devices would log what the report is about to say.
  if (!flags.Has("log-level")) SetLogLevel(LogLevel::kError);
  absl::StatusOr<std::vector<DeviceSpec>> devices = ReadDevices(flags);
  if (absl::IsInvalidArgument(devices.status())) return devices.status();
  if (!devices.ok()) {
    if (host.driver_error().empty()) host.add_devices()->set_error(Message(devices.status()));
    devices.emplace();
  }
  ExamineDevices(*devices, /*checks_kernels=*/flags.Has("report"), host);
  v1::Diagnosis diagnosis = DiagnoseHost(host);
  ASSIGN_OR_RETURN(*diagnosis.mutable_cluster_file(), ClusterFileOf(host, *devices));
  return diagnosis;
}

absl::StatusOr<v1::Diagnosis> DiagnoseRunningCluster(const Flags& flags) {
  ASSIGN_OR_RETURN(const ClientOptions coordinator, ReadClientOptions(flags));
  const absl::StatusOr<v1::GetStatusResponse> status = Client(coordinator).GetStatus();
  v1::Diagnosis diagnosis;
  const absl::Status examined =
      status.ok() ? ExamineCluster(coordinator, diagnosis) : status.status();
  if (absl::IsUnavailable(examined) || absl::IsDeadlineExceeded(examined)) {
    AddFinding(FindingOfError("daemon", Message(examined), "see the coordinator's log"), diagnosis);
    return diagnosis;
  }
  RETURN_IF_ERROR(examined);
  if (status->version() != Version()) {
    AddFinding(NewFinding("version", v1::SEVERITY_WARNING,
                          fmt::format("this plimsoll is build {} and the coordinator {}, so a "
                                      "worker started from it would be refused",
                                      Version(), status->version()),
                          "install the same build on every host"),
               diagnosis);
  }
  return diagnosis;
}

absl::Status RunDoctor(const Flags& flags) {
  ASSIGN_OR_RETURN(const bool json, flags.Switch("json"));
  ASSIGN_OR_RETURN(const v1::Diagnosis diagnosis, flags.Has("coordinator")
                                                      ? DiagnoseRunningCluster(flags)
                                                      : DiagnoseThisHost(flags));
  RETURN_IF_ERROR(json ? PrintJson(diagnosis)
                       : Print(DiagnosisReport(diagnosis, TakesColour(STDOUT_FILENO))));
  if (const std::optional<std::string> path = flags.Text("report")) {
    // Before its lines are wrapped, which could cut a path in two.
    v1::Diagnosis shared = diagnosis;
    for (v1::Finding& finding : *shared.mutable_findings()) {
      finding.set_summary(WithoutUsersPaths(finding.summary()));
      finding.set_cure(WithoutUsersPaths(finding.cure()));
    }
    RETURN_IF_ERROR(WriteFile(*path, BugReport(shared, DiagnosisReport(shared, /*colour=*/false))));
  }
  if (const std::optional<std::string> path = flags.Text("save-cluster")) {
    if (diagnosis.cluster_file().empty()) {
      return FailedPrecondition("{} was not written: there is no working device to describe",
                                *path);
    }
    RETURN_IF_ERROR(WriteFile(*path, diagnosis.cluster_file()));
  }
  // The report has already said why.
  return diagnosis.healthy() ? absl::OkStatus() : absl::FailedPreconditionError("");
}

}  // namespace

Command DoctorCommand() {
  return Command{
      .name = "doctor",
      .summary = "Check this host or a running cluster, and say how to cure what is wrong",
      .flags = {{"json", "", "Print the Diagnosis message", FlagSpec::kSwitch},
                {"report", "FILE", "Run every GPU kernel too, and write what a bug report needs"},
                {"save-cluster", "FILE",
                 "Write the devices and measured links, for plan --cluster"}},
      .run = RunDoctor}
      .Add(ClientFlags("Check the cluster of this coordinator, not this host"))
      .Add(DeviceFlags());
}

}  // namespace plimsoll
