#include "cli/commands/chat_session.h"
#include "cli/flags/access_flags.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/command.h"

namespace plimsoll {
namespace {

absl::Status Chat(const Flags& flags) {
  ChatOptions options;
  ASSIGN_OR_RETURN(options.answer, ReadAnswerFlags(flags));
  ASSIGN_OR_RETURN(options.coordinator, ReadClientOptions(flags));
  options.model = flags.Text("name").value_or("");
  return RunChatSession(options);
}

}  // namespace

Command ChatCommand() {
  return Command{.name = "chat",
                 .summary = "Chat with a running coordinator",
                 .flags = {{"name", "NAME", "Which of its models (the first)"}},
                 .run = Chat}
      .Add(ClientFlags())
      .Add(AnswerFlags());
}

}  // namespace plimsoll
