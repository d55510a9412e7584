#include "cli/commands/reference.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "cli/terminal/files.h"

namespace plimsoll {
namespace {

struct ReferenceRow {
  std::string term;  // As it is typed.
  std::string meaning;
};

struct Section {
  std::string title;
  std::string synopsis;
  std::string text;
  std::vector<ReferenceRow> rows;
};

ReferenceRow FlagRow(const FlagSpec& flag) {
  if (flag.kind == FlagSpec::kPositional) return {flag.value, flag.help};
  if (flag.kind == FlagSpec::kSwitch) return {"--" + flag.name, flag.help};
  return {fmt::format("--{} {}", flag.name, flag.value), flag.help};
}

bool AllHave(std::span<const Command> commands, const FlagSpec& flag) {
  return std::ranges::all_of(commands, [&](const Command& command) {
    return std::ranges::count(command.flags, flag.name, &FlagSpec::name) > 0;
  });
}

std::vector<Section> Sections(std::span<const Command> commands) {
  Section general{.title = "Every command", .text = "Defaults are in brackets."};
  for (const FlagSpec& flag : commands.front().flags) {
    if (AllHave(commands, flag)) general.rows.push_back(FlagRow(flag));
  }
  std::vector<Section> sections = {general};
  for (const Command& command : commands) {
    Section section{command.name, "plimsoll " + command.name, command.summary + "."};
    for (const FlagSpec& flag : command.flags) {
      if (flag.kind == FlagSpec::kPositional) section.synopsis += " " + flag.value;
      if (!AllHave(commands, flag)) section.rows.push_back(FlagRow(flag));
    }
    section.synopsis += " [FLAGS]";
    sections.push_back(std::move(section));
  }
  sections.push_back(
      {.title = "Configuration",
       .text = "A flag or argument comes from the first of these that sets it. A repeated flag "
               "takes its last value, unless its meaning says that it repeats. One file can serve "
               "several commands, and a key that no command has is an error.",
       .rows = {{"--kv-type q8_0", "The command line"},
                {"PLIMSOLL_KV_TYPE=q8_0", "The environment; a switch takes true or false"},
                {"kv-type: q8_0", "The YAML file of --config, where a list may be [a, b]"}}});
  sections.push_back({.title = "Exit status",
                      .rows = {{"0", "Done, or the model fits"},
                               {"1", "Failed"},
                               {"2", "Bad usage or input"},
                               {"3", "The model does not fit"}}});
  return sections;
}

std::string Markdown(std::span<const Command> commands) {
  std::string page =
      "# Reference\n\nThis page and `man plimsoll` are written from the program's own tables, by "
      "`./dev reference`.\n";
  for (const Section& section : Sections(commands)) {
    page += fmt::format("\n## {}\n", section.title);
    if (!section.synopsis.empty()) page += fmt::format("\n`{}`\n", section.synopsis);
    if (!section.text.empty()) page += fmt::format("\n{}\n", section.text);
    page += "\n| | Meaning |\n|---|---|\n";
    for (const ReferenceRow& row : section.rows) {
      page += fmt::format("| `{}` | {} |\n", absl::StrReplaceAll(row.term, {{"|", "\\|"}}),
                          absl::StrReplaceAll(row.meaning, {{"|", "\\|"}, {"<", "\\<"}}));
    }
  }
  return page;
}

// The leading character takes no room, and keeps a dot or a quote from starting a request.
std::string Roff(const std::string& text) {
  return "\\&" + absl::StrReplaceAll(text, {{"\\", "\\e"}, {"-", "\\-"}, {"~", "\\(ti"}});
}

std::string ManPage(std::span<const Command> commands) {
  std::string page =
      ".TH PLIMSOLL 1 \"\" Plimsoll\n.SH NAME\n"
      "plimsoll \\- run a language model across GPUs and hosts, and say first what fits\n"
      ".SH SYNOPSIS\n.B plimsoll\n.I COMMAND\n[\\fIFLAGS\\fR]\n.br\n.B plimsoll \\-\\-version\n"
      ".SH DESCRIPTION\n.ad l\n.nh\n";
  for (const Section& section : Sections(commands)) {
    page +=
        fmt::format(".SS {}\n", Roff(section.synopsis.empty() ? section.title : section.synopsis));
    if (!section.text.empty()) page += Roff(section.text) + "\n";
    for (const ReferenceRow& row : section.rows) {
      page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", Roff(row.term), Roff(row.meaning));
    }
  }
  return page + ".SH SEE ALSO\nThe guides in\n.IR /usr/share/doc/plimsoll/docs .\n";
}

struct Format {
  std::string_view name;
  std::string (*write)(std::span<const Command>);
};

constexpr Format kFormats[] = {{"markdown", Markdown},
                               {"man", ManPage},
                               {"bash", BashCompletion},
                               {"zsh", ZshCompletion},
                               {"fish", FishCompletion}};

}  // namespace

Command ReferenceCommand(std::vector<Command> commands) {
  std::erase_if(commands, [](const Command& command) { return command.summary.empty(); });
  return {
      .name = "reference",
      .flags = {{"format", "FORMAT", "markdown, man, bash, zsh or fish", FlagSpec::kPositional}},
      .run = [commands = std::move(commands)](const Flags& flags) -> absl::Status {
        const std::string name = flags.Text("format").value_or("markdown");
        const Format* format = std::ranges::find(kFormats, name, &Format::name);
        if (format == std::end(kFormats)) {
          return InvalidArgument("'{}' is not markdown, man, bash, zsh or fish", name);
        }
        return Print(format->write(commands));
      }};
}

}  // namespace plimsoll
