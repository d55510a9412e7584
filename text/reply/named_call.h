// Calls that start with a bare name. GLM writes
//   name<arg_key>key</arg_key><arg_value>value</arg_value>
// with or without line ends between the elements. Its strings are bare, and other values are JSON.
// Kimi, DeepSeek from V3.1 on, and the DeepSeeks before it write, in turn:
//   functions.name:0<|tool_call_argument_begin|>{...}
//   name<｜tool▁sep｜>{...}
//   function<｜tool▁sep｜>name ```json {...} ```

#ifndef PLIMSOLL_TEXT_REPLY_NAMED_CALL_H_
#define PLIMSOLL_TEXT_REPLY_NAMED_CALL_H_

#include <optional>
#include <string_view>

#include "text/reply/reply_text.h"
#include "text/reply/tool_calls.h"
#include "text/reply/xml_call.h"

namespace plimsoll {

inline constexpr std::string_view kGlmCallCloser = "</tool_call>";
inline constexpr std::string_view kGlmKeyOpener = "<arg_key>";
inline constexpr std::string_view kGlmKeyCloser = "</arg_key>";
inline constexpr std::string_view kGlmValueOpener = "<arg_value>";
inline constexpr std::string_view kGlmValueCloser = "</arg_value>";
inline constexpr std::string_view kKimiNameStart = "functions.";

// Whether what follows an opener starts as GLM's call does, and not as prose about the tag.
Match StartsGlmCall(std::string_view body);

// Takes a call, up to its closer, off the front of `rest`, which is a part of `text`.
std::optional<XmlCall> TakeGlmCall(std::string_view& rest, const ReplyText& text,
                                   const ToolSchemas& tools, bool is_final);

// Takes <arg_key>key</arg_key><arg_value>. Empty if that is not all there.
std::string_view TakeGlmKey(std::string_view& rest);

// For a syntax with a name_closer: takes all that comes before the JSON. Empty if it is not there.
std::string_view TakeMarkedName(std::string_view& rest, const CallSyntax& syntax);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_NAMED_CALL_H_
