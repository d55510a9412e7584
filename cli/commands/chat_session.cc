#include "cli/commands/chat_session.h"

#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/commands/chat_commands.h"
#include "cli/terminal/chat_screen.h"
#include "cli/terminal/line_reader.h"
#include "client/client.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

class SpeedMeter {
 public:
  void Count(int tokens) {
    last_ = MonotonicNow();
    if (tokens_ == 0) first_ = last_;
    tokens_ += tokens;
  }

  int tokens() const { return tokens_; }

  // The rate leaves out the wait for the first token, which is mostly the prompt's time.
  std::string Summary() const {
    const double wait_s = absl::ToDoubleSeconds(first_ - start_);
    const double rate =
        tokens_ > 1 ? (tokens_ - 1) / absl::ToDoubleSeconds(last_ - first_) : tokens_ / wait_s;
    return fmt::format("{} token{}, {:.1f} tokens/s, first after {:.2f} s", tokens_,
                       tokens_ == 1 ? "" : "s", rate, wait_s);
  }

 private:
  const absl::Time start_ = MonotonicNow();
  absl::Time first_, last_;
  int tokens_ = 0;
};

v1::GenerationOptions OptionsOf(const RequestDefaults& answer) {
  const SamplingChoices& sampling = answer.sampling;
  v1::GenerationOptions options;
  if (answer.max_tokens) options.set_max_tokens(*answer.max_tokens);
  if (sampling.temperature) options.set_temperature(*sampling.temperature);
  if (sampling.top_k) options.set_top_k(*sampling.top_k);
  if (sampling.top_p) options.set_top_p(*sampling.top_p);
  if (sampling.min_p) options.set_min_p(*sampling.min_p);
  if (sampling.repetition_penalty) options.set_repetition_penalty(*sampling.repetition_penalty);
  if (sampling.presence_penalty) options.set_presence_penalty(*sampling.presence_penalty);
  if (sampling.frequency_penalty) options.set_frequency_penalty(*sampling.frequency_penalty);
  if (sampling.seed) options.set_seed(*sampling.seed);
  return options;
}

// Only a slash before what would be a command is an escape, so a // comment stays as it is.
std::string Unescaped(const std::string& line) {
  const bool is_escaped =
      line.starts_with("//") &&
      ParseChatInstruction(line.substr(1)).value_or(ChatInstruction()).name.size() > 1;
  return line.substr(is_escaped ? 1 : 0);
}

class ChatSession {
 public:
  explicit ChatSession(const ChatOptions& options) : client_(options.coordinator) {
    request_.set_model(options.model);
    *request_.mutable_options() = OptionsOf(options.answer);
    request_.set_template_arguments_json(options.answer.template_arguments_json);
    if (options.answer.system) Say("system", *options.answer.system);
  }

  absl::Status Run() {
    ASSIGN_OR_RETURN(const v1::GetModelResponse model, client_.GetModel(request_.model()));
    if (!model.has_chat_template()) {
      return InvalidArgument("{} has no chat template; serve it with --chat-template FILE",
                             model.name());
    }
    const Interrupts interrupts;
    LineReader reader(interrupts);
    if (reader.interactive()) {
      screen_.Note(fmt::format("Chatting with {}. /help lists the commands; Ctrl-D leaves.",
                               Printable(model.name())));
    }
    while (const std::optional<std::string> line = reader.Read()) {
      if (TrimBlanksLeft(*line).empty()) continue;
      const std::optional<ChatInstruction> instruction = ParseChatInstruction(*line);
      const std::string name = instruction ? instruction->name : "";
      if (name == "/exit" || name == "/quit" || name == "/bye") break;
      const absl::Status answered =
          instruction ? Obey(*instruction) : Ask(Unescaped(*line), interrupts);
      if (!reader.interactive()) RETURN_IF_ERROR(answered);
      if (!answered.ok()) Apologise(answered);
    }
    return absl::OkStatus();
  }

 private:
  void Say(const std::string& role, const std::string& content) {
    v1::Message& message = *request_.add_messages();
    message.set_role(role);
    message.set_content(content);
  }

  // An unknown command is only pointed out, even in piped input, since nothing was meant to change.
  absl::Status Obey(const ChatInstruction& instruction) {
    const absl::StatusOr<std::string> note = ObeyChatInstruction(instruction, request_);
    if (!note.ok() && !absl::IsNotFound(note.status())) return note.status();
    screen_.Note(note.value_or(Message(note.status())));
    return absl::OkStatus();
  }

  // Whatever was answered stays in the conversation, even if it was stopped or failed.
  absl::Status Ask(const std::string& question, const Interrupts& interrupts) {
    RETURN_IF_ERROR(WithContext(CheckUtf8(question), "stdin"));
    Say("user", question);
    std::stop_source stop;
    std::string answer;
    v1::FinishReason finish = v1::FINISH_REASON_UNSPECIFIED;
    SpeedMeter meter;
    std::jthread watcher([&](const std::stop_token& answered) {
      while (!answered.stop_requested()) {
        if (interrupts.Take(/*wait_ms=*/20)) stop.request_stop();
      }
    });
    const absl::Status status = client_.Chat(request_,
                                             [&](const v1::ChatResponse& response) {
                                               meter.Count(response.tokens_size());
                                               screen_.Aside(response.reasoning());
                                               screen_.Answer(response.text());
                                               answer += response.text();
                                               finish = response.finish_reason();
                                             },
                                             {.stop = stop.get_token()});
    watcher = {};
    screen_.EndLine();

    if (answer.empty() && !status.ok()) {
      request_.mutable_messages()->RemoveLast();
    } else {
      Say("assistant", answer);
    }
    if (!status.ok() && !stop.stop_requested()) return status;
    const char* cause = !status.ok() ? "; stopped"
                        : finish == v1::FINISH_REASON_LENGTH
                            ? "; cut off by --max-tokens or the context"
                            : "";
    screen_.Note(meter.tokens() == 0 ? "[stopped]" : fmt::format("[{}{}]", meter.Summary(), cause));
    return absl::OkStatus();
  }

  void Apologise(const absl::Status& status) {
    screen_.Note("error: " + Message(status));
    if (Message(status).starts_with("messages: ")) screen_.Note("/clear starts afresh.");
    if (Message(status).starts_with("think: ")) screen_.Note("/think default undoes that.");
  }

  const Client client_;
  v1::ChatRequest request_;  // Holds the conversation so far.
  ChatScreen screen_;
};

}  // namespace

absl::Status RunChatSession(const ChatOptions& options) { return ChatSession(options).Run(); }

}  // namespace plimsoll
