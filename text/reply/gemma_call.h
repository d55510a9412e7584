#ifndef PLIMSOLL_TEXT_REPLY_GEMMA_CALL_H_
#define PLIMSOLL_TEXT_REPLY_GEMMA_CALL_H_

#include <optional>
#include <string_view>

#include "text/jinja/value.h"
#include "text/reply/reply_text.h"

namespace plimsoll {

inline constexpr std::string_view kGemmaCallStart = "call:";
inline constexpr std::string_view kGemmaCallCloser = "<tool_call|>";
inline constexpr std::string_view kGemmaQuote = R"(<|"|>)";

struct GemmaCall {
  std::string_view name;
  jinja::Value arguments;
};

// Takes call:name{key:<|"|>text<|"|>,list:[1,{on:true}]} off the front of `text`, which is a part
// of `reply`. Strings have no escapes. Brackets that are still open are closed at the call's
// closer, and at the end of the text if `is_final`. Throws jinja::Error if the values are nested
// too deeply.
//
// On failure `text` is unchanged.
std::optional<GemmaCall> TakeGemmaCall(std::string_view& text, const ReplyText& reply,
                                       bool is_final);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_GEMMA_CALL_H_
