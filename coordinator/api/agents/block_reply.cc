#include "coordinator/api/agents/block_reply.h"

#include <functional>
#include <utility>

#include "base/status.h"

namespace plimsoll {
namespace {

class BlockReply final : public Reply {
 public:
  BlockReply(std::unique_ptr<Generation> generation, std::unique_ptr<BlockWriter> writer,
             const BlockOptions& options, CallInput& call)
      : generation_(std::move(generation)),
        writer_(std::move(writer)),
        options_(options),
        wake_(std::move(call.wake)),
        claim_(call.budget) {
    output_.usage = generation_->usage();
  }

  absl::Status ClaimMemory() { return claim_.Resize(2 * kKiB + writer_->held_bytes()); }

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    if (!std::exchange(has_begun_, true)) Stream(&BlockWriter::Begin);
    const absl::Status status = TakeEvents();
    if (!options_.stream) RETURN_IF_ERROR(status);
    if (!status.ok()) {
      events_ += writer_->Fail(output_, status);
    } else if (generation_->done()) {
      events_ += options_.stream ? writer_->End(output_) : writer_->Whole(output_);
    }
    if (events_.empty()) return std::nullopt;
    return ReplyPart{absl::Cord(std::exchange(events_, {})), !status.ok() || generation_->done()};
  }

  bool is_stream() const override { return options_.stream; }
  int64_t backlog_bytes() const override {
    // The blocks, the room that they grow into, and the events that repeat them at the end.
    constexpr int64_t kCopies = 8;
    return kCopies * gained_bytes_ + generation_->backlog_bytes();
  }

 private:
  // Takes only so many, and then gives way to other connections.
  absl::Status TakeEvents() {
    constexpr int kEventsInATurn = 64;
    for (int taken = 0; taken < kEventsInATurn; ++taken) {
      if (generation_->done()) return absl::OkStatus();
      ASSIGN_OR_RETURN(const std::optional<Event> event, generation_->Next(absl::ZeroDuration()));
      if (!event) return absl::OkStatus();
      Take(*event);
    }
    wake_();
    return absl::OkStatus();
  }

  void Take(const Event& event) {
    output_.usage = generation_->usage();
    if (!event.reasoning.empty()) output_.reasoning_tokens = output_.usage.completion_tokens;
    if (options_.shows_reasoning) held_reasoning_ += event.reasoning;
    // A block cannot be opened twice, so reasoning must not interrupt a call.
    if (!IsOpen(ReplyBlock::kCall)) ReleaseReasoning();

    // The text comes after the end of a call that was open, and before any that starts.
    const std::vector<CallPiece> pieces = options_.stream ? event.call_pieces : WholeCalls(event);
    auto piece = pieces.begin();
    for (; piece != pieces.end() && piece->name.empty(); ++piece) AddPiece(*piece);
    AddText(ReplyBlock::kText, event.text);
    for (; piece != pieces.end(); ++piece) AddPiece(*piece);

    if (!event.finish) return;
    output_.finish = event.finish;
    output_.stop_string = event.stop_string;
    ReleaseReasoning();
    Close(/*is_whole=*/!IsOpen(ReplyBlock::kCall) && event.finish != FinishReason::kLength);
  }

  static std::vector<CallPiece> WholeCalls(const Event& event) {
    std::vector<CallPiece> pieces;
    for (const ToolCall& call : event.tool_calls) {
      const std::string arguments = call.arguments_json.empty() ? "{}" : call.arguments_json;
      pieces.push_back({call.id, call.name, arguments, /*is_last=*/true});
    }
    return pieces;
  }

  void ReleaseReasoning() { AddText(ReplyBlock::kReasoning, std::exchange(held_reasoning_, {})); }

  void AddText(ReplyBlock::Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (!IsOpen(kind)) Open({.kind = kind});
    Add(text);
  }

  void AddPiece(const CallPiece& piece) {
    if (has_whole_call_ && !options_.parallel_tool_calls) return;
    if (!piece.name.empty()) {
      Open({.kind = ReplyBlock::kCall, .call_id = piece.id, .name = piece.name});
    }
    if (!IsOpen(ReplyBlock::kCall)) return;
    Add(piece.arguments);
    if (piece.is_last) Close(/*is_whole=*/true);
    has_whole_call_ |= piece.is_last;
  }

  bool IsOpen(ReplyBlock::Kind kind) const {
    return is_open_ && output_.blocks.back().kind == kind;
  }

  void Open(ReplyBlock block) {
    constexpr int64_t kBytesPerBlock = 256;
    Close(/*is_whole=*/!IsOpen(ReplyBlock::kCall));
    gained_bytes_ += kBytesPerBlock + std::ssize(block.name);
    output_.blocks.push_back(std::move(block));
    is_open_ = true;
    Stream(&BlockWriter::OpenBlock);
  }

  void Add(std::string_view piece) {
    gained_bytes_ += std::ssize(piece);
    output_.blocks.back().text += piece;
    if (options_.stream) events_ += writer_->AddToBlock(output_, piece);
  }

  void Close(bool is_whole) {
    if (!std::exchange(is_open_, false)) return;
    output_.blocks.back().is_whole = is_whole;
    Stream(&BlockWriter::CloseBlock);
  }

  void Stream(std::string (BlockWriter::*write)(const BlockOutput&)) {
    if (options_.stream) events_ += std::invoke(write, *writer_, output_);
  }

  const std::unique_ptr<Generation> generation_;
  const std::unique_ptr<BlockWriter> writer_;
  const BlockOptions options_;
  const std::function<void()> wake_;
  Claim claim_;
  int64_t gained_bytes_ = 0;

  BlockOutput output_;
  std::string held_reasoning_;
  std::string events_;  // Not yet sent.
  bool has_begun_ = false;
  bool is_open_ = false;  // The last block.
  bool has_whole_call_ = false;
};

}  // namespace

ReplyOr NewBlockReply(std::unique_ptr<Generation> generation, std::unique_ptr<BlockWriter> writer,
                      const BlockOptions& options, CallInput& call) {
  auto reply =
      std::make_unique<BlockReply>(std::move(generation), std::move(writer), options, call);
  RETURN_IF_ERROR(reply->ClaimMemory());
  return std::unique_ptr<Reply>(std::move(reply));
}

std::string NamedEvent(std::string_view name, std::string_view object) {
  return fmt::format("event: {0}\ndata: {{\"type\":\"{0}\"{1}{2}\n\n", name,
                     object == "{}" ? "" : ",", object.substr(1));
}

std::string WithRawMember(std::string object, std::string_view key, std::string_view value) {
  object.pop_back();
  if (object.size() > 1) object += ',';
  object.append("\"").append(key).append("\":").append(value).append("}");
  return object;
}

}  // namespace plimsoll
