// What a client says in a chat request. All of it counts as a user's text.
#ifndef PLIMSOLL_TEXT_CONVERSATION_H_
#define PLIMSOLL_TEXT_CONVERSATION_H_

#include <optional>
#include <string>
#include <vector>

namespace plimsoll {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments_json;  // A JSON object; empty means {}. A past call's may be malformed.

  bool operator==(const ToolCall&) const = default;
};

// A part of a call that is being written. A call that is cut off or broken gets no last piece.
struct CallPiece {
  std::string id;         // Only in a call's first piece,
  std::string name;       // as is this.
  std::string arguments;  // The pieces add up to ToolCall::arguments_json.
  bool is_last = false;
};

// Apart from `role` and `content`, an empty field is absent to the template.
struct ChatMessage {
  std::string role;
  std::string content;
  std::string reasoning_content;
  std::string name;
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;
  bool content_is_null = false;  // Some templates tell a turn with only calls from an empty one.
};

struct Conversation {
  std::vector<ChatMessage> messages;
  // Each as OpenAI has it, {"type": "function", "function": {...}}, with keys in the user's order.
  std::vector<std::string> tools_json;
  // Further variables for the template, such as {"enable_thinking": false}. May be empty.
  std::string template_arguments_json;
  bool add_generation_prompt = true;
  std::optional<bool> think;  // Whether to reason first, by whatever switch the template has.
  // One of kReasoningEfforts, or empty. Unlike `think` it is a wish: a template gets the nearest
  // that it has, and is not refused for having none.
  std::string reasoning_effort;
  // The reply goes on from the content of the last message, which is an assistant's.
  bool continue_final_message = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONVERSATION_H_
