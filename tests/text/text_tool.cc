// Lets the Python tests call the text library: `text_tool [MODEL]` answers each line of JSON on
// stdin with one on stdout, which is {"error": ...} on failure.
//   {"text", "add_special", "parse_special"} -> {"ids", "pieces_hex", "cpu_seconds"}
//   {"conversation"}                         -> {"ids", "end_tokens"}
//   {"conversation", "reply"}                -> those, and {"message", "cpu_seconds"}
//   {"conversation", "template", "tokens", "now"} -> {"text", "model_text", "tool_style"}
#include <algorithm>
#include <ctime>
#include <iostream>
#include <optional>
#include <string>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "nlohmann/json.hpp"
#include "text/chat/chat.h"
#include "text/reply/reply_parser.h"

namespace plimsoll {
namespace {

using Json = nlohmann::ordered_json;

// `conversation` has the arguments of `transformers`' apply_chat_template.
Conversation ReadConversation(Json conversation) {
  Conversation result = {.add_generation_prompt =
                             conversation.value("add_generation_prompt", true)};
  for (const Json& json : conversation["messages"]) {
    ChatMessage& message = result.messages.emplace_back(
        ChatMessage{.role = json["role"],
                    .content = json["content"].is_null() ? "" : json["content"].get<std::string>(),
                    .reasoning_content = json.value("reasoning_content", ""),
                    .name = json.value("name", ""),
                    .tool_call_id = json.value("tool_call_id", ""),
                    .content_is_null = json["content"].is_null()});
    for (const Json& call : json.value("tool_calls", Json())) {
      message.tool_calls.push_back(
          {call["id"], call["function"]["name"], call["function"]["arguments"].dump()});
    }
  }
  for (const Json& tool : conversation["tools"]) result.tools_json.push_back(tool.dump());
  result.continue_final_message = conversation.value("continue_final_message", false);
  for (const char* key : {"messages", "tools", "add_generation_prompt", "continue_final_message"}) {
    conversation.erase(key);
  }
  result.template_arguments_json = conversation.dump();
  return result;
}

absl::StatusOr<Json> Render(const Json& request) {
  const ChatTemplate chat({.text = request["template"], .special_tokens = request["tokens"]});
  ASSIGN_OR_RETURN(const MarkedText text, chat.Render(ReadConversation(request["conversation"]),
                                                      absl::FromUnixSeconds(request["now"])));
  std::string model_text;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.AuthorOf(i, 1) == Author::kModel) model_text += text.str()[i];
  }
  return Json{{"text", text.str()}, {"model_text", model_text}, {"tool_style", chat.tool_style()}};
}

absl::StatusOr<Json> Encode(const Tokenizer& tokenizer, const Json& request) {
  const std::string text = request["text"];
  const std::clock_t start = std::clock();
  ASSIGN_OR_RETURN(const auto ids,
                   tokenizer.Encode(text, {request["add_special"], request["parse_special"]}));
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  std::string pieces;
  for (const int32_t id : ids) pieces += tokenizer.Piece(id);
  return Json{
      {"ids", ids}, {"pieces_hex", absl::BytesToHexString(pieces)}, {"cpu_seconds", cpu_seconds}};
}

// The assistant's message, from a model that generates `reply`.
absl::StatusOr<Json> ParseReply(const TextModel& model, const ReplyFormat& format,
                                const std::string& reply) {
  const Tokenizer& tokenizer = model.tokenizer;
  ASSIGN_OR_RETURN(const auto ids, tokenizer.Encode(reply, {.add_special = false}));
  const auto end = std::ranges::find_first_of(ids, model.end_tokens);
  ReplyParser parser(format);
  ReplyDelta sum;
  const auto add = [&](const ReplyDelta& delta) {
    sum.content += delta.content;
    sum.reasoning_content += delta.reasoning_content;
    sum.tool_calls.insert(sum.tool_calls.end(), delta.tool_calls.begin(), delta.tool_calls.end());
  };
  const std::clock_t start = std::clock();
  for (auto id = ids.begin(); id != end; ++id) {
    add(tokenizer.IsAdded(*id) ? parser.PushToken(tokenizer.Piece(*id), tokenizer.IsControl(*id))
                               : parser.PushText(tokenizer.Piece(*id)));
  }
  add(parser.Finish(end == ids.end() ? ReplyEnd::kCutOff : ReplyEnd::kEndToken));
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  Json message = {{"role", "assistant"}, {"content", sum.content}};
  if (!sum.reasoning_content.empty()) message["reasoning_content"] = sum.reasoning_content;
  for (const ToolCall& call : sum.tool_calls) {
    const Json function = {{"name", call.name}, {"arguments", Json::parse(call.arguments_json)}};
    message["tool_calls"].push_back(
        {{"id", call.name}, {"type", "function"}, {"function", function}});
  }
  return Json{{"message", message}, {"cpu_seconds", cpu_seconds}};
}

absl::StatusOr<Json> Answer(const absl::StatusOr<TextModel>& model, const Json& request) {
  if (request.contains("template")) return Render(request);
  RETURN_IF_ERROR(model.status());
  if (request.contains("text")) return Encode(model->tokenizer, request);
  ASSIGN_OR_RETURN(
      const ChatPrompt prompt,
      EncodeChat(*model, ReadConversation(request["conversation"]), absl::UnixEpoch()));
  Json answer;
  if (request.contains("reply")) {
    ASSIGN_OR_RETURN(answer, ParseReply(*model, prompt.reply_format, request["reply"]));
  }
  answer["ids"] = prompt.tokens;
  answer["end_tokens"] = model->end_tokens;
  return answer;
}

absl::StatusOr<TextModel> Load(const char* source) {
  if (source == nullptr) return InvalidArgument("this request needs a MODEL");
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(source));
  return LoadTextModel(assets, std::nullopt);
}

}  // namespace
}  // namespace plimsoll

int main(int, char** argv) {
  using plimsoll::Json;
  const auto model = plimsoll::Load(argv[1]);
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<Json> answer = plimsoll::Answer(model, Json::parse(line));
    std::cout << (answer.ok() ? *answer : Json{{"error", plimsoll::Message(answer.status())}})
              << '\n';
  }
}
