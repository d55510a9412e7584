#include "coordinator/core/cluster_engine.h"

#include <algorithm>
#include <deque>

#include "absl/strings/cord.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/core/coordinator.h"
#include "coordinator/generation/job_builder.h"
#include "coordinator/generation/reply_writer.h"

namespace plimsoll {
namespace {

class ClusterGeneration : public Generation {
 public:
  ClusterGeneration(Coordinator& coordinator, std::shared_ptr<Mailbox> mailbox,
                    const TextModel& text, const Request& request, const ReplyFormat& format)
      : coordinator_(coordinator), mailbox_(std::move(mailbox)), unfinished_(request.n) {
    const std::vector<int32_t>& prompt = mailbox_->job.prompt;
    usage_.prompt_tokens = static_cast<int>(prompt.size());
    writers_.reserve(request.n);
    for (int i = 0; i < request.n; ++i) writers_.emplace_back(text, request, format, prompt[0]);
  }

  ~ClusterGeneration() override { coordinator_.Cancel(*mailbox_); }

  absl::StatusOr<std::optional<Event>> Next(absl::Duration wait) override {
    if (events_.empty() && unfinished_ > 0) {
      ASSIGN_OR_RETURN(const std::vector<SampledToken> collected,
                       coordinator_.Collect(*mailbox_, wait));
      for (const SampledToken& sampled : collected) Take(sampled);
    }
    if (events_.empty()) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  bool done() const override { return unfinished_ == 0 && events_.empty(); }
  Usage usage() const override { return usage_; }

 private:
  void Take(const SampledToken& sampled) {
    ReplyWriter& writer = writers_[sampled.choice];
    if (writer.finished()) return;  // SampledToken past a stop string.
    // A generated token has an event of its own; the scores of a prompt go together.
    const bool continues_scores =
        sampled.in_prompt && !events_.empty() && events_.back().choice == sampled.choice;
    if (!continues_scores) events_.push_back({.choice = sampled.choice});
    writer.Write(sampled, events_.back());
    if (!sampled.in_prompt) ++usage_.completion_tokens;
    if (sampled.choice == 0) usage_.cached_tokens = sampled.cached_tokens;
    if (!writer.finished()) return;
    --unfinished_;
    if (sampled.end == SampledToken::kNone) coordinator_.Stop(*mailbox_, sampled.choice);
  }

  Coordinator& coordinator_;
  const std::shared_ptr<Mailbox> mailbox_;  // Its job never changes, so reading that needs no lock.
  std::vector<ReplyWriter> writers_;
  std::deque<Event> events_;
  int unfinished_;
  Usage usage_;
};

size_t LongestPieceBytes(const Tokenizer& tokenizer) {
  size_t longest = 1;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    longest = std::max(longest, tokenizer.Piece(id).size());
  }
  return longest;
}

// Of the request's own text, of which a template may leave some out.
size_t TextBytes(const Conversation& conversation) {
  size_t bytes = conversation.template_arguments_json.size();
  for (const std::string& tool : conversation.tools_json) bytes += tool.size();
  for (const ChatMessage& message : conversation.messages) {
    bytes += message.content.size() + message.reasoning_content.size();
    for (const ToolCall& call : message.tool_calls) bytes += call.arguments_json.size();
  }
  return bytes;
}

absl::Status OverflowOfAtLeast(std::string_view field, int64_t tokens, int context) {
  const absl::Status exact = ContextOverflow(field, tokens, context);
  absl::Status status(exact.code(),
                      absl::StrReplaceAll(exact.message(), {{" has ", " has at least "}}));
  exact.ForEachPayload([&status](absl::string_view key, const absl::Cord& payload) {
    status.SetPayload(key, payload);
  });
  return status;
}

class ClusterEngine : public Engine {
 public:
  ClusterEngine(Coordinator& coordinator, const TextModel& text)
      : coordinator_(coordinator),
        text_(text),
        longest_piece_bytes_(LongestPieceBytes(text.tokenizer)) {}

  absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) override {
    RETURN_IF_ERROR(CheckMayFit(request));
    ASSIGN_OR_RETURN(PreparedJob prepared, BuildJob(request, text_, coordinator_.model().vocab));
    ASSIGN_OR_RETURN(std::shared_ptr<Mailbox> mailbox,
                     coordinator_.Submit(std::move(prepared.job)));
    return std::make_unique<ClusterGeneration>(coordinator_, std::move(mailbox), text_, request,
                                               prepared.reply_format);
  }

  absl::Status Readiness() const override { return coordinator_.Readiness(); }

  ModelInfo model_info() const override {
    const ModelSpec& model = coordinator_.model();
    return {.name = model.name,
            .family = model.family,
            .quantisation = model.quantisation,
            .parameters = model.parameters,
            .vocab = model.vocab,
            .trained_context = model.trained_context,
            .context = coordinator_.context()};
  }

  const TextModel& text() const override { return text_; }

 private:
  // Refuses a text that is far too long by its size, since tokenising megabytes takes seconds.
  absl::Status CheckMayFit(const Request& request) const {
    constexpr size_t kQuickToCountBytes = size_t{64} << 10;
    const auto* raw = std::get_if<std::string>(&request.prompt);
    const auto* conversation = std::get_if<Conversation>(&request.prompt);
    size_t bytes = raw != nullptr ? raw->size() : 0;
    if (conversation != nullptr && text_.chat_template) bytes = TextBytes(*conversation);
    if (bytes <= kQuickToCountBytes) return absl::OkStatus();
    const int context = coordinator_.context();
    if (context == 0) return coordinator_.Readiness();
    const auto fewest_tokens = [&] { return static_cast<int64_t>(bytes / longest_piece_bytes_); };
    if (conversation != nullptr && fewest_tokens() > context) {
      const auto rendered = text_.chat_template->Render(*conversation, absl::Now());
      bytes = rendered.ok() ? rendered->size() : 0;  // BuildJob reports a failure.
    }
    if (fewest_tokens() <= context) return absl::OkStatus();
    return OverflowOfAtLeast(raw != nullptr ? "prompt" : "messages", fewest_tokens(), context);
  }

  Coordinator& coordinator_;
  const TextModel& text_;
  const size_t longest_piece_bytes_;
};

}  // namespace

std::unique_ptr<Engine> NewClusterEngine(Coordinator& coordinator, const TextModel& text) {
  return std::make_unique<ClusterEngine>(coordinator, text);
}

}  // namespace plimsoll
