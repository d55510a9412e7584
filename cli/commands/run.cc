#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "absl/strings/match.h"
#include "base/clock.h"
#include "base/log.h"
#include "cli/commands/chat_session.h"
#include "cli/flags/answer_flags.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/host/local_cluster.h"
#include "cli/terminal/files.h"
#include "cli/terminal/signals.h"
#include "model/formats/ollama_store.h"

namespace plimsoll {
namespace {

Request RequestFor(const std::string& prompt, bool raw, const RequestDefaults& answer) {
  Request request{.prompt = prompt, .sampling = answer.sampling, .max_tokens = answer.max_tokens};
  if (raw) return request;
  Conversation conversation{.template_arguments_json = answer.template_arguments_json};
  if (answer.system) conversation.messages.push_back({.role = "system", .content = *answer.system});
  conversation.messages.push_back({.role = "user", .content = prompt});
  request.prompt = std::move(conversation);
  return request;
}

absl::Status StreamAnswer(Engine& engine, const Request& request) {
  const absl::Time start = MonotonicNow();
  std::optional<absl::Time> first_token;
  FinishReason finish = FinishReason::kEndToken;
  const bool is_terminal = isatty(STDOUT_FILENO);
  ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation, engine.Generate(request));
  while (!generation->done() && CaughtSignal() == 0) {
    ASSIGN_OR_RETURN(const std::optional<Event> event, generation->Next(kSignalPollPeriod));
    if (!event) continue;
    if (!first_token) first_token = MonotonicNow();
    RETURN_IF_ERROR(Print(is_terminal ? Printable(event->text, "\n\t") : event->text));
    finish = event->finish.value_or(finish);
  }
  RETURN_IF_ERROR(Print("\n"));
  if (!generation->done()) return Cancelled("stopped by a signal");

  const Usage usage = generation->usage();
  fmt::print(stderr, "[{} prompt tokens in {:.2f} s; {} generated", usage.prompt_tokens,
             absl::ToDoubleSeconds(*first_token - start), usage.completion_tokens);
  if (usage.completion_tokens > 1) {
    fmt::print(
        stderr, " at {:.1f} tokens/s",
        (usage.completion_tokens - 1) / absl::ToDoubleSeconds(MonotonicNow() - *first_token));
  }
  if (finish == FinishReason::kLength) {
    const bool hit_limit = usage.completion_tokens == MaxTokensOf(request, engine.text().defaults);
    fmt::print(stderr, "; {}", hit_limit ? "stopped at --max-tokens" : "the context is full");
  }
  fmt::print(stderr, "]\n");
  return absl::OkStatus();
}

bool IsOllamaModel(const std::string& text) {
  const absl::StatusOr<std::optional<Source>> found = FindOllamaModel(text);
  return !found.ok() || found->has_value();
}

bool LooksLikeModel(const std::string& text) {
  std::error_code error;
  const bool is_one_word = text.find_first_of(" \n") == std::string::npos;
  return text.starts_with("hf:") || absl::EndsWithIgnoreCase(text, ".gguf") ||
         (is_one_word && text.find('/') != std::string::npos) ||
         std::filesystem::exists(text, error) || IsOllamaModel(text);
}

// When the environment or a config file names the model, a lone argument can be the prompt.
Flags WithLoneArgumentPlaced(Flags flags) {
  const std::vector<std::string> models = flags.List("model");
  if (models.size() > 1 && !flags.Has("prompt") && !LooksLikeModel(models.back())) {
    flags.Add("prompt", models.back(), "PROMPT");
    flags.Add("model", models[models.size() - 2], "MODEL");
  }
  return flags;
}

absl::Status Answer(const Flags& given) {
  const Flags flags = WithLoneArgumentPlaced(given);
  ASSIGN_OR_RETURN(const RequestDefaults answer, ReadAnswerFlags(flags));
  ASSIGN_OR_RETURN(bool raw, flags.Switch("raw"));
  const std::optional<std::string> prompt = flags.Text("prompt");
  if (raw && !prompt) return InvalidArgument("--raw needs a PROMPT to continue");
  if (raw && answer.system) return InvalidArgument("--system needs the chat template; drop --raw");

  const Access access = LocalCluster::PrivateAccess();
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster, LocalCluster::Start(flags, access));
  Engine& engine = cluster->server().engine();
  if (!raw && !engine.text().chat_template) {
    if (!prompt || answer.system) {
      return InvalidArgument(
          "this model has no chat template; give it a PROMPT to continue, with "
          "no --system, or a template with --chat-template");
    }
    LogWarning("this model has no chat template, so it continues the prompt, as with --raw");
    raw = true;
  }
  RETURN_IF_ERROR(cluster->AwaitServing());
  if (prompt) return StreamAnswer(engine, RequestFor(*prompt, raw, answer));
  const ChatOptions options{{cluster->server().grpc_address().ToString(), access.api_key}, answer};
  std::signal(SIGTERM, SIG_DFL);  // The chat waits for input, not for that. Workers die with us.
  return RunChatSession(options);
}

}  // namespace

Command RunCommand() {
  return Command{
      .name = "run",
      .summary = "Answer a prompt, or chat, on this host's devices",
      .flags = {ModelArgument(),
                {"prompt", "PROMPT", "Without one, a chat", FlagSpec::kPositional},
                {"raw", "", "Continue PROMPT without the chat template", FlagSpec::kSwitch},
                ChatTemplateFlag()},
      .run = Answer}
      .Add(AnswerFlags())
      .Add(PlanFlags())
      .Add(DeviceFlags());
}

}  // namespace plimsoll
