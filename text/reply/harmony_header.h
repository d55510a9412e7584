// The markers of Harmony, and the header that comes before each message's <|message|>.
#ifndef PLIMSOLL_TEXT_REPLY_HARMONY_HEADER_H_
#define PLIMSOLL_TEXT_REPLY_HARMONY_HEADER_H_

#include <string>
#include <string_view>

#include "text/reply/reply_text.h"

namespace plimsoll::harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kMarkers[] = {kStart,    kChannel,   kConstrain,  kMessage,
                                                "<|end|>", "<|call|>", "<|return|>"};
inline constexpr std::string_view kRole = "assistant";

// A header as it arrives, such as "assistant<|channel|>commentary to=functions.f
// <|constrain|>json". Models put its parts in any order, repeat them, and at times write an answer
// in its place.
class Header {
 public:
  void AddMarker(std::string_view marker);
  void AddText(std::string_view text) { text_ += text; }

  // False once the text can only be an answer. It never turns true again.
  bool IsPlausible() const;

  bool IsReasoning() const;
  // Whom the message calls, such as "functions.f". Empty if it is no call.
  std::string_view Recipient() const;

  // Whether it holds only the format's own words, so that nothing is lost with it.
  bool SaysNothing(ReplyEnd end) const;
  // Without the start and the role, which every message has.
  std::string_view AsWritten() const;

 private:
  std::string text_;  // With its markers spelled out.
  bool has_start_ = false;
  bool has_marker_ = false;
};

}  // namespace plimsoll::harmony

#endif  // PLIMSOLL_TEXT_REPLY_HARMONY_HEADER_H_
