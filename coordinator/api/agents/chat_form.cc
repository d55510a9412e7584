#include "coordinator/api/agents/chat_form.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "coordinator/api/openai_refusals.h"

namespace plimsoll {

ChatForm::ChatForm(const JsonField& body, std::initializer_list<std::string_view> own) {
  // An ordered object copies all that it holds when it grows, and searches it for each new key.
  constexpr size_t kRoomForSet = 16;
  auto& members = fields_.get_ref<Json::object_t&>();
  members.reserve(body.json().size() + kRoomForSet);
  for (const auto& member : body.json().items()) {
    if (std::ranges::count(own, member.key()) == 0)
      members.emplace_back(member.key(), member.value());
  }
}

void ChatForm::Set(const std::string& name, Json value, const JsonField& source) {
  fields_[name] = std::move(value);
  Rename(name, source.path());
}

void ChatForm::Copy(const std::string& name, const JsonField& source) {
  if (source.present()) Set(name, source.json(), source);
}

absl::Status ChatForm::AddTool(const std::string& name, const std::string& description,
                               const JsonField& parameters, const JsonField& source) {
  if (tools_.size() == kMaxTools)
    return source.Error(fmt::format("is past the limit of {} tools", kMaxTools));
  RETURN_IF_ERROR(parameters.CheckObject());
  const std::string place = fmt::format("tools[{}]", tools_.size());
  Rename(place, source.path());
  Rename(place + ".function", source.path());
  Rename(place + ".function.parameters", parameters.path());
  Json tool = {{"type", "function"},
               {"function",
                {{"name", name},
                 {"description", description},
                 {"parameters", {{"type", "object"}, {"properties", Json::object()}}}}}};
  bool is_strict = false;
  RETURN_IF_ERROR(source["strict"].Read(is_strict));
  if (is_strict) tool["function"]["strict"] = true;
  if (parameters.present()) tool["function"]["parameters"] = parameters.json();
  tools_.push_back(std::move(tool));
  return absl::OkStatus();
}

ChatMessage& ChatForm::Turn(std::string_view role) {
  if (messages_.empty() || messages_.back().role != role)
    messages_.push_back({.role = std::string(role)});
  return messages_.back();
}

void ChatForm::AddToolResult(std::string call_id, std::string content) {
  messages_.push_back(
      {.role = "tool", .content = std::move(content), .tool_call_id = std::move(call_id)});
}

absl::StatusOr<CompletionRequest> ChatForm::Finish() && {
  const JsonField body(fields_);
  constexpr std::string_view kUseChat = "use /v1/chat/completions";
  RETURN_IF_ERROR(Refuse(body, {"n", "1", kUseChat}));
  RETURN_IF_ERROR(Refuse(body, {"logprobs", "false", kUseChat}));
  RETURN_IF_ERROR(Refuse(body, {"top_logprobs", "0", kUseChat}));
  if (has_tools()) fields_["tools"] = std::move(tools_);
  for (ChatMessage& message : messages_) {
    message.content_is_null = message.content.empty() && !message.tool_calls.empty();
  }
  absl::StatusOr<CompletionRequest> request = ReadChatFields(body, std::move(messages_));
  if (!request.ok()) return RenameFields(request.status(), names_);
  // Those that the engine has a name of its own for are two steps from the client's.
  for (auto& [engines, chats] : request->field_names) chats = Renamed(chats, names_);
  request->field_names.merge(names_);
  return request;
}

void AddParagraph(std::string& text, std::string_view more) {
  if (!text.empty() && !more.empty()) text += "\n\n";
  text += more;
}

absl::Status OnlyText(const JsonField& part, std::string_view type) {
  return part["type"].Error(
      fmt::format("'{}' is not supported; the model reads only text", type.substr(0, 40)));
}

}  // namespace plimsoll
