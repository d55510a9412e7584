#include "cli/access_flags.h"
#include "cli/chat_session.h"
#include "cli/command.h"
#include "cli/shared_flags.h"

namespace plimsoll {
namespace {

absl::Status Chat(const Flags& flags) {
  ASSIGN_OR_RETURN(ChatOptions options, ReadAnswerOptions(flags));
  ASSIGN_OR_RETURN(options.coordinator, ReadClientOptions(flags));
  return RunChatSession(options);
}

}  // namespace

Command ChatCommand() {
  return Command{.name = "chat", .summary = "Chat with a running coordinator", .run = Chat}
      .Add(ClientFlags())
      .Add(AnswerFlags());
}

}  // namespace plimsoll
