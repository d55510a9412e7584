// A subcommand is a row of data: its arguments, and the function that runs it.
#ifndef PLIMSOLL_CLI_FLAGS_COMMAND_H_
#define PLIMSOLL_CLI_FLAGS_COMMAND_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/flags.h"

namespace plimsoll {

struct FlagSpec {
  enum Kind { kSingle, kRepeated, kSwitch, kPositional };

  std::string name;   // Without dashes.
  std::string value;  // What the help calls its value.
  std::string help;
  Kind kind = kSingle;
};

struct Command {
  std::string name;
  std::string summary;  // Empty hides the command, and it reads nothing from the environment.
  std::vector<FlagSpec> flags;
  std::function<absl::Status(const Flags&)> run;
  // Flags that neither the environment nor a --config file gives it.
  std::vector<std::string> only_typed;

  Command& Add(const std::vector<FlagSpec>& more) {
    flags.insert(flags.end(), more.begin(), more.end());
    return *this;
  }
};

// Each is in the file of its name, but for WorkerDeviceCommand, which is in local_workers.cc,
// and the three in models.cc.
Command PlanCommand();
Command RunCommand();
Command ServeCommand();
Command WorkerCommand();
Command WorkerDeviceCommand();
Command ChatCommand();
Command StatusCommand();
Command LoadCommand();
Command UnloadCommand();
Command ListCommand();
Command TokenizeCommand();
Command BenchCommand();
Command DoctorCommand();
Command DoctorDeviceCommand();

struct Invocation {
  const Command* command = nullptr;  // Null when the help or the version was asked for and printed.
  Flags flags;
};

// A flag's value comes from the command line, or else PLIMSOLL_<FLAG>, or else the --config file.
absl::StatusOr<Invocation> ParseCommandLine(std::span<const Command> commands, int argc,
                                            const char* const* argv);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_COMMAND_H_
