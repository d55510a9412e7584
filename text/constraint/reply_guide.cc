#include "text/constraint/reply_guide.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/status.h"
#include "text/reply/harmony_header.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

void BarToken(std::vector<uint32_t>& mask, int32_t token) {
  if (token / 32 < std::ssize(mask)) mask[token / 32] &= ~(1u << (token % 32));
}

bool AllowsNone(const std::vector<uint32_t>& mask) {
  return std::ranges::all_of(mask, [](uint32_t word) { return word == 0; });
}

}  // namespace

ReplyGuide::ReplyGuide(std::shared_ptr<const GuideRules> rules)
    : rules_(std::move(rules)), tracker_(rules_->reasoning) {
  if (rules_->grammar) matcher_.emplace(*rules_->grammar);
}

absl::StatusOr<ReplyGuide> ReplyGuide::Start(std::shared_ptr<const GuideRules> rules) {
  ReplyGuide guide(std::move(rules));
  if (guide.tracker_.open() != nullptr) {
    if (guide.matcher_) {
      RETURN_IF_ERROR(guide.matcher_->Accept(ReasoningToken(guide.rules_->vocab)).status());
    }
    guide.is_reasoning_ = true;
  }
  for (const int32_t token : guide.rules_->begun) {
    if (!guide.Follow(token).ok()) {
      return InvalidArgument("cannot be met on the channel that the chat template opens");
    }
  }
  guide.EnforceBudget();
  return guide;
}

absl::Status ReplyGuide::Accept(int32_t token) {
  ++tokens_;
  if (!forced_.empty()) forced_.pop_front();
  RETURN_IF_ERROR(Follow(token));
  EnforceBudget();
  return absl::OkStatus();
}

absl::Status ReplyGuide::Follow(int32_t token) {
  const std::string_view piece = rules_->tokenizer.Piece(token);
  const bool was_open = tracker_.open() != nullptr;
  tracker_.Push(piece, rules_->tokenizer.IsAdded(token));
  const bool is_open = tracker_.open() != nullptr;
  if (is_reasoning_) {
    ++reasoning_tokens_;
    is_reasoning_ = is_open;
    if (!is_open && matcher_) forced_.clear();
    return absl::OkStatus();
  }
  is_reasoning_ = is_open && !was_open;
  if (!matcher_) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool is_allowed, matcher_->Accept(token));
  if (!is_allowed) return InvalidArgument("does not allow token {}, which was sampled", token);
  ++matched_tokens_;
  matched_bytes_ += std::ssize(piece);
  // An answer may itself start like reasoning, and then the grammar has none here.
  if (is_reasoning_) {
    ASSIGN_OR_RETURN(is_reasoning_, matcher_->Accept(ReasoningToken(rules_->vocab)));
    matched_tokens_ += is_reasoning_ ? 1 : 0;
  }
  return absl::OkStatus();
}

void ReplyGuide::EnforceBudget() {
  const std::optional<int> budget = rules_->reasoning_budget;
  if (!is_reasoning_ || !budget || reasoning_tokens_ < *budget || !forced_.empty()) return;
  const Tokenizer& tokenizer = rules_->tokenizer;
  std::string closing = tracker_.open()->closer;
  if (rules_->reasoning.is_harmony && !matcher_) {
    // Left to itself, the model would go on thinking in another message.
    closing += "<|start|>assistant<|channel|>";
    if (!rules_->has_tools) closing += "final<|message|>";
  }
  if (const std::optional<int32_t> token = tokenizer.FindAdded(closing)) {
    forced_ = {*token};
  } else if (const auto tokens = tokenizer.Encode(closing, {.add_special = false}); tokens.ok()) {
    forced_.assign(tokens->begin(), tokens->end());
  }
  std::erase_if(forced_, [this](int32_t token) { return token >= rules_->vocab; });
}

// A constrained reply must come to its answer, and the matcher must see all of that.
void ReplyGuide::BarWhatSpoilsReasoning(std::vector<uint32_t>& mask) const {
  const Tokenizer& tokenizer = rules_->tokenizer;
  for (const int32_t token : rules_->end_tokens) BarToken(mask, token);
  for (const std::string_view marker : harmony::kMarkers) {
    if (!rules_->reasoning.is_harmony || marker == tracker_.open()->closer) continue;
    if (const std::optional<int32_t> token = tokenizer.FindAdded(marker)) BarToken(mask, *token);
  }
  for (const std::string_view rest : tracker_.RestsOfCloser()) {
    for (int32_t token = 0; token < tokenizer.size(); ++token) {
      const std::string_view piece = tokenizer.Piece(token);
      if (!piece.starts_with(rest)) continue;
      const std::string_view after = piece.substr(rest.size());
      if (!(rules_->reasoning.is_harmony ? after : TrimBlanksLeft(after)).empty()) {
        BarToken(mask, token);
      }
    }
  }
}

absl::StatusOr<std::vector<uint32_t>> ReplyGuide::Mask() {
  const int vocab = rules_->vocab;
  std::vector<uint32_t> mask;
  if (!forced_.empty()) {
    mask.resize(CeilDiv(vocab, 32));
    mask[forced_.front() / 32] = 1u << (forced_.front() % 32);
    return mask;
  }
  const bool is_too_short = tokens_ < rules_->min_tokens;
  if (matcher_ && !is_reasoning_) {
    ASSIGN_OR_RETURN(mask, matcher_->Mask());
  } else if (matcher_ || is_too_short) {
    mask.assign(CeilDiv(vocab, 32), ~0u);
    mask.back() >>= RoundUp(vocab, 32) - vocab;
    if (matcher_) BarWhatSpoilsReasoning(mask);
  } else {
    return mask;
  }
  if (AllowsNone(mask)) return InvalidArgument("allows none of the model's tokens at some point");
  if (!is_too_short) return mask;
  std::vector<uint32_t> going_on = mask;
  for (const int32_t token : rules_->end_tokens) BarToken(going_on, token);
  return AllowsNone(going_on) ? mask : going_on;
}

// Where the guide fails after a draft, the masks just end: a wrong guess must fail no request.
absl::StatusOr<std::vector<std::vector<uint32_t>>> ReplyGuide::MasksAfter(
    std::span<const int32_t> draft, const std::vector<uint32_t>& mask) {
  std::vector<std::vector<uint32_t>> masks;
  ReplyGuide ahead = *this;  // It shares the matcher.
  for (const int32_t token : draft) {
    const std::vector<uint32_t>& before = masks.empty() ? mask : masks.back();
    if (!before.empty() && (before[token / 32] >> (token % 32) & 1) == 0) break;
    if (std::ranges::count(rules_->end_tokens, token) > 0 || !ahead.Accept(token).ok()) break;
    absl::StatusOr<std::vector<uint32_t>> next = ahead.Mask();
    if (!next.ok()) break;
    masks.push_back(*std::move(next));
  }
  if (const auto matched = static_cast<int>(ahead.matched_tokens_ - matched_tokens_); matched > 0) {
    RETURN_IF_ERROR(matcher_->TakeBack(matched));
  }
  return masks;
}

bool ReplyGuide::is_free() const {
  return !matcher_ && tokens_ >= rules_->min_tokens && forced_.empty() &&
         (!rules_->reasoning_budget || tracker_.is_over());
}

}  // namespace plimsoll
