#include "cli/flags/command.h"

#include <cstdlib>
#include <map>
#include <set>

#include "CLI/App.hpp"
#include "CLI/Config.hpp"
#include "CLI/Formatter.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/flags/config_file.h"
#include "cli/flags/foreign_flags.h"
#include "cli/terminal/build_info.h"

namespace plimsoll {
namespace {

using Options = std::map<std::string, const CLI::Option*>;

CLI::Option* Declare(CLI::App& app, const FlagSpec& flag) {
  if (flag.kind == FlagSpec::kSwitch) return app.add_flag("--" + flag.name)->description(flag.help);
  if (flag.kind == FlagSpec::kPositional) return app.add_option(flag.value)->description(flag.help);
  return app.add_option("--" + flag.name)
      ->description(flag.help)
      ->type_name(flag.value)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

std::string VariableOf(const std::string& flag) {
  return "PLIMSOLL_" + absl::StrReplaceAll(absl::AsciiStrToUpper(flag), {{"-", "_"}});
}

void AddFromEnvironment(const FlagSpec& flag, Flags& flags) {
  const std::string variable = VariableOf(flag.name);
  const char* text = std::getenv(variable.c_str());
  if (text == nullptr || *text == '\0') return;
  if (flag.kind != FlagSpec::kRepeated) return flags.Add(flag.name, text, variable);
  for (const absl::string_view item : absl::StrSplit(text, ',')) {
    flags.Add(flag.name, std::string(item), variable);
  }
}

bool IsOnlyTyped(const Command& command, const FlagSpec& flag) {
  return std::ranges::count(command.only_typed, flag.name) > 0;
}

void AddGiven(const Command& command, const Options& options, Flags& flags) {
  for (const FlagSpec& flag : command.flags) {
    if (!command.summary.empty() && !IsOnlyTyped(command, flag)) AddFromEnvironment(flag, flags);
    const CLI::Option& option = *options.at(flag.name);
    for (const std::string& text : option.results()) flags.Add(flag.name, text, option.get_name());
  }
}

// One file may serve several commands, so it may hold any command's flags.
absl::Status AddFromConfig(const std::string& path, std::span<const Command> commands,
                           const Command& command, Flags& flags) {
  std::set<std::string> known;
  for (const Command& any : commands) {
    for (const FlagSpec& flag : any.flags) {
      if (!any.summary.empty() && flag.name != "config") known.insert(flag.name);
    }
  }
  ASSIGN_OR_RETURN(const std::vector<ConfigEntry> entries, ReadConfigFile(path, known));
  for (const ConfigEntry& entry : entries) {
    const auto flag = std::ranges::find(command.flags, entry.key, &FlagSpec::name);
    if (flag == command.flags.end() || IsOnlyTyped(command, *flag)) continue;
    if (flag->kind == FlagSpec::kRepeated) {
      for (const std::string& text : entry.values) flags.Add(entry.key, text, entry.origin);
    } else {
      flags.Add(entry.key, absl::StrJoin(entry.values, ","), entry.origin);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Invocation> ParseCommandLine(std::span<const Command> commands, int argc,
                                            const char* const* argv) {
  CLI::App app("Runs a language model across GPUs and hosts, and says first what fits.",
               "plimsoll");
  app.set_version_flag("--version", BuildInfo());
  app.require_subcommand(0, 1);
  app.footer(
      "Every flag can also be set as PLIMSOLL_<FLAG> or in a --config file.\n"
      "Exit status: 0 done or fits; 1 failed; 2 bad usage or input; 3 does not fit.");
  std::map<std::string, Options> options;
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    if (command.summary.empty()) subcommand.group("");
    for (const FlagSpec& flag : command.flags)
      options[command.name][flag.name] = Declare(subcommand, flag);
  }
  // Before parsing, which would take llama.cpp's -hf for -h.
  for (const Command& command : commands) {
    if (argc > 1 && command.name == argv[1])
      RETURN_IF_ERROR(RefuseForeignFlags(command, {argv + 2, argv + argc}));
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& asked_for_help) {
    app.exit(asked_for_help);
    return Invocation{};
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    return InvalidArgument("{}; see 'plimsoll {}--help'", error.what(),
                           chosen.empty() ? "" : chosen.front()->get_name() + " ");
  }
  if (app.get_subcommands().empty()) return InvalidArgument("name a command\n\n{}", app.help());

  const std::string& name = app.get_subcommands().front()->get_name();
  Invocation invocation{.command = &*std::ranges::find(commands, name, &Command::name)};
  Flags given;
  AddGiven(*invocation.command, options[name], given);
  if (const std::optional<std::string> path = given.Text("config")) {
    RETURN_IF_ERROR(AddFromConfig(*path, commands, *invocation.command, invocation.flags));
  }
  AddGiven(*invocation.command, options[name], invocation.flags);
  return invocation;
}

}  // namespace plimsoll
