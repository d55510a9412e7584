#include "coordinator/core/router.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"
#include "base/log.h"
#include "base/status.h"
#include "coordinator/core/embedding_run.h"
#include "coordinator/core/replica_handle.h"
#include "coordinator/generation/guide_builder.h"
#include "coordinator/generation/job_builder.h"
#include "coordinator/generation/reply_writer.h"

namespace plimsoll {
namespace {

// A job stays with the replica that took it.
class ReplicaGeneration : public Generation {
 public:
  ReplicaGeneration(ReplicaHandle& replica, std::shared_ptr<Mailbox> mailbox,
                    std::vector<ReplyWriter> writers, Claim claim)
      : replica_(replica),
        claim_(std::move(claim)),
        mailbox_(std::move(mailbox)),
        writers_(std::move(writers)),
        unfinished_(mailbox_->job.choices) {
    usage_.prompt_tokens = static_cast<int>(mailbox_->job.prompt.size());
  }

  ~ReplicaGeneration() override { replica_.Cancel(*mailbox_); }

  absl::StatusOr<std::optional<Event>> Next(absl::Duration wait) override {
    while (unfinished_ > 0) {
      if (taken_ == collected_.size()) {
        ASSIGN_OR_RETURN(collected_, replica_.Collect(*mailbox_, wait));
        taken_ = 0;
        if (collected_.empty()) break;
      }
      if (!writers_[collected_[taken_].choice].finished()) return TakeEvent();
      ++taken_;  // A token past a stop string.
    }
    return std::nullopt;
  }

  bool done() const override { return unfinished_ == 0; }
  Usage usage() const override { return usage_; }

  // The mailbox, what was last taken from it, and the scheduler's copy of the output. Each is a
  // vector, which may have room for as much again.
  int64_t backlog_bytes() const override {
    const int alternatives = std::max(mailbox_->job.settings.top_logprobs, 0);
    const int64_t token_bytes = 2 * (sizeof(SampledToken) + 8 * alternatives);
    return token_bytes * (mailbox_->unread + std::ssize(collected_)) +
           int64_t{8} * usage_.completion_tokens;
  }

 private:
  // A generated token has an event of its own; the scores of a prompt go several together.
  Event TakeEvent() {
    constexpr size_t kMostScores = 32;
    Event event{.choice = collected_[taken_].choice};
    do {
      Take(collected_[taken_++], event);
    } while (taken_ < collected_.size() && collected_[taken_].in_prompt &&
             collected_[taken_].choice == event.choice && event.prompt_tokens.size() < kMostScores);
    return event;
  }

  void Take(const SampledToken& sampled, Event& event) {
    ReplyWriter& writer = writers_[sampled.choice];
    writer.Write(sampled, event);
    if (!sampled.in_prompt) ++usage_.completion_tokens;
    usage_.accepted_drafts += sampled.was_drafted ? 1 : 0;
    usage_.rejected_drafts += sampled.rejected_drafts;
    if (sampled.choice == 0) usage_.cached_tokens = sampled.cached_tokens;
    if (!writer.finished()) return;
    --unfinished_;
    if (sampled.end == SampledToken::kNone) replica_.Stop(*mailbox_, sampled.choice);
  }

  ReplicaHandle& replica_;
  const Claim claim_;
  const std::shared_ptr<Mailbox> mailbox_;  // Its job never changes, so reading that needs no lock.
  std::vector<ReplyWriter> writers_;
  std::vector<SampledToken> collected_;
  size_t taken_ = 0;  // Of those.
  int unfinished_;
  Usage usage_;
};

// What a request holds from when it is queued until it ends.
int64_t HeldBytes(const Request& request, const Job& job, int context) {
  constexpr int64_t kBytesPerRequest = 1536;
  constexpr int64_t kBytesPerChoice = 2048;
  constexpr int64_t kBytesPerStopString = 160;
  constexpr int64_t kBytesPerStopByte = 11;  // Two copies, the matcher's table and the held text.
  // A prompt that is too long is about to be refused for that, which is the better message.
  const int64_t prompt_bytes = std::ssize(job.prompt) > context ? 0 : 4 * std::ssize(job.prompt);
  int64_t shared = kBytesPerRequest + prompt_bytes + 4 * std::ssize(job.prediction);
  shared += std::ssize(job.biases) * int64_t{2 * sizeof(LogitBias)};
  int64_t each = kBytesPerChoice + prompt_bytes;
  for (const std::string& stop : request.stop) {
    each += kBytesPerStopString + kBytesPerStopByte * std::ssize(stop);
  }
  if (const auto* conversation = std::get_if<Conversation>(&request.prompt)) {
    for (const std::string& tool : conversation->tools_json) shared += BytesToParseJson(tool);
  }
  return shared + request.n * each;
}

size_t LongestPieceBytes(const Tokenizer& tokenizer) {
  size_t longest = 1;
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    longest = std::max(longest, tokenizer.Piece(id).size());
  }
  return longest;
}

struct ConversationSize {
  size_t text_bytes = 0;  // Of the request's own text, of which a template may leave some out.
  int64_t bytes_to_render = 0;
};

ConversationSize SizeOf(const Conversation& conversation) {
  constexpr int64_t kCopiesOfText = 6;
  ConversationSize size;
  const auto add_json = [&size](const std::string& json) {
    size.text_bytes += json.size();
    size.bytes_to_render += 2 * BytesToParseJson(json);  // Once more as the template's values.
  };
  add_json(conversation.template_arguments_json);
  for (const std::string& tool : conversation.tools_json) add_json(tool);
  for (const ChatMessage& message : conversation.messages) {
    size.text_bytes += message.content.size() + message.reasoning_content.size() +
                       message.name.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) {
      size.text_bytes += call.id.size() + call.name.size();
      size.bytes_to_render += kKiB;
      add_json(call.arguments_json);
    }
  }
  size.bytes_to_render += kCopiesOfText * static_cast<int64_t>(size.text_bytes);
  return size;
}

class Router final : public Engine {
 public:
  Router(const ModelSpec& model, const TextModel& text, ReplicaHandle& replica,
         MemoryBudget& budget)
      : model_(model),
        text_(text),
        replica_(replica),
        budget_(budget),
        longest_piece_bytes_(LongestPieceBytes(text.tokenizer)),
        grammars_(text, model.vocab, budget) {}

  absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) override {
    if (!model_.generates) {
      return Unsupported("this model has no output head, and so writes no text; use {}",
                         model_.classifier ? "/v1/rerank" : "/v1/embeddings");
    }
    RETURN_IF_ERROR(CheckMayFit(request));
    ASSIGN_OR_RETURN(PreparedJob prepared, BuildJob(request, text_, model_.vocab));
    Claim claim(budget_);
    RETURN_IF_ERROR(claim.Resize(HeldBytes(request, prepared.job, replica_.context())));
    RETURN_IF_ERROR(AddGuides(request, text_, model_.vocab, grammars_, budget_, prepared));
    std::vector<ReplyWriter> writers;
    writers.reserve(request.n);
    for (int i = 0; i < request.n; ++i) {
      writers.emplace_back(text_, request, prepared.reply_format, prepared.job.prompt[0]);
    }
    prepared.job.is_wide = request.n > 1 || request.has_siblings;
    prepared.job.on_progress = request.on_progress;
    ASSIGN_OR_RETURN(std::shared_ptr<Mailbox> mailbox, replica_.Submit(std::move(prepared.job)));
    return std::make_unique<ReplicaGeneration>(replica_, std::move(mailbox), std::move(writers),
                                               std::move(claim));
  }

  absl::StatusOr<std::unique_ptr<Generation>> Embed(const EmbedRequest& request) override {
    const int context = replica_.context();
    if (context == 0) return Unavailable("not serving yet: {}", Message(replica_.Readiness()));
    ASSIGN_OR_RETURN(EmbeddingJobs jobs,
                     BuildEmbeddingJobs(request, model_, text_, context, budget_));
    if (!jobs.is_score && *text_.pooling == Pooling::kUnstated) {
      std::call_once(warned_of_pooling_, [] {
        LogWarning(
            "this model names no pooling, so its last token is taken; unless it was trained "
            "to embed, such as Qwen3-Embedding, its vectors will be poor");
      });
    }
    return StartEmbedding(std::move(jobs), replica_, request.on_progress);
  }

  absl::StatusOr<std::vector<int32_t>> Tokenize(const Request& request) const override {
    ASSIGN_OR_RETURN(const size_t bytes, PromptBytes(request));
    RETURN_IF_ERROR(budget_.CheckWork(BytesToTokenize(bytes)));
    ASSIGN_OR_RETURN(PreparedJob prepared, BuildJob(request, text_, model_.vocab));
    return std::move(prepared.job.prompt);
  }

  absl::Status Readiness() const override { return replica_.Readiness(); }

  ModelInfo model_info() const override {
    return {.name = model_.name,
            .family = model_.family,
            .quantisation = model_.quantisation,
            .parameters = model_.parameters,
            .vocab = model_.vocab,
            .trained_context = model_.trained_context,
            .context = replica_.context(),
            .embedding_size = model_.hidden};
  }

  const TextModel& text() const override { return text_; }

 private:
  static constexpr size_t kQuickToCountBytes = size_t{64} << 10;

  // The size of the text that is to be tokenised. A short conversation's is only estimated.
  absl::StatusOr<size_t> PromptBytes(const Request& request) const {
    if (const auto* raw = std::get_if<std::string>(&request.prompt)) {
      return raw->size() + (request.suffix ? request.suffix->size() : 0);
    }
    const auto* conversation = std::get_if<Conversation>(&request.prompt);
    if (conversation == nullptr || !text_.chat_template) return size_t{0};
    const ConversationSize size = SizeOf(*conversation);
    RETURN_IF_ERROR(budget_.CheckWork(size.bytes_to_render));
    if (size.text_bytes <= kQuickToCountBytes) return size.text_bytes;
    const auto rendered = text_.chat_template->Render(*conversation, absl::Now());
    // BuildJob reports a failure, unless its repairs mend that.
    return rendered.ok() ? rendered->size() : size.text_bytes;
  }

  // Refuses by its size a text that is far too long for the context or for the memory budget, since
  // tokenising megabytes takes seconds, and many times their size.
  absl::Status CheckMayFit(const Request& request) const {
    if (const auto* predicted = std::get_if<std::string>(&request.prediction);
        predicted != nullptr && predicted->size() > kQuickToCountBytes) {
      RETURN_IF_ERROR(budget_.CheckWork(
          BytesToTokenize(std::min<size_t>(predicted->size(), kMaxPredictionBytes))));
    }
    ASSIGN_OR_RETURN(const size_t bytes, PromptBytes(request));
    if (bytes <= kQuickToCountBytes) return absl::OkStatus();
    const int context = replica_.context();
    if (context == 0) return replica_.Readiness();
    const auto fewest_tokens = static_cast<int64_t>(bytes / longest_piece_bytes_);
    if (fewest_tokens <= context) return budget_.CheckWork(BytesToTokenize(bytes));
    const bool is_chat = std::holds_alternative<Conversation>(request.prompt);
    return ContextOverflow(is_chat ? "messages" : "prompt", fewest_tokens, context,
                           /*is_lower_bound=*/true);
  }

  const ModelSpec& model_;
  const TextModel& text_;
  ReplicaHandle& replica_;
  MemoryBudget& budget_;
  const size_t longest_piece_bytes_;
  GrammarCache grammars_;
  std::once_flag warned_of_pooling_;
};

}  // namespace

std::unique_ptr<Engine> NewRouter(const ModelSpec& model, const TextModel& text,
                                  ReplicaHandle& replica, MemoryBudget& budget) {
  return std::make_unique<Router>(model, text, replica, budget);
}

}  // namespace plimsoll
