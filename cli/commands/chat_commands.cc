#include "cli/commands/chat_commands.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/folded.h"
#include "base/status.h"
#include "nlohmann/json.hpp"
#include "text/chat/reasoning_effort.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr char kChatHelp[] =
    "  /system TEXT    set the system message; none removes it\n"
    "  /temperature T  0 always takes the likeliest token\n"
    "  /think on|off   reason first, or do not; or low, medium or high\n"
    "                  alone, these three show the setting; default resets it\n"
    "  /clear          forget the conversation\n"
    "  /help           show this\n"
    "  /exit           leave; so does Ctrl-D, or Ctrl-C at an empty prompt\n"
    "  //word          send /word to the model\n"
    "  Ctrl-C          stop the answer\n"
    "  Up, Down        recall what you typed; Ctrl-R searches it\n"
    "  \\               at the end of a line, carry on to the next";

bool HasSystemMessage(const v1::ChatRequest& request) {
  return request.messages_size() > 0 && request.messages(0).role() == "system";
}

std::string ChangeSystemMessage(const std::string& text, v1::ChatRequest& request) {
  auto& messages = *request.mutable_messages();
  if (!text.empty() && HasSystemMessage(request)) messages.erase(messages.begin());
  if (!text.empty() && Folded(text) != "default") {
    v1::Message& message = *messages.Add();
    message.set_role("system");
    // Without a message, the server's own would take its place.
    message.set_content(Folded(text) == "none" ? "" : text);
    std::rotate(messages.pointer_begin(), messages.pointer_end() - 1, messages.pointer_end());
  }
  if (!HasSystemMessage(request)) return "The system message is the server's default.";
  const std::string& content = messages[0].content();
  return content.empty() ? "The system message is empty." : "The system message is: " + content;
}

absl::StatusOr<std::string> ChangeTemperature(const std::string& word,
                                              v1::GenerationOptions& options) {
  if (word == "default") {
    options.clear_temperature();
  } else if (!word.empty()) {
    float temperature = 0;
    if (!absl::SimpleAtof(word, &temperature) || !(temperature >= 0 && temperature <= 100)) {
      return InvalidArgument("/temperature takes a number from 0 to 100, such as 0.7, or default");
    }
    options.set_temperature(temperature);
  }
  if (!options.has_temperature()) return "The temperature is the server's default.";
  return fmt::format("The temperature is {}.", options.temperature());
}

// Those of --chat-template-kwargs would win over the request's own fields.
void DropThinkingArguments(v1::ChatRequest& request) {
  auto arguments = nlohmann::ordered_json::parse(request.template_arguments_json(), nullptr,
                                                 /*allow_exceptions=*/false);
  if (!arguments.is_object()) return;
  for (const char* name : {"enable_thinking", "thinking", "reasoning_effort"})
    arguments.erase(name);
  request.set_template_arguments_json(arguments.dump());
}

absl::StatusOr<std::string> ChangeThinking(const std::string& word, v1::ChatRequest& request) {
  const bool is_switch = word == "on" || word == "off";
  const bool is_effort = std::ranges::count(kReasoningEfforts, word) > 0;
  if (is_switch || is_effort || word == "default") {
    DropThinkingArguments(request);
    request.clear_think();
    if (is_switch) request.set_think(word == "on");
    request.set_reasoning_effort(is_effort ? word : "");
  } else if (!word.empty()) {
    return InvalidArgument("/think takes on, off, low, medium, high or default");
  }
  if (request.has_think()) return request.think() ? "Thinking is on." : "Thinking is off.";
  if (request.reasoning_effort().empty()) return "Thinking is left to the chat template.";
  return fmt::format("The effort of thinking is {}.", request.reasoning_effort());
}

}  // namespace

std::optional<ChatInstruction> ParseChatInstruction(std::string_view line) {
  line = TrimBlanksRight(TrimBlanksLeft(line));
  const std::string_view name = line.substr(0, line.find_first_of(" \t\r\n"));
  const auto is_in_name = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '?';
  };
  if (!name.starts_with('/') || !std::ranges::all_of(name.substr(1), is_in_name))
    return std::nullopt;
  return ChatInstruction{Folded(name), std::string(TrimBlanksLeft(line.substr(name.size())))};
}

absl::StatusOr<std::string> ObeyChatInstruction(const ChatInstruction& instruction,
                                                v1::ChatRequest& request) {
  const auto& [name, argument] = instruction;
  RETURN_IF_ERROR(WithContext(CheckUtf8(argument), "stdin"));
  if (name == "/system") return ChangeSystemMessage(argument, request);
  if (name == "/temperature")
    return ChangeTemperature(Folded(argument), *request.mutable_options());
  if (name == "/think") return ChangeThinking(Folded(argument), request);
  if (name == "/help" || name == "/?") return kChatHelp;
  if (name != "/clear") {
    return NotFound("there is no command {0}; /help lists them, and /{0} sends it to the model",
                    name);
  }
  auto& messages = *request.mutable_messages();
  messages.erase(messages.begin() + (HasSystemMessage(request) ? 1 : 0), messages.end());
  return "The conversation is forgotten.";
}

}  // namespace plimsoll
