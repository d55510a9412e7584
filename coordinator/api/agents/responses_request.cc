#include "coordinator/api/agents/responses_request.h"

#include <utility>
#include <vector>

#include "base/status.h"
#include "coordinator/api/agents/block_reply.h"
#include "coordinator/api/agents/chat_form.h"
#include "coordinator/api/openai_refusals.h"

namespace plimsoll {
namespace {

constexpr std::string_view kNoStore =
    "nothing is stored here, so send the whole conversation as input";

constexpr Refusal kStatefulFields[] = {
    {"previous_response_id", "", kNoStore},
    {"conversation", "", kNoStore},
    {"prompt", "", "nothing is stored here, so send the text as instructions"},
    {"background", "false", "set stream to follow a long response"},
};

// A string, or a list of parts. In a tool's result, a part that is not text becomes a note.
absl::StatusOr<std::string> ReadParts(const JsonField& field, bool is_result) {
  std::string content;
  if (!field.json().is_array()) {
    RETURN_IF_ERROR(field.Require(content));
    return content;
  }
  ASSIGN_OR_RETURN(const std::vector<JsonField> parts, field.Objects(kMaxMessages));
  for (const JsonField& part : parts) {
    std::string type, text(kUnreadablePart);
    RETURN_IF_ERROR(part["type"].Require(type));
    if (type == "text" || type.ends_with("_text") || type == "refusal") {
      RETURN_IF_ERROR(part[type == "refusal" ? "refusal" : "text"].Require(text));
    } else if (!is_result) {
      return OnlyText(part, type);
    }
    if (&part != &parts.front()) content += '\n';
    content += text;
  }
  return content;
}

absl::Status AddMessageItem(const JsonField& item, ChatForm& form) {
  std::string role;
  RETURN_IF_ERROR(item["role"].Require(role));
  if (role != "user" && role != "assistant" && role != "system" && role != "developer") {
    return item["role"].Error("must be user, assistant, system or developer");
  }
  ASSIGN_OR_RETURN(const std::string content, ReadParts(item["content"], /*is_result=*/false));
  AddParagraph(form.Turn(role).content, content);
  return absl::OkStatus();
}

// Ours have the reasoning as their content. Another server's may have only a summary.
absl::Status AddReasoningItem(const JsonField& item, ChatForm& form) {
  const JsonField parts = item[item["content"].json().empty() ? "summary" : "content"];
  if (parts.json().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string reasoning, ReadParts(parts, /*is_result=*/false));
  AddParagraph(form.Turn("assistant").reasoning_content, reasoning);
  return absl::OkStatus();
}

absl::Status AddCallItem(const JsonField& item, bool is_custom, ChatForm& form) {
  ToolCall call;
  RETURN_IF_ERROR(item["call_id"].Require(call.id));
  ASSIGN_OR_RETURN(call.name, ReadJoinedName(item));
  RETURN_IF_ERROR(item[is_custom ? "input" : "arguments"].Read(call.arguments_json));
  if (is_custom) call.arguments_json = WriteJson({{kCustomToolParameter, call.arguments_json}});
  form.Turn("assistant").tool_calls.push_back(std::move(call));
  return absl::OkStatus();
}

absl::Status AddResultItem(const JsonField& item, ChatForm& form) {
  std::string call_id;
  RETURN_IF_ERROR(item["call_id"].Require(call_id));
  ASSIGN_OR_RETURN(std::string output, ReadParts(item["output"], /*is_result=*/true));
  form.AddToolResult(std::move(call_id), std::move(output));
  return absl::OkStatus();
}

absl::Status AddItem(const JsonField& item, const JsonField& tool_choice, ChatForm& form,
                     ClientTools& tools) {
  std::string type = item["id"].present() && !item["role"].present() ? "item_reference" : "message";
  RETURN_IF_ERROR(item["type"].Read(type));
  if (type == "message") return AddMessageItem(item, form);
  if (type == "reasoning") return AddReasoningItem(item, form);
  if (type == "function_call" || type == "custom_tool_call") {
    return AddCallItem(item, /*is_custom=*/type == "custom_tool_call", form);
  }
  if (type == "function_call_output" || type == "custom_tool_call_output")
    return AddResultItem(item, form);
  if (type == "additional_tools") return AddResponsesTools(item["tools"], tool_choice, form, tools);
  return item["type"].Error(fmt::format(
      "'{}' is not supported; {}", type.substr(0, 40),
      type == "item_reference" ? kNoStore
                               : "send messages, reasoning, and calls with their outputs"));
}

absl::Status AddInput(const JsonField& body, ChatForm& form, ClientTools& tools) {
  std::string instructions;
  RETURN_IF_ERROR(body["instructions"].Read(instructions));
  if (!instructions.empty()) form.Turn("system").content = std::move(instructions);
  const JsonField input = body["input"];
  form.Rename("messages", "input");
  if (input.json().is_string()) return input.Read(form.Turn("user").content);
  ASSIGN_OR_RETURN(const std::vector<JsonField> items, input.Objects(kMaxMessages));
  for (const JsonField& item : items)
    RETURN_IF_ERROR(AddItem(item, body["tool_choice"], form, tools));
  return form.messages().empty() ? input.Error("must be a string or a list of at least one message")
                                 : absl::OkStatus();
}

absl::Status SetTextFormat(const JsonField& text, ChatForm& form) {
  RETURN_IF_ERROR(text.CheckObject());
  const JsonField format = text["format"];
  if (format["type"].json() != "json_schema") {
    form.Copy("response_format", format);
    return absl::OkStatus();
  }
  Json wrapped = {{"type", "json_schema"}, {"json_schema", nullptr}};
  wrapped["json_schema"] = format.json();
  form.Set("response_format", std::move(wrapped), format);
  form.Rename("response_format.json_schema", format.path());
  return absl::OkStatus();
}

std::string SettingsJson(const JsonField& body) {
  // Each with the value that stands for its absence.
  constexpr std::pair<const char*, const char*> kRepeated[] = {
      {"instructions", "null"},
      {"max_output_tokens", "null"},
      {"metadata", "{}"},
      {"parallel_tool_calls", "true"},
      {"reasoning", "null"},
      {"temperature", "null"},
      {"text", R"({"format":{"type":"text"}})"},
      {"tool_choice", R"("auto")"},
      {"tools", "[]"},
      {"top_p", "null"}};
  std::string settings = R"({"previous_response_id":null,"store":false,"truncation":"disabled"})";
  for (const auto& [name, absent] : kRepeated) {
    const JsonField field = body[name];
    settings = WithRawMember(std::move(settings), name,
                             field.present() ? WriteJson(field.json()) : absent);
  }
  return settings;
}

}  // namespace

absl::StatusOr<ResponsesRequest> ReadResponsesRequest(const JsonField& body) {
  for (const Refusal& refusal : kStatefulFields) RETURN_IF_ERROR(Refuse(body, refusal));
  ChatForm form(body,
                {"input", "instructions", "messages", "metadata", "text", "tool_choice", "tools"});
  ResponsesRequest request;
  RETURN_IF_ERROR(AddResponsesTools(body["tools"], body["tool_choice"], form, request.tools));
  RETURN_IF_ERROR(AddInput(body, form, request.tools));
  RETURN_IF_ERROR(SetResponsesToolChoice(body["tool_choice"], form));
  RETURN_IF_ERROR(SetTextFormat(body["text"], form));
  ASSIGN_OR_RETURN(request.chat, std::move(form).Finish());
  request.settings_json = SettingsJson(body);
  return request;
}

}  // namespace plimsoll
