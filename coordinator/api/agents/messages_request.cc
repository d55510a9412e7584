#include "coordinator/api/agents/messages_request.h"

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/api/agents/chat_form.h"
#include "coordinator/api/openai_refusals.h"

namespace plimsoll {
namespace {

// Claude Code starts its system prompt with such a line. It is meant for Anthropic's servers and
// changes from one request to the next, so nothing after it would ever be found in the prefix
// cache.
std::string_view WithoutBillingLine(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header")) return text;
  const size_t end = text.find('\n');
  return end == std::string::npos ? "" : text.substr(end + 1);
}

// The text of a block that is no call, result or thought.
absl::StatusOr<std::string> TextOfBlock(const JsonField& block, bool is_result) {
  std::string type, text;
  RETURN_IF_ERROR(block["type"].Require(type));
  if (type == "text") {
    RETURN_IF_ERROR(block["text"].Require(text));
  } else if (type == "document" && block["source"]["type"].json() == "text") {
    RETURN_IF_ERROR(block["source"]["data"].Require(text));
  } else if (type == "tool_reference") {
    // What a search for tools found. The model is shown all of them from the start.
    RETURN_IF_ERROR(block["tool_name"].Require(text));
    text = fmt::format("The tool {} can be called.", text);
  } else if (is_result) {
    text = kUnreadablePart;
  } else {
    return OnlyText(block, type);
  }
  return text;
}

// A string, or a list of such blocks.
absl::StatusOr<std::vector<std::string>> TextsOf(const JsonField& content, bool is_result) {
  std::vector<std::string> texts;
  if (content.json().is_string()) return std::vector{content.json().get<std::string>()};
  ASSIGN_OR_RETURN(const std::vector<JsonField> blocks, content.Objects(kMaxMessages));
  for (const JsonField& block : blocks) {
    ASSIGN_OR_RETURN(texts.emplace_back(), TextOfBlock(block, is_result));
  }
  return texts;
}

absl::Status AddSystemPrompt(const JsonField& system, ChatForm& form) {
  ASSIGN_OR_RETURN(const std::vector<std::string> texts, TextsOf(system, /*is_result=*/false));
  for (const std::string& text : texts) {
    const std::string_view kept = WithoutBillingLine(text);
    if (!kept.empty()) AddParagraph(form.Turn("system").content, kept);
  }
  return absl::OkStatus();
}

absl::Status AddResultBlock(const JsonField& block, ChatForm& form) {
  std::string call_id, content;
  bool is_error = false;
  RETURN_IF_ERROR(block["tool_use_id"].Require(call_id));
  RETURN_IF_ERROR(block["is_error"].Read(is_error));
  ASSIGN_OR_RETURN(const std::vector<std::string> texts,
                   TextsOf(block["content"], /*is_result=*/true));
  for (const std::string& text : texts) AddParagraph(content, text);
  // No template has a place for the flag.
  form.AddToolResult(std::move(call_id), is_error ? "Error: " + content : std::move(content));
  return absl::OkStatus();
}

absl::Status AddBlock(const JsonField& block, const std::string& role, ChatForm& form) {
  const Json& type = block["type"].json();
  if (type == "tool_result" && role == "user") return AddResultBlock(block, form);
  if (type == "redacted_thinking") return absl::OkStatus();
  if (type == "tool_use" && role == "assistant") {
    ToolCall& call = form.Turn(role).tool_calls.emplace_back();
    RETURN_IF_ERROR(block["id"].Require(call.id));
    if (block["input"].present()) call.arguments_json = WriteJson(block["input"].json());
    return block["name"].Require(call.name);
  }
  if (type == "thinking" && role == "assistant") {
    std::string thinking;
    RETURN_IF_ERROR(block["thinking"].Read(thinking));
    AddParagraph(form.Turn(role).reasoning_content, thinking);
    return absl::OkStatus();
  }
  if (type == "tool_result" || type == "tool_use" || type == "thinking") {
    return block["type"].Error(
        fmt::format("cannot be {} in a message of the {}", WriteJson(type), role));
  }
  ASSIGN_OR_RETURN(const std::string text, TextOfBlock(block, /*is_result=*/false));
  AddParagraph(form.Turn(role).content, text);
  return absl::OkStatus();
}

absl::Status AddTurns(const JsonField& list, ChatForm& form) {
  ASSIGN_OR_RETURN(const std::vector<JsonField> messages, list.Objects(kMaxMessages));
  if (messages.empty()) return list.Error("must be a list of at least one message");
  for (const JsonField& message : messages) {
    std::string role;
    RETURN_IF_ERROR(message["role"].Require(role));
    if (role != "user" && role != "assistant" && role != "system") {
      return message["role"].Error("must be user, assistant or system");
    }
    const JsonField content = message["content"];
    if (!content.json().is_array()) {
      std::string text;
      RETURN_IF_ERROR(content.Require(text));
      AddParagraph(form.Turn(role).content, text);
      continue;
    }
    ASSIGN_OR_RETURN(const std::vector<JsonField> blocks, content.Objects(kMaxMessages));
    for (const JsonField& block : blocks) RETURN_IF_ERROR(AddBlock(block, role, form));
    // Each result becomes a message, so one message can hold thousands.
    if (form.messages().size() > kMaxMessages) {
      return message.Error(
          fmt::format("is past the limit of {} messages and results", kMaxMessages));
    }
  }
  if (form.messages().empty()) return list.Error("has no content");
  const ChatMessage& last = form.messages().back();
  if (last.role == "assistant" && last.tool_calls.empty())
    form.Set("continue_final_message", true, list);
  return absl::OkStatus();
}

// A tool with a type of its own is one that Anthropic's servers run or describe, and is left out.
absl::Status AddMessagesTools(const JsonField& list, ChatForm& form) {
  ASSIGN_OR_RETURN(const std::vector<JsonField> tools, list.Objects(kMaxTools));
  for (const JsonField& tool : tools) {
    if (tool["type"].present() && tool["type"].json() != "custom") continue;
    std::string name, description;
    RETURN_IF_ERROR(tool["name"].Require(name));
    RETURN_IF_ERROR(tool["description"].Read(description));
    RETURN_IF_ERROR(form.AddTool(name, description, tool["input_schema"], tool));
  }
  return absl::OkStatus();
}

absl::Status SetMessagesToolChoice(const JsonField& choice, ChatForm& form) {
  if (!choice.present()) return absl::OkStatus();
  RETURN_IF_ERROR(choice.CheckObject());
  const Json& type = choice["type"].json();
  if (type == "tool") {
    std::string name;
    RETURN_IF_ERROR(choice["name"].Require(name));
    form.Set("tool_choice", {{"type", "function"}, {"function", {{"name", name}}}}, choice);
    form.Rename("tool_choice.function", choice.path());
  } else if (type == "auto" || type == "any" || type == "none") {
    form.Set("tool_choice", type == "any" ? Json("required") : type, choice);
  } else {
    return choice["type"].Error("must be auto, any, tool or none");
  }
  const JsonField is_single = choice["disable_parallel_tool_use"];
  bool only_one = false;
  RETURN_IF_ERROR(is_single.Read(only_one));
  form.Set("parallel_tool_calls", !only_one, is_single);
  return absl::OkStatus();
}

// Returns whether thinking was asked for. An agent asks the same of every model, so this sets an
// effort, which no template refuses.
absl::StatusOr<bool> SetThinking(const JsonField& thinking, const JsonField& effort,
                                 ChatForm& form) {
  RETURN_IF_ERROR(thinking.CheckObject());
  const Json& type = thinking["type"].json();
  const bool is_on = type == "enabled" || type == "adaptive" || type == "between_tools";
  if (thinking.present() && !is_on && type != "disabled") {
    return thinking["type"].Error("must be enabled, adaptive or disabled");
  }
  form.Set("reasoning_effort", is_on ? "medium" : "none", thinking);
  if (type != "disabled") form.Copy("reasoning_effort", effort);
  if (is_on) form.Copy("thinking_token_budget", thinking["budget_tokens"]);
  return is_on;
}

absl::Status SetOutputFormat(const JsonField& format, ChatForm& form) {
  if (!format.present()) return absl::OkStatus();
  if (format["type"].json() != "json_schema") return format["type"].Error("must be json_schema");
  Json wrapped = {{"type", "json_schema"},
                  {"json_schema", {{"name", "output"}, {"schema", nullptr}}}};
  wrapped["json_schema"]["schema"] = format["schema"].json();
  form.Set("response_format", std::move(wrapped), format);
  form.Rename("response_format.json_schema", format.path());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MessagesRequest> ReadMessagesRequest(const JsonField& body) {
  RETURN_IF_ERROR(Refuse(body, {"mcp_servers", "[]", "connect to them from the client"}));
  ChatForm form(body, {"messages", "metadata", "output_config", "output_format", "system",
                       "thinking", "tool_choice", "tools"});
  MessagesRequest request;
  RETURN_IF_ERROR(AddSystemPrompt(body["system"], form));
  RETURN_IF_ERROR(AddTurns(body["messages"], form));
  RETURN_IF_ERROR(AddMessagesTools(body["tools"], form));
  RETURN_IF_ERROR(SetMessagesToolChoice(body["tool_choice"], form));
  const JsonField output = body["output_config"];
  RETURN_IF_ERROR(output.CheckObject());
  ASSIGN_OR_RETURN(request.shows_thinking, SetThinking(body["thinking"], output["effort"], form));
  RETURN_IF_ERROR(
      SetOutputFormat(output["format"].present() ? output["format"] : body["output_format"], form));
  ASSIGN_OR_RETURN(request.chat, std::move(form).Finish());
  return request;
}

}  // namespace plimsoll
