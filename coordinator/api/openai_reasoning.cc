#include "coordinator/api/openai_reasoning.h"

#include <optional>
#include <string>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

class ReasoningReader {
 public:
  ReasoningReader(Conversation& conversation, CompletionRequest& request)
      : conversation_(conversation), request_(request) {}

  absl::Status ReadSwitch(const JsonField& field) {
    std::optional<bool> think;
    RETURN_IF_ERROR(field.Read(think));
    return think ? SetSwitch(field, *think) : absl::OkStatus();
  }

  absl::Status ReadEffort(const JsonField& field) {
    if (!field.present()) return absl::OkStatus();
    request_.field_names["reasoning_effort"] = field.path();
    return field.Read(conversation_.reasoning_effort);
  }

  absl::Status ReadBudget(const JsonField& field) {
    if (field.present()) request_.field_names["reasoning_budget"] = field.path();
    return field.Read(request_.options.reasoning_budget);
  }

  // Anthropic's object, which DeepSeek and others have taken over.
  absl::Status ReadThinking(const JsonField& field) {
    if (!field.json().is_object()) return ReadSwitch(field);
    const Json& type = field["type"].json();
    if (type == "adaptive") return absl::OkStatus();
    if (type != "enabled" && type != "disabled")
      return field["type"].Error("must be enabled, adaptive or disabled");
    RETURN_IF_ERROR(ReadBudget(field["budget_tokens"]));
    return SetSwitch(field, type == "enabled");
  }

  // OpenRouter's object, and that of the Responses API.
  absl::Status ReadReasoningObject(const JsonField& field) {
    RETURN_IF_ERROR(field.CheckObject());
    if (field["exclude"].json() == true) {
      return field["exclude"].Error(
          "is not supported other than as false; the reasoning has a field of its own");
    }
    RETURN_IF_ERROR(ReadSwitch(field["enabled"]));
    RETURN_IF_ERROR(ReadBudget(field["max_tokens"]));
    return ReadEffort(field["effort"]);
  }

 private:
  absl::Status SetSwitch(const JsonField& field, bool think) {
    std::string& name = request_.field_names["think"];
    if (conversation_.think == !think) return field.Error(fmt::format("contradicts {}", name));
    conversation_.think = think;
    name = field.path();
    return absl::OkStatus();
  }

  Conversation& conversation_;
  CompletionRequest& request_;
};

}  // namespace

absl::Status ReadReasoning(const JsonField& body, Conversation& conversation,
                           CompletionRequest& request) {
  ReasoningReader reader(conversation, request);
  const JsonField think = body["think"];  // Ollama's, which may be an effort too.
  RETURN_IF_ERROR(think.json().is_string() ? reader.ReadEffort(think) : reader.ReadSwitch(think));
  RETURN_IF_ERROR(reader.ReadSwitch(body["enable_thinking"]));
  RETURN_IF_ERROR(reader.ReadThinking(body["thinking"]));
  RETURN_IF_ERROR(reader.ReadReasoningObject(body["reasoning"]));
  return reader.ReadEffort(body["reasoning_effort"]);
}

}  // namespace plimsoll
