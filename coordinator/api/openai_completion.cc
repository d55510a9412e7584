#include "coordinator/api/openai_completion.h"

#include <map>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// A reply gives way to other connections once it has written so much.
constexpr size_t kTurnBytes = 16 * kKiB;

Json UsageJson(const Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.completion_tokens},
          {"total_tokens", usage.prompt_tokens + usage.completion_tokens},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached_tokens}}},
          {"completion_tokens_details",
           {{"accepted_prediction_tokens", usage.accepted_drafts},
            {"rejected_prediction_tokens", usage.rejected_drafts}}}};
}

// What a completion and each of its chunks start with, up to the first of its choices.
std::string Opening(const CompletionRequest& request, const std::string& model,
                    const ChoiceWriter& writer) {
  std::string opening = WriteJson({{"id", request.options.id},
                                   {"object", writer.object(request.stream)},
                                   {"created", absl::ToUnixSeconds(absl::Now())},
                                   {"model", model}});
  opening.pop_back();
  return opening + R"(,"choices":[)";
}

struct Completion {
  std::string opening;
  std::unique_ptr<Generation> generation;
  std::unique_ptr<ChoiceWriter> writer;
  std::function<void()> wake;
  Claim claim;
};

class StreamedCompletion final : public Reply {
 public:
  StreamedCompletion(Completion completion, bool include_usage)
      : completion_(std::move(completion)), include_usage_(include_usage) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    RETURN_IF_ERROR(failure_);
    Generation& generation = *completion_.generation;
    std::string events;
    while (!generation.done() && events.size() < kTurnBytes) {
      const absl::StatusOr<std::optional<Event>> event = generation.Next(absl::ZeroDuration());
      failure_ = event.status();  // It follows the events before it.
      if (!event.ok() || !event->has_value()) break;
      for (const Json& choice : completion_.writer->Chunks(**event)) {
        events += Chunk(WriteJson(choice), include_usage_ ? R"(,"usage":null)" : "");
      }
    }
    if (generation.done()) {
      if (include_usage_) {
        events += Chunk("", R"(,"usage":)" + WriteJson(UsageJson(generation.usage())));
      }
      events += "data: [DONE]\n\n";
    }
    if (!events.empty()) return ReplyPart{absl::Cord(std::move(events)), generation.done()};
    RETURN_IF_ERROR(failure_);
    return std::nullopt;
  }

  bool is_stream() const override { return true; }
  int64_t backlog_bytes() const override { return completion_.generation->backlog_bytes(); }

 private:
  std::string Chunk(std::string_view choice, std::string_view usage) const {
    return fmt::format("data: {}{}]{}}}\n\n", completion_.opening, choice, usage);
  }

  const Completion completion_;
  const bool include_usage_;
  absl::Status failure_;
};

// All that one choice has gained. Its log-probabilities are kept as the text that will be sent,
// which is a tenth of their size as a JSON document.
class WholeChoice {
 public:
  // Returns how many bytes it grew by.
  size_t Add(const Event& event, ChoiceWriter& writer) {
    size_t bytes = event.text.size() + event.reasoning.size();
    gains_.choice = event.choice;
    gains_.text += event.text;
    gains_.reasoning += event.reasoning;
    gains_.finish = event.finish;
    for (const ToolCall& call : event.tool_calls) {
      bytes += sizeof(call) + gains_.tool_calls.emplace_back(call).arguments_json.size();
    }
    bytes *= 2;  // For the room that strings grow into.
    const Json logprobs = writer.Logprobs(event);
    for (const auto& list : logprobs.items()) {
      if (list.value().empty()) continue;
      absl::Cord& entries = lists_[list.key()];
      const std::string more = WriteJson(list.value());
      entries.Append((entries.empty() ? "" : ",") + more.substr(1, more.size() - 2));
      bytes += more.size();
    }
    return bytes;
  }

  void WriteTo(absl::Cord& out, ChoiceWriter& writer) const {
    WriteObject(writer.Whole(gains_), out);
  }

 private:
  // The writer saw no tokens, so its lists of log-probabilities are empty, and ours replace them.
  void WriteObject(const Json& object, absl::Cord& out) const {
    const char* separator = "{";
    for (const auto& member : object.items()) {
      out.Append(fmt::format(R"({}"{}":)", std::exchange(separator, ","), member.key()));
      const auto list = member.value().is_array() ? lists_.find(member.key()) : lists_.end();
      if (member.key() == "logprobs" && member.value().is_object()) {
        WriteObject(member.value(), out);
      } else if (list != lists_.end()) {
        out.Append("[");
        out.Append(list->second);
        out.Append("]");
      } else {
        out.Append(WriteJson(member.value()));
      }
    }
    out.Append("}");
  }

  Event gains_;  // Without tokens.
  std::map<std::string, absl::Cord> lists_;
};

class WholeCompletion final : public Reply {
 public:
  WholeCompletion(Completion completion, int choices)
      : completion_(std::move(completion)), choices_(choices) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    size_t turn_bytes = 0;
    while (!completion_.generation->done() && turn_bytes < kTurnBytes) {
      ASSIGN_OR_RETURN(const std::optional<Event> event,
                       completion_.generation->Next(absl::ZeroDuration()));
      if (!event) return std::nullopt;
      const size_t bytes = choices_[event->choice].Add(*event, *completion_.writer);
      turn_bytes += bytes + kLeastBytesForAnEvent;
      gained_bytes_ += static_cast<int64_t>(bytes);
    }
    while (written_ < choices_.size() && turn_bytes < kTurnBytes) {
      const size_t size_before = body_.size();
      body_.Append(written_ == 0 ? completion_.opening : ",");
      std::exchange(choices_[written_++], {}).WriteTo(body_, *completion_.writer);
      turn_bytes += body_.size() - size_before;
    }
    if (written_ < choices_.size()) {
      completion_.wake();
      return std::nullopt;
    }
    body_.Append(
        fmt::format(R"(],"usage":{}}})", WriteJson(UsageJson(completion_.generation->usage()))));
    completion_.generation.reset();
    return ReplyPart{std::move(body_), /*is_last=*/true};
  }

  bool is_stream() const override { return false; }
  int64_t backlog_bytes() const override {
    return gained_bytes_ + (completion_.generation ? completion_.generation->backlog_bytes() : 0);
  }

 private:
  static constexpr size_t kLeastBytesForAnEvent = 64;

  Completion completion_;
  std::vector<WholeChoice> choices_;
  int64_t gained_bytes_ = 0;
  size_t written_ = 0;  // Choices that are in `body_`.
  absl::Cord body_;
};

}  // namespace

ReplyOr NewCompletionReply(const CompletionRequest& request, const std::string& model,
                           std::unique_ptr<Generation> generation,
                           std::unique_ptr<ChoiceWriter> writer, CallInput& call) {
  constexpr int64_t kOwnBytes = kKiB;
  constexpr int64_t kBytesPerChoice = 512;
  // A reply that is not streamed holds an echoed prompt once more for each choice.
  const int64_t echoes = request.stream ? 1 : 1 + request.options.n;
  const int64_t bytes =
      kOwnBytes + kBytesPerChoice * request.num_choices() + echoes * writer->echo_bytes();
  std::string opening = Opening(request, model, *writer);
  Completion completion{std::move(opening), std::move(generation), std::move(writer),
                        std::move(call.wake), Claim(call.budget)};
  RETURN_IF_ERROR(completion.claim.Resize(bytes));
  if (request.stream) {
    return std::make_unique<StreamedCompletion>(std::move(completion), request.include_usage);
  }
  return std::make_unique<WholeCompletion>(std::move(completion), request.num_choices());
}

}  // namespace plimsoll
