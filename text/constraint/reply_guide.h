#ifndef PLIMSOLL_TEXT_CONSTRAINT_REPLY_GUIDE_H_
#define PLIMSOLL_TEXT_CONSTRAINT_REPLY_GUIDE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "text/constraint/grammar.h"
#include "text/constraint/reasoning_tracker.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// What all of a request's choices are held to.
struct GuideRules {
  Tokenizer tokenizer;
  int vocab = 0;
  ReasoningRules reasoning;
  std::optional<Grammar> grammar;   // From WriteReplyGrammar.
  std::vector<int32_t> end_tokens;  // Each ends a choice.
  int min_tokens = 0;
  std::optional<int> reasoning_budget;
  bool has_tools = false;
  // What the prompt already has of the reply, as when a template chooses Harmony's channel.
  std::vector<int32_t> begun;
};

// Says which tokens may come next in one choice. Errors are the rest of a sentence about the
// constraint.
class ReplyGuide {
 public:
  static absl::StatusOr<ReplyGuide> Start(std::shared_ptr<const GuideRules> rules);

  // `token` is one that Mask allowed, and no end token.
  absl::Status Accept(int32_t token);
  // As GrammarMatcher's. It allows at least one token. Empty if it allows all.
  absl::StatusOr<std::vector<uint32_t>> Mask();
  // What Mask would give after each token of `draft`, as far as that may be sampled and does not
  // end the reply. `mask` is what it gives now. The guide is left as it was.
  absl::StatusOr<std::vector<std::vector<uint32_t>>> MasksAfter(std::span<const int32_t> draft,
                                                                const std::vector<uint32_t>& mask);

  // Every token is allowed from now on.
  bool is_free() const;
  // The matcher keeps its state after each of these.
  int64_t matched_bytes() const { return matched_bytes_; }

 private:
  explicit ReplyGuide(std::shared_ptr<const GuideRules> rules);

  absl::Status Follow(int32_t token);
  void EnforceBudget();
  void BarWhatSpoilsReasoning(std::vector<uint32_t>& mask) const;

  std::shared_ptr<const GuideRules> rules_;
  ReasoningTracker tracker_;
  std::optional<GrammarMatcher> matcher_;
  bool is_reasoning_ = false;  // The matcher waits meanwhile.
  int tokens_ = 0;
  int reasoning_tokens_ = 0;
  int64_t matched_tokens_ = 0;  // That the matcher has accepted in Follow.
  int64_t matched_bytes_ = 0;
  std::deque<int32_t> forced_;  // What closes reasoning that has used its budget.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_REPLY_GUIDE_H_
