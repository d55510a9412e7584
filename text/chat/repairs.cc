#include "text/chat/repairs.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "fmt/format.h"
#include "text/jinja/print.h"
#include "text/reply/harmony_header.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Dict;
using jinja::Value;

// With a code point that Unicode reserves for a program's own use.
constexpr std::string_view kMaskedChannel = "<|channel\uFDD0|>";

void AppendParagraph(std::string& text, const std::string& paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

bool IsUserAfterResult(const ChatMessage& before, const ChatMessage& message) {
  return before.role == "tool" && message.role == "user";
}

Value WithMember(const Value& object, std::string_view key, Value member) {
  Dict changed = object.dict();
  changed.Set(key, std::move(member));
  return Value(std::move(changed));
}

}  // namespace

bool IsSystemMessage(const ChatMessage& message) {
  return message.role == "system" || message.role == "developer";
}

Conversation WithOneSystemMessage(Conversation conversation) {
  std::vector<ChatMessage>& turns = conversation.messages;
  bool follows_system = false;
  for (ChatMessage& message : std::exchange(turns, {})) {
    const bool is_system = IsSystemMessage(message);
    if (is_system && !turns.empty()) {
      message.role = IsSystemMessage(turns.back()) ? turns.back().role : "user";
    }
    if ((is_system || follows_system) && !turns.empty() && turns.back().role == message.role) {
      AppendParagraph(turns.back().content, message.content);
      turns.back().content_is_null = false;
    } else {
      turns.push_back(std::move(message));
    }
    follows_system = is_system;
  }
  return conversation;
}

bool HasSeveralCalls(const ChatMessage& message) { return message.tool_calls.size() > 1; }

Conversation OneCallPerTurn(Conversation conversation) {
  std::vector<ChatMessage> given = std::exchange(conversation.messages, {});
  for (auto next = given.begin(); next != given.end();) {
    ChatMessage turn = std::move(*next++);
    if (!HasSeveralCalls(turn)) {
      conversation.messages.push_back(std::move(turn));
      continue;
    }
    const auto results_end =
        std::find_if(next, given.end(), [](const ChatMessage& m) { return m.role != "tool"; });
    for (const ToolCall& call : std::exchange(turn.tool_calls, {})) {
      turn.tool_calls = {call};
      conversation.messages.push_back(std::exchange(turn, {.role = turn.role}));
      const auto result = std::find_if(next, results_end, [&](const ChatMessage& m) {
        return m.tool_call_id == call.id || m.tool_call_id.empty() || call.id.empty();
      });
      if (result == results_end) continue;
      std::iter_swap(next, result);
      conversation.messages.push_back(std::move(*next++));
    }
  }
  return conversation;
}

bool HasUserAfterResult(const Conversation& conversation) {
  return std::ranges::adjacent_find(conversation.messages, IsUserAfterResult) !=
         conversation.messages.end();
}

Conversation WithUserInResults(Conversation conversation) {
  std::vector<ChatMessage>& turns = conversation.messages;
  for (ChatMessage& message : std::exchange(turns, {})) {
    if (!turns.empty() && IsUserAfterResult(turns.back(), message)) {
      AppendParagraph(turns.back().content, message.content);
    } else {
      turns.push_back(std::move(message));
    }
  }
  return conversation;
}

Conversation FitToHarmony(Conversation conversation) {
  for (ChatMessage& message : conversation.messages) {
    if (message.role != "assistant") continue;
    if (!message.tool_calls.empty() && !message.reasoning_content.empty()) {
      // The template shows either one as analysis.
      AppendParagraph(message.reasoning_content, std::exchange(message.content, {}));
    }
    for (std::string* text : {&message.content, &message.reasoning_content}) {
      absl::StrReplaceAll({{harmony::kChannel.data(), kMaskedChannel.data()}}, text);
    }
  }
  return OneCallPerTurn(std::move(conversation));
}

MarkedText UnmaskChannels(const MarkedText& prompt) {
  MarkedText restored;
  size_t done = 0;
  for (size_t at = 0; (at = prompt.str().find(kMaskedChannel, done)) != std::string::npos;) {
    restored.Append(prompt, done, at - done);
    restored.Append(harmony::kChannel, Author::kUser);
    done = at + kMaskedChannel.size();
  }
  restored.Append(prompt, done);
  return restored;
}

MarkedText ReopenGemmaTurns(const MarkedText& prompt, bool awaits_reply) {
  constexpr std::string_view kTurnEnd = "<turn|>\n";
  const std::string_view text = prompt.str();
  MarkedText mended;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(kTurnEnd, done)) != std::string::npos;) {
    mended.Append(prompt, done, at + kTurnEnd.size() - done);
    done = at + kTurnEnd.size();
    const std::string_view next = TrimBlanksLeft(text.substr(done));
    const bool is_outside = next.empty() ? awaits_reply : !next.starts_with("<|turn>");
    if (is_outside && prompt.AuthorOf(at, kTurnEnd.size()) == Author::kModel) {
      mended.Append("<|turn>model\n");
    }
  }
  mended.Append(prompt, done);
  return mended;
}

Value WithMissingParts(const Value& tool) {
  const Value* given = tool.dict().Find("function");
  if (given == nullptr || !given->is_dict()) return tool;
  Dict function = given->dict();
  if (const Value* text = function.Find("description"); text == nullptr || !text->is_string()) {
    function.Set("description", Value::Text(""));
  }
  if (const Value* schema = function.Find("parameters"); schema == nullptr || !schema->is_dict()) {
    Dict no_parameters;
    no_parameters.Set("type", Value::Text("object"));
    no_parameters.Set("properties", Value(Dict()));
    function.Set("parameters", Value(std::move(no_parameters)));
  }
  return WithMember(tool, "function", Value(std::move(function)));
}

Value WithDefaultsAsText(const Value& tool) {
  const Value function = MemberOf(tool, "function");
  const Value parameters = MemberOf(function, "parameters");
  const Value given = MemberOf(parameters, "properties");
  if (!given.is_dict()) return tool;
  Dict properties = given.dict();
  for (const auto& [name, schema] : given.dict().entries()) {
    const Value fallback = MemberOf(schema, "default");
    const bool has_choices = IsTrue(MemberOf(schema, "enum")) || IsTrue(MemberOf(schema, "oneOf"));
    if (!has_choices || !fallback.defined() || fallback.is_string()) continue;
    properties.Set(name, WithMember(schema, "default", jinja::ToJson(fallback)));
  }
  const Value changed = WithMember(parameters, "properties", Value(std::move(properties)));
  return WithMember(tool, "function", WithMember(function, "parameters", changed));
}

std::optional<Conversation> WithKimiCallIds(const Conversation& conversation, bool counts_by_turn) {
  Conversation renamed = conversation;
  std::multimap<std::string, std::string> unanswered;  // From the client's ids, in order.
  int index = 0;
  bool has_changed = false;
  for (ChatMessage& message : renamed.messages) {
    if (!message.tool_calls.empty()) unanswered.clear();
    if (counts_by_turn) index = 0;
    for (ToolCall& call : message.tool_calls) {
      const std::string id = fmt::format("functions.{}:{}", call.name, index++);
      has_changed |= call.id != id;
      unanswered.emplace(call.id, id);
      call.id = id;
    }
    const auto call = unanswered.lower_bound(message.tool_call_id);
    if (message.role != "tool" || call == unanswered.end() || call->first != message.tool_call_id)
      continue;
    message.tool_call_id = call->second;
    unanswered.erase(call);
  }
  if (!has_changed) return std::nullopt;
  return renamed;
}

}  // namespace plimsoll
