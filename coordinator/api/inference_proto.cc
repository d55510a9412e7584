#include "coordinator/api/inference_proto.h"

#include "base/status.h"
#include "coordinator/api/field_checks.h"
#include "coordinator/api/json_input.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

using google::protobuf::RepeatedPtrField;

Constraint ConstraintOf(const v1::GenerationOptions& options) {
  if (options.has_json_schema()) return {Constraint::kJsonSchema, options.json_schema()};
  if (options.has_regex()) return {Constraint::kRegex, options.regex()};
  if (options.has_grammar()) return {Constraint::kGrammar, options.grammar()};
  if (!options.has_choices()) return {};
  const auto& texts = options.choices().texts();
  return {.kind = Constraint::kChoices, .choices = {texts.begin(), texts.end()}};
}

Request RequestWith(const v1::GenerationOptions& options) {
  Request request;
  SamplingChoices& sampling = request.sampling;
  if (options.has_temperature()) sampling.temperature = options.temperature();
  if (options.has_top_k()) sampling.top_k = options.top_k();
  if (options.has_top_p()) sampling.top_p = options.top_p();
  if (options.has_min_p()) sampling.min_p = options.min_p();
  if (options.has_repetition_penalty()) sampling.repetition_penalty = options.repetition_penalty();
  if (options.has_seed()) sampling.seed = options.seed();
  if (options.has_presence_penalty()) sampling.presence_penalty = options.presence_penalty();
  if (options.has_frequency_penalty()) sampling.frequency_penalty = options.frequency_penalty();
  if (options.has_repeat_last_n()) sampling.penalty_window = options.repeat_last_n();
  for (const auto& [token, bias] : options.logit_bias()) request.logit_bias[token] = bias;
  if (options.has_max_tokens()) request.max_tokens = options.max_tokens();
  if (options.has_n()) request.n = options.n();
  if (options.has_top_logprobs()) request.top_logprobs = options.top_logprobs();
  request.stop.assign(options.stop().begin(), options.stop().end());
  request.ignore_eos = options.ignore_eos();
  request.cache_salt = options.cache_salt();
  request.constraint = ConstraintOf(options);
  request.min_tokens = options.min_tokens();
  request.stop_token_ids.assign(options.stop_token_ids().begin(), options.stop_token_ids().end());
  if (options.has_reasoning_budget()) request.reasoning_budget = options.reasoning_budget();
  request.prediction = options.predicted_text();
  if (options.has_predicted_token_ids()) {
    const auto& ids = options.predicted_token_ids().ids();
    request.prediction = std::vector<int32_t>(ids.begin(), ids.end());
  }
  return request;
}

absl::StatusOr<Conversation> ConversationOf(const RepeatedPtrField<v1::Message>& messages) {
  if (messages.size() > kMaxMessages) {
    return FieldError(
        "messages", fmt::format("has {} entries; the limit is {}", messages.size(), kMaxMessages));
  }
  Conversation conversation;
  for (const v1::Message& proto : messages) {
    ChatMessage message{.role = proto.role(),
                        .content = proto.content(),
                        .reasoning_content = proto.reasoning(),
                        .name = proto.name(),
                        .tool_call_id = proto.tool_call_id()};
    for (const v1::ToolCall& call : proto.tool_calls()) {
      message.tool_calls.push_back({call.id(), call.name(), call.arguments_json()});
    }
    conversation.messages.push_back(std::move(message));
  }
  RETURN_IF_ERROR(CheckRoles(conversation));
  return conversation;
}

// In OpenAI's form, which is what chat templates expect.
absl::StatusOr<std::string> ToolJson(const v1::Tool& tool, int index) {
  if (tool.name().empty()) return FieldError(fmt::format("tools[{}].name", index), "is required");
  Json parameters = {{"type", "object"}, {"properties", Json::object()}};
  if (!tool.parameters_json().empty()) {
    ASSIGN_OR_RETURN(parameters, ParseJsonObject(tool.parameters_json(),
                                                 fmt::format("tools[{}].parameters_json", index)));
  }
  Json function = {
      {"name", tool.name()}, {"description", tool.description()}, {"parameters", parameters}};
  if (tool.strict()) function["strict"] = true;
  return WriteJson({{"type", "function"}, {"function", function}});
}

absl::Status NameOptionField(const v1::GenerationOptions& options, const absl::Status& status) {
  std::string field = FieldOf(status);
  if (const size_t inner = field.find("].function"); inner != std::string::npos) {
    field.erase(inner + 1, std::string_view(".function").size());
    return RenameField(status, field.ends_with(".parameters") ? field + "_json" : field);
  }
  if (field == "constraint") {
    field =
        v1::GenerationOptions::descriptor()->FindFieldByNumber(options.constraint_case())->name();
  }
  if (field == "template_arguments") return RenameField(status, field + "_json");
  if (v1::GenerationOptions::descriptor()->FindFieldByName(field) == nullptr) return status;
  return RenameField(status, "options." + field);
}

void AddTokens(const std::vector<Token>& tokens, RepeatedPtrField<v1::Token>& protos) {
  for (const Token& token : tokens) {
    v1::Token& proto = *protos.Add();
    proto.set_id(token.id);
    proto.set_piece(token.piece);
    if (token.logprob) proto.set_logprob(*token.logprob);
    for (const Candidate& candidate : token.top) {
      v1::Candidate& alternative = *proto.add_top_logprobs();
      alternative.set_id(candidate.id);
      alternative.set_piece(candidate.piece);
      alternative.set_logprob(candidate.logprob);
    }
  }
}

v1::FinishReason ToProto(FinishReason reason) {
  switch (reason) {
    case FinishReason::kEndToken:
      return v1::FINISH_REASON_END_TOKEN;
    case FinishReason::kStopString:
      return v1::FINISH_REASON_STOP_STRING;
    case FinishReason::kLength:
      return v1::FINISH_REASON_LENGTH;
    case FinishReason::kToolCalls:
      return v1::FINISH_REASON_TOOL_CALLS;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

template <typename Response>
void SetCommonFields(const Event& event, Response& proto) {
  proto.set_choice(event.choice);
  proto.set_text(event.text);
  AddTokens(event.tokens, *proto.mutable_tokens());
  if (event.finish) proto.set_finish_reason(ToProto(*event.finish));
}

}  // namespace

absl::StatusOr<Request> FromProto(const v1::GenerateRequest& proto) {
  Request request = RequestWith(proto.options());
  request.prompt_logprobs = proto.prompt_logprobs();
  if (proto.has_text()) {
    request.prompt = proto.text();
  } else if (proto.has_token_ids()) {
    const auto& ids = proto.token_ids().ids();
    request.prompt = std::vector<int32_t>(ids.begin(), ids.end());
  } else if (proto.has_messages()) {
    ASSIGN_OR_RETURN(request.prompt, ConversationOf(proto.messages().messages()));
  } else {
    return FieldError("prompt", "is required; set text, token_ids or messages");
  }
  return request;
}

absl::StatusOr<Request> FromProto(const v1::ChatRequest& proto) {
  ASSIGN_OR_RETURN(Conversation conversation, ConversationOf(proto.messages()));
  for (int i = 0; i < proto.tools_size(); ++i) {
    ASSIGN_OR_RETURN(conversation.tools_json.emplace_back(), ToolJson(proto.tools(i), i));
  }
  if (proto.has_think()) conversation.think = proto.think();
  conversation.reasoning_effort = proto.reasoning_effort();
  conversation.continue_final_message = proto.continue_final_message();
  if (!proto.template_arguments_json().empty()) {
    ASSIGN_OR_RETURN(const Json arguments,
                     ParseJsonObject(proto.template_arguments_json(), "template_arguments_json"));
    conversation.template_arguments_json = WriteJson(arguments);
  }
  Request request = RequestWith(proto.options());
  request.prompt = std::move(conversation);
  request.parse_reply = true;
  const v1::ToolChoice& choice = proto.tool_choice();
  request.tool_choice = {.is_required = choice.required(),
                         .names = {choice.names().begin(), choice.names().end()},
                         .allows_several = !choice.single_call()};
  return request;
}

absl::StatusOr<EmbedRequest> FromProto(const v1::EmbedRequest& proto) {
  EmbedRequest request{.cache_salt = proto.cache_salt()};
  if (proto.has_dimensions()) request.dimensions = proto.dimensions();
  for (const v1::EmbedInput& input : proto.inputs()) {
    const auto& ids = input.token_ids().ids();
    if (input.has_text()) {
      request.inputs.emplace_back(input.text());
    } else {
      request.inputs.emplace_back(std::vector<int32_t>(ids.begin(), ids.end()));
    }
  }
  return request;
}

absl::StatusOr<EmbedRequest> FromProto(const v1::RerankRequest& proto) {
  return EmbedRequest{.inputs = {proto.documents().begin(), proto.documents().end()},
                      .query = proto.query(),
                      .instruction = proto.instruction(),
                      .cache_salt = proto.cache_salt()};
}

absl::Status NameFieldAsIn(const v1::GenerateRequest& proto, const absl::Status& status) {
  if (FieldOf(status) != "prompt") return NameOptionField(proto.options(), status);
  return RenameField(status, proto.GetDescriptor()->FindFieldByNumber(proto.prompt_case())->name());
}

absl::Status NameFieldAsIn(const v1::ChatRequest& proto, const absl::Status& status) {
  return NameOptionField(proto.options(), status);
}

void ToProto(const Event& event, v1::GenerateResponse& proto) {
  SetCommonFields(event, proto);
  AddTokens(event.prompt_tokens, *proto.mutable_prompt_tokens());
}

void ToProto(const Event& event, v1::ChatResponse& proto) {
  SetCommonFields(event, proto);
  proto.set_reasoning(event.reasoning);
  for (const ToolCall& call : event.tool_calls) {
    v1::ToolCall& added = *proto.add_tool_calls();
    added.set_id(call.id);
    added.set_name(call.name);
    added.set_arguments_json(call.arguments_json);
  }
}

void ToProto(const Usage& usage, v1::Usage& proto) {
  proto.set_prompt_tokens(usage.prompt_tokens);
  proto.set_cached_tokens(usage.cached_tokens);
  proto.set_completion_tokens(usage.completion_tokens);
  proto.set_drafted_tokens(usage.accepted_drafts + usage.rejected_drafts);
  proto.set_accepted_tokens(usage.accepted_drafts);
}

}  // namespace plimsoll
