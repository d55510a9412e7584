#include "coordinator/api/openai_routes.h"

#include <algorithm>
#include <charconv>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "coordinator/api/json_input.h"
#include "coordinator/api/merged_generation.h"
#include "coordinator/api/openai_error.h"
#include "coordinator/api/openai_reply.h"
#include "coordinator/api/openai_request.h"
#include "coordinator/api/relay.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

Json ModelJson(const ModelInfo& info) {
  static const int64_t kFirstListed = absl::ToUnixSeconds(absl::Now());
  return {{"id", info.name},
          {"object", "model"},
          {"created", kFirstListed},
          {"owned_by", "plimsoll"},
          {"max_model_len", info.context}};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 1] + 2, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

Json UsageJson(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}}};
}

// The fields that a completion and each of its chunks start with.
Json Envelope(const ChoiceWriter& writer, const CompletionRequest& request, const Engine& engine) {
  return {{"id", request.options.id},
          {"object", writer.object(request.stream)},
          {"created", absl::ToUnixSeconds(absl::Now())},
          {"model", engine.model_info().name},
          {"choices", Json::array()}};
}

std::string ServerSentEvent(std::string_view data) { return fmt::format("data: {}\n\n", data); }

void Append(const Event& event, Event& whole) {
  const auto extend = [](auto& all, const auto& more) {
    all.insert(all.end(), more.begin(), more.end());
  };
  whole.choice = event.choice;
  extend(whole.prompt_tokens, event.prompt_tokens);
  extend(whole.tokens, event.tokens);
  extend(whole.text, event.text);
  extend(whole.reasoning, event.reasoning);
  extend(whole.tool_calls, event.tool_calls);
  whole.finish = event.finish;
}

absl::Status SendWhole(HttpExchange& exchange, const CompletionRequest& request,
                       Generation& generation, ChoiceWriter& writer, Json reply) {
  std::vector<Event> choices(request.num_choices());
  RETURN_IF_ERROR(Relay(
      generation, [&] { return exchange.CheckClient(); },
      [&](const Event& event) {
        Append(event, choices[event.choice]);
        return absl::OkStatus();
      }));
  reply["usage"] = UsageJson(generation.usage());
  for (const Event& choice : choices) reply["choices"].push_back(writer.Whole(choice));
  return exchange.Respond({.body = WriteJson(reply)});
}

absl::Status SendStream(HttpExchange& exchange, const CompletionRequest& request,
                        Generation& generation, ChoiceWriter& writer, Json chunk) {
  // Proxies and clients give up on a stream that is silent for long, as in a queue or a recovery.
  constexpr absl::Duration kLongestSilence = absl::Seconds(15);
  RETURN_IF_ERROR(exchange.BeginStream("text/event-stream; charset=utf-8"));
  if (request.include_usage) chunk["usage"] = nullptr;

  absl::Time last_sent = MonotonicNow();
  absl::Status sent;
  const auto send = [&](std::string_view data) {
    if (!data.empty()) last_sent = MonotonicNow();
    return sent = exchange.Stream(data);
  };
  const absl::Status outcome = Relay(
      generation,
      [&] {
        if (MonotonicNow() - last_sent > kLongestSilence) RETURN_IF_ERROR(send(": waiting\n\n"));
        return exchange.CheckClient();
      },
      [&](const Event& event) {
        std::string events;
        for (Json& choice : writer.Chunks(event)) {
          chunk["choices"] = Json::array({std::move(choice)});
          events += ServerSentEvent(WriteJson(chunk));
        }
        return send(events);
      });
  RETURN_IF_ERROR(sent);

  std::string ending;
  if (!outcome.ok()) {
    ending = ServerSentEvent(ErrorResponse(outcome).body);
  } else if (request.include_usage) {
    chunk["choices"] = Json::array();
    chunk["usage"] = UsageJson(generation.usage());
    ending = ServerSentEvent(WriteJson(chunk));
  }
  if (outcome.ok()) ending += ServerSentEvent("[DONE]");
  RETURN_IF_ERROR(exchange.Stream(ending));
  return exchange.EndStream();
}

absl::Status NameField(const absl::Status& status, const CompletionRequest& request,
                       size_t prompt_index) {
  const std::string field = FieldOf(status);
  if (field == "prompt" && request.prompts.size() > 1) {
    return RenameField(status, fmt::format("prompt[{}]", prompt_index));
  }
  if (field.ends_with("].arguments")) {
    return RenameField(status, field.substr(0, field.rfind('.')) + ".function.arguments");
  }
  const auto renamed = request.field_names.find(field);
  return renamed == request.field_names.end() ? status : RenameField(status, renamed->second);
}

// A reply that is not streamed is held whole, at some 600 bytes for each log-probability. The
// context is bound enough for a single choice.
absl::Status CheckHeldLogprobs(const CompletionRequest& request, int64_t prompt_tokens,
                               int context) {
  constexpr int64_t kMaxHeldLogprobs = 1 << 20;
  const int64_t choices = request.num_choices();
  if (request.stream || !request.logprobs || choices == 1) return absl::OkStatus();
  const Request& options = request.options;
  const int64_t in_prompts = prompt_tokens * options.n;
  const int64_t generated =
      std::min(choices * options.max_tokens.value_or(context), choices * context - in_prompts);
  const int64_t tokens = generated + (options.prompt_logprobs ? in_prompts : 0);
  const int64_t logprobs = tokens * (options.top_logprobs.value_or(0) + 1);
  if (logprobs <= kMaxHeldLogprobs) return absl::OkStatus();
  return FieldError(
      "logprobs",
      fmt::format("{} choices of up to {} tokens in all could have {} log-probabilities, and the "
                  "limit is {}; set stream, or ask for fewer choices, max_tokens or alternatives",
                  choices, tokens, logprobs, kMaxHeldLogprobs));
}

// All of the prompts are accepted, or none is.
absl::StatusOr<std::unique_ptr<Generation>> Begin(Engine& engine,
                                                  const CompletionRequest& request) {
  std::vector<std::unique_ptr<Generation>> parts;
  Request part = request.options;
  int64_t prompt_tokens = 0;
  for (const CompletionRequest::Prompt& prompt : request.prompts) {
    part.prompt = prompt;
    auto generation = engine.Generate(part);
    if (!generation.ok()) return NameField(generation.status(), request, parts.size());
    prompt_tokens += (*generation)->usage().prompt_tokens;
    parts.push_back(*std::move(generation));
  }
  RETURN_IF_ERROR(CheckHeldLogprobs(request, prompt_tokens, engine.model_info().context));
  return MergeGenerations(std::move(parts), part.n);
}

absl::Status Send(HttpExchange& exchange, const Engine& engine, const CompletionRequest& request,
                  Generation& generation, ChoiceWriter& writer) {
  const auto send = request.stream ? SendStream : SendWhole;
  return send(exchange, request, generation, writer, Envelope(writer, request, engine));
}

// The body is freed on return, and not held for as long as the answer takes.
absl::StatusOr<CompletionRequest> ReadRequest(
    HttpExchange& exchange, Engine& engine, std::string_view id_prefix,
    absl::StatusOr<CompletionRequest> (*parse)(std::string_view)) {
  const std::string id = NewRequestId(id_prefix);
  exchange.set_request_id(id);
  const absl::StatusOr<std::string> body = exchange.ReadBody();
  absl::StatusOr<CompletionRequest> request = body.ok() ? parse(*body) : body.status();
  if (request.ok()) {
    request->options.id = id;
  } else {
    engine.NoteUnreadable(id, request.status());
  }
  return request;
}

}  // namespace

absl::Status ServeModelList(HttpExchange& exchange, Engine& engine) {
  const Json list = {{"object", "list"}, {"data", Json::array({ModelJson(engine.model_info())})}};
  return exchange.Respond({.body = WriteJson(list)});
}

absl::Status ServeModel(HttpExchange& exchange, Engine& engine) {
  const std::string_view escaped = exchange.path().substr(std::string_view("/v1/models/").size());
  const ModelInfo info = engine.model_info();
  if (PercentDecode(escaped) != info.name) {
    return NotFound("there is no model '{}'; this server has '{}'", escaped, info.name);
  }
  return exchange.Respond({.body = WriteJson(ModelJson(info))});
}

absl::Status ServeChatCompletion(HttpExchange& exchange, Engine& engine) {
  ASSIGN_OR_RETURN(const CompletionRequest request,
                   ReadRequest(exchange, engine, "chatcmpl", ParseChatRequest));
  ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation, Begin(engine, request));
  return Send(exchange, engine, request, *generation, *NewChatWriter(request));
}

absl::Status ServeTextCompletion(HttpExchange& exchange, Engine& engine) {
  ASSIGN_OR_RETURN(const CompletionRequest request,
                   ReadRequest(exchange, engine, "cmpl", ParseTextRequest));
  ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation, Begin(engine, request));
  return Send(exchange, engine, request, *generation,
              *NewTextWriter(request, engine.text().tokenizer));
}

}  // namespace plimsoll
