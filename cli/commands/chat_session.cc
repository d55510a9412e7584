#include "cli/commands/chat_session.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "absl/strings/ascii.h"
#include "base/clock.h"
#include "base/folded.h"
#include "base/log.h"
#include "base/status.h"
#include "cli/terminal/line_reader.h"
#include "client/client.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr std::string_view kHelp =
    "  /clear    forget the conversation\n"
    "  /help     show this\n"
    "  /exit     leave; so does Ctrl-D, or Ctrl-C at an empty prompt\n"
    "  Ctrl-C    stop the answer\n"
    "  Up, Down  recall what you typed; Ctrl-R searches it\n"
    "  \\         at the end of a line, carry on to the next";

// Whole UTF-8 without what could drive a terminal. C0 and C1 controls are dropped, except tabs and
// newlines, and those that reorder text are spelled out.
std::string WithoutControls(std::string_view text) {
  std::string safe;
  for (const char byte : text) {
    if (safe.ends_with('\xC2') && static_cast<uint8_t>(byte) < 0xA0) {
      safe.pop_back();
    } else if (!absl::ascii_iscntrl(byte) || byte == '\n' || byte == '\t') {
      safe += byte;
    }
  }
  return Printable(safe, "\n\t");
}

// Keeps answers on stdout, and everything else on stderr and on lines of its own.
class Screen {
 public:
  void Answer(std::string_view text) { Print(stdout, text); }
  void Aside(std::string_view text) { Print(stderr, text); }

  void Note(std::string_view text) {
    EndLine();
    Print(stderr, text);
    EndLine();
  }

  void EndLine() {
    if (open_line_ == nullptr) return;
    std::fputc('\n', open_line_);
    std::fflush(std::exchange(open_line_, nullptr));
  }

 private:
  void Print(std::FILE* stream, std::string_view text) {
    const std::string safe = WithoutControls(text);
    if (safe.empty()) return;
    if (open_line_ != stream) EndLine();
    std::fputs((stream == stderr && dim_ ? "\033[2m" + safe + "\033[0m" : safe).c_str(), stream);
    std::fflush(stream);
    open_line_ = safe.ends_with('\n') ? nullptr : stream;
  }

  const bool dim_ = isatty(STDERR_FILENO) && std::getenv("NO_COLOR") == nullptr;
  std::FILE* open_line_ = nullptr;
};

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

class ChatSession {
 public:
  explicit ChatSession(const ChatOptions& options)
      : options_(options), client_(options.coordinator) {
    *request_.mutable_options() = OptionsOf(options.answer);
    request_.set_template_arguments_json(options.answer.template_arguments_json);
    Clear();
  }

  absl::Status Run() {
    ASSIGN_OR_RETURN(const v1::GetModelResponse model, client_.GetModel());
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
      const std::string word = Folded(*line);
      if (word == "/exit" || word == "/quit" || word == "/bye") break;
      if (word.empty() || ObeyCommand(word)) continue;
      const absl::Status answered = Ask(*line, interrupts);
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

  void Clear() {
    request_.clear_messages();
    if (options_.answer.system) Say("system", *options_.answer.system);
  }

  // False if `word` is no command, as a line that starts with a path is not.
  bool ObeyCommand(std::string_view word) {
    if (!word.starts_with('/') || !std::ranges::all_of(word.substr(1), absl::ascii_isalpha)) {
      return false;
    }
    if (word == "/clear") {
      Clear();
      screen_.Note("The conversation is forgotten.");
    } else if (word == "/help") {
      screen_.Note(kHelp);
    } else {
      screen_.Note(fmt::format("There is no command {}; /help lists them.", word));
    }
    return true;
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
  }

  const ChatOptions& options_;
  const Client client_;
  v1::ChatRequest request_;  // Holds the conversation so far.
  Screen screen_;
};

}  // namespace

absl::Status RunChatSession(const ChatOptions& options) { return ChatSession(options).Run(); }

}  // namespace plimsoll
