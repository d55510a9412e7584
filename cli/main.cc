#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/log_format.h"
#include "cli/commands/reference.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/terminal/exit_status.h"
#include "cli/terminal/grpc_log.h"

namespace plimsoll {
namespace {

absl::Status Main(int argc, char** argv) {
  std::vector<Command> commands = {PlanCommand(),         RunCommand(),         ServeCommand(),
                                   WorkerCommand(),       ChatCommand(),        StatusCommand(),
                                   LoadCommand(),         UnloadCommand(),      ListCommand(),
                                   TokenizeCommand(),     BenchCommand(),       DoctorCommand(),
                                   DoctorDeviceCommand(), WorkerDeviceCommand()};
  CaptureGrpcLog();
  for (Command& command : commands) command.Add(GeneralFlags());
  commands.push_back(ReferenceCommand(commands));
  ASSIGN_OR_RETURN(const Invocation invocation, ParseCommandLine(commands, argc, argv));
  if (invocation.command == nullptr) return absl::OkStatus();
  // Daemons say what they are doing. The other commands have their own output.
  const bool is_daemon =
      invocation.command->name == "serve" || invocation.command->name == "worker";
  RETURN_IF_ERROR(ApplyLogFlags(invocation.flags, is_daemon ? "info" : "warning"));
  return invocation.command->run(invocation.flags);
}

void ReportFailure(const absl::Status& status) {
  if (GetLogFormat() == LogFormat::kJson) return LogError("{}", Message(status));
  fmt::print(stderr, "plimsoll: {}\n", Printable(Message(status), "\n"));
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // A peer that has gone is an error to handle.
  setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", /*replace=*/0);  // So that cuda:N is nvidia-smi's N.
  // gRPC's own resolver asks only DNS, and so knows neither mDNS names nor the rest of NSS.
  setenv("GRPC_DNS_RESOLVER", "native", /*replace=*/0);
  const absl::Status status = plimsoll::Main(argc, argv);
  if (!status.message().empty() && !absl::IsCancelled(status)) plimsoll::ReportFailure(status);
  return plimsoll::ExitStatusOf(status);
}
