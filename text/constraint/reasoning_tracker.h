#ifndef PLIMSOLL_TEXT_CONSTRAINT_REASONING_TRACKER_H_
#define PLIMSOLL_TEXT_CONSTRAINT_REASONING_TRACKER_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/reply/reply_format.h"
#include "text/text_model.h"

namespace plimsoll {

// How one reply may reason.
struct ReasoningRules {
  // `prompt` shows whether the template has closed the reasoning already, as it does to turn it
  // off.
  static ReasoningRules For(const ReplyFormat& format, const TextModel& text,
                            std::span<const int32_t> prompt);

  std::vector<ReasoningMarkers> pairs;   // Those that the reply may start with.
  std::optional<ReasoningMarkers> open;  // The pair that the prompt ends inside.
  // Harmony's reasoning is a message, and another may follow it.
  bool is_harmony = false;
};

// Says, token by token, whether a reply is in its reasoning. It agrees with the parsers in
// text/reply, which cannot be asked since they hold text back.
class ReasoningTracker {
 public:
  // `rules` must outlive it.
  explicit ReasoningTracker(const ReasoningRules& rules);

  void Push(std::string_view piece, bool is_added_token);

  // Null outside the reasoning.
  const ReasoningMarkers* open() const { return open_; }
  // No reasoning can come any more.
  bool is_over() const { return is_over_; }
  // If the closer is spelled out and has been begun: each rest of it that may come next.
  std::vector<std::string_view> RestsOfCloser() const;

 private:
  const ReasoningRules& rules_;
  const ReasoningMarkers* open_ = nullptr;
  bool needs_token_ = false;  // To close it.
  bool is_over_ = false;
  std::string text_;  // What may be an opener, or in reasoning what may start the closer.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CONSTRAINT_REASONING_TRACKER_H_
