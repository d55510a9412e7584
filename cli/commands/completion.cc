#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/commands/reference.h"

namespace plimsoll {
namespace {

bool IsPath(const FlagSpec& flag) {
  return flag.value == "FILE" || flag.value == "DIR" || flag.value == "MODEL";
}

bool TakesModel(const Command& command) {
  return std::ranges::count(command.flags, "MODEL", &FlagSpec::value) > 0;
}

// The words of a value that are typed as they stand, with spaces between: `auto` of "N|auto".
std::string Choices(const FlagSpec& flag) {
  std::vector<std::string> words = absl::StrSplit(flag.value, '|', absl::SkipEmpty());
  std::erase_if(words, [](const std::string& word) { return word != absl::AsciiStrToLower(word); });
  return absl::StrJoin(words, " ");
}

// Means the same to zsh and fish, as long as `text` has no backslash before a quote.
std::string ShellQuoted(const std::string& text) {
  return "'" + absl::StrReplaceAll(text, {{"'", "'\\''"}}) + "'";
}

std::string ZshOption(const FlagSpec& flag) {
  const auto escaped = [](const std::string& text) {
    return absl::StrReplaceAll(text, {{"[", "\\["}, {"]", "\\]"}, {":", "\\:"}});
  };
  const std::string action = IsPath(flag)            ? "_files"
                             : Choices(flag).empty() ? " "
                                                     : "(" + Choices(flag) + ")";
  const std::string value = fmt::format(":{}:{}", escaped(flag.value), action);
  if (flag.kind == FlagSpec::kPositional) return value;
  if (flag.kind == FlagSpec::kSwitch) return fmt::format("--{}[{}]", flag.name, escaped(flag.help));
  return fmt::format("*--{}=[{}]{}", flag.name, escaped(flag.help), value);
}

}  // namespace

std::string BashCompletion(std::span<const Command> commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += command.name + " ";
    std::string flags;
    for (const FlagSpec& flag : command.flags) {
      if (flag.kind == FlagSpec::kPositional) continue;
      flags += fmt::format("--{} ", flag.name);
      if (flag.kind == FlagSpec::kSwitch) continue;
      cases += fmt::format("    {}/--{}/*) {} ;;\n", command.name, flag.name,
                           IsPath(flag) ? "compopt -o default" : "words='" + Choices(flag) + "'");
    }
    if (TakesModel(command)) {
      cases += fmt::format("    {0}/*/ | {0}/*/[!-]*) compopt -o default ;;\n", command.name);
    }
    cases += fmt::format("    {}/*) words='{}--help' ;;\n", command.name, flags);
  }
  return fmt::format(R"(_plimsoll() {{
  local word=$2 previous=$3 words=
  [[ $previous == = ]] && previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  if ((COMP_CWORD == 1)); then
    words='{}--help --version'
  else case ${{COMP_WORDS[1]}}/${{previous//\//}}/${{word//\//.}} in
{}  esac fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -F _plimsoll plimsoll
)",
                     names, cases);
}

std::string ZshCompletion(std::span<const Command> commands) {
  std::string names;
  std::string cases;
  for (const Command& command : commands) {
    names += "\n  " + ShellQuoted(command.name + ":" + command.summary);
    cases += fmt::format("  {}) _arguments --help", command.name);
    for (const FlagSpec& flag : command.flags) cases += " \\\n    " + ShellQuoted(ZshOption(flag));
    cases += " ;;\n";
  }
  return fmt::format(R"(#compdef plimsoll
local -a names=({}
)
if ((CURRENT == 2)); then
  _describe command names
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string FishCompletion(std::span<const Command> commands) {
  std::string script = "complete -c plimsoll -f\n";
  for (const Command& command : commands) {
    script += fmt::format("complete -c plimsoll -n __fish_use_subcommand -a {} -d {}\n",
                          command.name, ShellQuoted(command.summary));
    const std::string within =
        fmt::format("complete -c plimsoll -n '__fish_seen_subcommand_from {}'", command.name);
    if (TakesModel(command)) script += within + " -F\n";
    for (const FlagSpec& flag : command.flags) {
      if (flag.kind == FlagSpec::kPositional) continue;
      const std::string value = flag.kind == FlagSpec::kSwitch ? ""
                                : IsPath(flag)                 ? " -r -F"
                                               : " -x -a " + ShellQuoted(Choices(flag));
      script += fmt::format("{} -l {}{} -d {}\n", within, flag.name, value, ShellQuoted(flag.help));
    }
  }
  return script;
}

}  // namespace plimsoll
