#include "coordinator/api/openai_conversation.h"

#include "base/status.h"
#include "coordinator/api/field_checks.h"
#include "coordinator/request/request.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

absl::Status CheckIsFunction(const JsonField& tool) {
  if (tool["type"].present() && tool["type"].json() != "function") {
    return tool["type"].Error(R"(is not supported other than as "function")");
  }
  return tool["function"].CheckObject();
}

absl::Status ReadContent(const JsonField& field, std::string& content) {
  if (!field.json().is_array()) return field.Read(content);
  ASSIGN_OR_RETURN(const std::vector<JsonField> parts, field.Objects(kMaxMessages));
  for (const JsonField& part : parts) {
    std::string type, text;
    RETURN_IF_ERROR(part["type"].Require(type));
    if (type != "text" && type != "refusal") {
      return part["type"].Error(
          fmt::format("'{}' is not supported; the model reads only text", type.substr(0, 40)));
    }
    RETURN_IF_ERROR(part[type].Require(text));
    if (&part != &parts.front()) content += '\n';
    content += text;
  }
  return absl::OkStatus();
}

absl::StatusOr<ToolCall> ReadToolCall(const JsonField& field) {
  ToolCall call;
  RETURN_IF_ERROR(CheckIsFunction(field));
  RETURN_IF_ERROR(field["id"].Read(call.id));
  RETURN_IF_ERROR(field["function"]["name"].Read(call.name));
  const JsonField arguments = field["function"]["arguments"];
  // Ollama's clients and Hugging Face's send the object itself.
  if (arguments.present() && !arguments.json().is_string()) {
    call.arguments_json = WriteJson(arguments.json());
  } else {
    RETURN_IF_ERROR(arguments.Read(call.arguments_json));
  }
  return call;
}

absl::StatusOr<ChatMessage> ReadMessage(const JsonField& field) {
  ChatMessage message;
  RETURN_IF_ERROR(field["role"].Require(message.role));
  if (message.role != "assistant" && !field["content"].present()) {
    return field["content"].Error("is required");
  }
  RETURN_IF_ERROR(ReadContent(field["content"], message.content));
  // DeepSeek's name for it, vLLM's and OpenRouter's, and Ollama's.
  for (const std::string_view name : {"reasoning_content", "reasoning", "thinking"}) {
    if (!message.reasoning_content.empty()) break;
    RETURN_IF_ERROR(field[name].Read(message.reasoning_content));
  }
  RETURN_IF_ERROR(field["name"].Read(message.name));
  RETURN_IF_ERROR(field["tool_call_id"].Read(message.tool_call_id));
  for (const std::string_view name : {"audio", "function_call", "images"}) {
    const Json& value = field[name].json();
    if (!value.empty() && value != false) return field[name].Error("is not supported");
  }
  ASSIGN_OR_RETURN(const std::vector<JsonField> calls, field["tool_calls"].Objects(kMaxTools));
  for (const JsonField& call : calls) {
    ASSIGN_OR_RETURN(message.tool_calls.emplace_back(), ReadToolCall(call));
  }
  message.content_is_null = !calls.empty() && !field["content"].present();
  return message;
}

absl::Status ReadTools(const JsonField& body, std::vector<std::string>& tools_json) {
  if (body["tool_choice"].json() == "none") return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<JsonField> tools, body["tools"].Objects(kMaxTools));
  for (const JsonField& tool : tools) {
    RETURN_IF_ERROR(CheckIsFunction(tool));
    const JsonField function = tool["function"];
    std::string name;
    RETURN_IF_ERROR(function["name"].Require(name));
    RETURN_IF_ERROR(function["parameters"].CheckObject());
    bool is_strict = false;  // The engine reads it from the tool's JSON.
    RETURN_IF_ERROR(function["strict"].Read(is_strict));
    tools_json.push_back(WriteJson(tool.json()));
  }
  return absl::OkStatus();
}

// vLLM's field, and DeepSeek's and Kimi's marks on the message itself.
absl::Status ReadContinuation(const JsonField& body, Conversation& conversation) {
  bool& continues = conversation.continue_final_message;
  RETURN_IF_ERROR(body["continue_final_message"].Read(continues));
  const Json& messages = body["messages"].json();
  for (size_t i = 0; i < messages.size(); ++i) {
    const JsonField message(messages[i], fmt::format("messages[{}]", i));
    for (const std::string_view name : {"prefix", "partial"}) {
      if (message[name].json() != true) continue;
      if (i + 1 < messages.size())
        return message[name].Error("may be true only in the last message");
      continues = true;
    }
  }
  const JsonField opens = body["add_generation_prompt"];
  if (continues && opens.json() == true)
    return opens.Error("cannot go with a message that is continued");
  return opens.Read(conversation.add_generation_prompt);
}

}  // namespace

absl::StatusOr<std::vector<ChatMessage>> ReadMessages(const JsonField& list) {
  ASSIGN_OR_RETURN(const std::vector<JsonField> fields, list.Objects(kMaxMessages));
  if (fields.empty()) return list.Error("must be a list of at least one message");
  std::vector<ChatMessage> messages;
  for (const JsonField& field : fields) {
    ASSIGN_OR_RETURN(messages.emplace_back(), ReadMessage(field));
  }
  return messages;
}

absl::StatusOr<Conversation> ReadConversation(const JsonField& body,
                                              std::vector<ChatMessage> messages) {
  Conversation conversation{.messages = std::move(messages)};
  RETURN_IF_ERROR(CheckRoles(conversation));
  RETURN_IF_ERROR(ReadTools(body, conversation.tools_json));
  RETURN_IF_ERROR(ReadContinuation(body, conversation));
  const JsonField arguments = body["chat_template_kwargs"];
  RETURN_IF_ERROR(arguments.CheckObject());
  if (arguments.present()) conversation.template_arguments_json = WriteJson(arguments.json());
  return conversation;
}

}  // namespace plimsoll
