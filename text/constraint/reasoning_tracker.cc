#include "text/constraint/reasoning_tracker.h"

#include <algorithm>

#include "text/utf8.h"

namespace plimsoll {

ReasoningRules ReasoningRules::For(const ReplyFormat& format, const TextModel& text,
                                   std::span<const int32_t> prompt) {
  const Tokenizer& tokenizer = text.tokenizer;
  const auto* tagged = std::get_if<TaggedFormat>(&format);
  if (tagged == nullptr) {
    constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
    const bool is_token = tokenizer.FindAdded("<|end|>").has_value();
    return {.pairs = {{std::string(kAnalysis), "<|end|>", is_token},
                      {"<|start|>assistant" + std::string(kAnalysis), "<|end|>", is_token}},
            .is_harmony = true};
  }
  if (tagged->open_reasoning) return {.open = tagged->open_reasoning};

  constexpr size_t kLastTokens = 16;
  std::string last;
  for (const int32_t token : prompt.last(std::min(prompt.size(), kLastTokens))) {
    last += tokenizer.Piece(token);
  }
  // Every format lists <think>, in case a fine-tune has learnt it. A model that shows no sign of
  // that would only be led astray by being allowed it.
  ReasoningRules rules;
  for (const ReasoningMarkers& pair : tagged->reasoning) {
    if (TrimBlanksRight(last).ends_with(pair.closer)) return {};
    if (tokenizer.FindAdded(pair.opener)) rules.pairs.push_back(pair);
  }
  if (rules.pairs.empty() && text.template_reasons) rules.pairs = tagged->reasoning;
  return rules;
}

ReasoningTracker::ReasoningTracker(const ReasoningRules& rules)
    : rules_(rules),
      open_(rules.open ? &*rules.open : nullptr),
      needs_token_(rules.open && rules.open->closer_is_token),
      is_over_(!rules.open && rules.pairs.empty()) {}

void ReasoningTracker::Push(std::string_view piece, bool is_added_token) {
  if (is_over_) return;
  text_ += piece;
  if (open_ != nullptr) {
    const std::string& closer = open_->closer;
    if (needs_token_ ? is_added_token && piece == closer
                     : text_.find(closer) != std::string::npos) {
      open_ = nullptr;
      is_over_ = !rules_.is_harmony;
    }
    text_.erase(
        0, open_ == nullptr ? text_.size() : text_.size() - std::min(text_.size(), closer.size()));
    return;
  }
  text_ = std::string(TrimBlanksLeft(text_));
  is_over_ = true;
  for (const ReasoningMarkers& pair : rules_.pairs) {
    if (text_.starts_with(pair.opener)) {
      open_ = &pair;
      needs_token_ = is_added_token && pair.closer_is_token;
      is_over_ = false;
      text_.erase(0, pair.opener.size());
      return;
    }
    if (pair.opener.starts_with(text_)) is_over_ = false;
  }
}

std::vector<std::string_view> ReasoningTracker::RestsOfCloser() const {
  std::vector<std::string_view> rests;
  if (open_ == nullptr || needs_token_) return rests;
  const std::string_view closer = open_->closer;
  for (size_t size = 1; size < closer.size(); ++size) {
    if (text_.ends_with(closer.substr(0, size))) rests.push_back(closer.substr(size));
  }
  return rests;
}

}  // namespace plimsoll
