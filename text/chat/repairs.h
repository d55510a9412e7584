// Changes to a request that clients may send and that a template would refuse, or lose a part of.
#ifndef PLIMSOLL_TEXT_CHAT_REPAIRS_H_
#define PLIMSOLL_TEXT_CHAT_REPAIRS_H_

#include <optional>
#include "text/conversation.h"
#include "text/jinja/value.h"
#include "text/marked_text.h"

namespace plimsoll {

// "developer" is OpenAI's newer name for the role.
bool IsSystemMessage(const ChatMessage& message);

// Joins the system messages at the start into one. A later one stays where it is, so that the
// prompt before it stays cached, and becomes a user's turn or a part of the one beside it.
Conversation WithOneSystemMessage(Conversation conversation);

bool HasSeveralCalls(const ChatMessage& message);

// Gives each call a turn of its own, followed by its result.
Conversation OneCallPerTurn(Conversation conversation);

bool HasUserAfterResult(const Conversation& conversation);

// Adds what a user says straight after a tool's result to that result, as agents' reminders come.
Conversation WithUserInResults(Conversation conversation);

// gpt-oss's template shows only a turn's first call, and refuses a call that has both reasoning and
// content. It also refuses a past turn that quotes a channel's header, although such text cannot
// become tokens here. So that is masked, and UnmaskChannels restores it in the rendered prompt.
Conversation FitToHarmony(Conversation conversation);
MarkedText UnmaskChannels(const MarkedText& prompt);

// Gemma 4's template ends the model's turn after a call that came with content, and then goes on as
// if it were open. This opens a turn wherever text, or the reply, would stand outside one.
MarkedText ReopenGemmaTurns(const MarkedText& prompt, bool awaits_reply);

// OpenAI's API lets a function leave out its description and its parameters.
jinja::Value WithMissingParts(const jinja::Value& tool);

// gpt-oss's template takes the default of an `enum` or a `oneOf` to be a string.
jinja::Value WithDefaultsAsText(const jinja::Value& tool);

// Kimi is shown no name of a past call but its id, and copies that form: functions.name:index.
// The index counts through the conversation, or else through each turn. Absent if all the ids are
// right already.
std::optional<Conversation> WithKimiCallIds(const Conversation& conversation, bool counts_by_turn);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CHAT_REPAIRS_H_
