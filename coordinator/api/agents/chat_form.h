#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_CHAT_FORM_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_CHAT_FORM_H_

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_request.h"
#include "nlohmann/json.hpp"

namespace plimsoll {

// Another API's request on its way to becoming one for /v1/chat/completions, which then decides
// what every field means.
class ChatForm {
 public:
  // Starts with the fields of `body` that are not among `own`, such as temperature and stream.
  ChatForm(const JsonField& body, std::initializer_list<std::string_view> own);

  // Sets a field of chat completions. An error about it will name `source`.
  void Set(const std::string& name, Json value, const JsonField& source);
  // The same for a field that differs only in its name. Does nothing if `source` is absent.
  void Copy(const std::string& name, const JsonField& source);
  // An error about `name`, or about something within it, will name `path`.
  void Rename(const std::string& name, const std::string& path) { names_[name] = path; }

  // `parameters` is a JSON Schema, and `source` the tool as the client gave it.
  absl::Status AddTool(const std::string& name, const std::string& description,
                       const JsonField& parameters, const JsonField& source);
  bool has_tools() const { return !tools_.empty(); }

  // The last message if it has this role, or else a new one. Many templates want roles to
  // alternate.
  ChatMessage& Turn(std::string_view role);
  void AddToolResult(std::string call_id, std::string content);
  const std::vector<ChatMessage>& messages() const { return messages_; }

  absl::StatusOr<CompletionRequest> Finish() &&;

 private:
  Json fields_ = Json::object();
  Json tools_ = Json::array();
  std::vector<ChatMessage> messages_;
  FieldNames names_;
};

// Adds `more` to `text`, with a blank line between them.
void AddParagraph(std::string& text, std::string_view more);

// What stands for an image or a file in a tool's result. An agent sends its history again with each
// turn, so to refuse one would end the session.
inline constexpr std::string_view kUnreadablePart = "[Not shown: the model reads only text.]";

// The refusal of any other part that is not text.
absl::Status OnlyText(const JsonField& part, std::string_view type);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_CHAT_FORM_H_
