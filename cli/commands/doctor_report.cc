#include "cli/commands/doctor_report.h"

#include <sys/utsname.h>

#include <filesystem>
#include <regex>

#include "absl/strings/str_replace.h"
#include "base/log.h"
#include "base/nvidia_version.h"
#include "base/size.h"
#include "base/status.h"
#include "base/version.h"
#include "kernels/check/kernel_check.h"
#include "kernels/cuda/graph_footprint.h"
#include "planner/core/constants.h"
#include "plimsoll/v1/doctor.pb.h"

namespace plimsoll {
namespace {

void AddFigure(const char* name, int64_t planned_bytes, int64_t measured_bytes,
               v1::DeviceFacts& facts) {
  v1::MemoryFigure& figure = *facts.add_memory();
  figure.set_name(name);
  figure.set_planned_bytes(planned_bytes);
  figure.set_measured_bytes(measured_bytes);
}

absl::Status MeasureGraph(Backend& card, v1::DeviceFacts& facts) {
  constexpr int kKernels = 2000;  // Enough to show above the driver's steps of 2 MiB.
  ASSIGN_OR_RETURN(const auto fixture, Fixture::Create(card));
  fixture->Reset();
  const AddNormedArgs args{fixture->RandomFloats(8), 1, 8, fixture->RandomNorm(8),
                           fixture->RandomFloats(8)};
  ASSIGN_OR_RETURN(const MemoryInfo before, card.Memory());
  RETURN_IF_ERROR(card.Record(0, [&] {
    for (int i = 0; i < kKernels; ++i) card.AddNormed(args);
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(card.Synchronize());
  ASSIGN_OR_RETURN(const MemoryInfo after, card.Memory());
  AddFigure("a graph of 2000 kernels",
            kKernels * cuda::GraphBytesPerKernel(card.info().driver_cuda_version),
            before.free_bytes - after.free_bytes, facts);
  return absl::OkStatus();
}

std::string CardSection(const v1::DeviceFacts& card) {
  const v1::DeviceReport& report = card.report();
  std::string text = fmt::format(
      "\n{}: {}, sm_{}, {} multiprocessors, {}\n  driver {} (CUDA {}), module for CUDA {}, NCCL "
      "{}\n",
      report.id(), report.name(), report.compute_capability(), report.multiprocessors(),
      FormatSize(report.total_bytes()), card.driver_release(),
      CudaVersionName(report.driver_cuda_version()), CudaVersionName(card.cuda_version()),
      NcclVersionName(card.nccl_version()));
  if (!card.has_kernel_check()) return text;
  text += fmt::format("\n  {:>10}  {:>10}  Memory\n", "Planned", "Measured");
  for (const v1::MemoryFigure& figure : card.memory()) {
    text += fmt::format("  {:>10}  {:>10}  {}\n", FormatSize(figure.planned_bytes()),
                        FormatSize(figure.measured_bytes()), figure.name());
  }
  text += fmt::format("\n  {:>8}  {:>7}  {:>7}  Case\n", "Error", "Allowed", "ms");
  for (const v1::KernelCheck::Case& test : card.kernel_check().cases()) {
    text += fmt::format("  {:8.2g}  {:7.2g}  {:7.1f}  {}\n", test.error(), test.tolerance(),
                        1e3 * test.seconds(), test.name());
  }
  return text;
}

}  // namespace

v1::DeviceFacts ExamineCard(Backend& card) {
  v1::DeviceFacts facts;
  const DeviceInfo& info = card.info();
  AddFigure("the context, kernels and cuBLAS",
            ArchitectureOf(info.compute_capability).context_mib * kMiB, info.context_bytes, facts);
  // First, since the driver may keep what the check's own graphs take.
  absl::Status recording = MeasureGraph(card, facts);
  const KernelCheck check = CheckKernels(card, CasesFor(EveryKernelUse()));
  v1::KernelCheck& told = *facts.mutable_kernel_check();
  for (const CaseOutcome& outcome : check.cases) {
    v1::KernelCheck::Case& test = *told.add_cases();
    test.set_name(outcome.name);
    test.set_error(outcome.error);
    test.set_tolerance(outcome.tolerance);
    test.set_seconds(absl::ToDoubleSeconds(outcome.time));
  }
  for (const auto& [paths, reason] : check.turned_off) {
    told.add_turned_off(fmt::format("it must do without {}, because {}", NamesOf(paths), reason));
  }
  recording.Update(check.recording);
  if (!recording.ok()) told.add_turned_off("a graph could not be made: " + Message(recording));
  told.set_error(Message(check.status));
  return facts;
}

std::string WithoutUsersPaths(std::string_view text) {
  // These may hold spaces, which would end the pattern's match.
  std::string rest(text);
  std::error_code error;
  const std::filesystem::path own = std::filesystem::read_symlink("/proc/self/exe", error);
  const char* home = std::getenv("HOME");
  for (const std::string& folder :
       {own.parent_path().string(), own.parent_path().parent_path().string(),
        std::string(home != nullptr ? home : "")}) {
    if (folder.size() > 1) absl::StrReplaceAll({{folder + "/", "/.../"}}, &rest);
  }
  // A path runs to the last slash before any punctuation, since a folder's name may hold spaces.
  static const std::regex paths(
      R"((^|[\s'"(=:])/(?!(?:dev|proc|sys|etc)/)(?:[^'":;,\n]*/)?(?:(lib\w+\.so[.\d]*)|[^\s'":;,]+))");
  return std::regex_replace(rest, paths, "$1.../$2");
}

std::string BugReport(const v1::Diagnosis& diagnosis, std::string_view findings) {
  utsname system{};
  uname(&system);
  std::string text = fmt::format("Plimsoll {}, on {} {} for {}\n\n{}", Version(), system.sysname,
                                 system.release, system.machine, findings);
  for (const v1::HostFacts& host : diagnosis.hosts()) {
    for (const v1::DeviceFacts& device : host.devices()) {
      if (device.report().compute_capability() > 0) text += Printable(CardSection(device), "\n");
    }
  }
  return text;
}

}  // namespace plimsoll
