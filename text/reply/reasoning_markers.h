#ifndef PLIMSOLL_TEXT_REPLY_REASONING_MARKERS_H_
#define PLIMSOLL_TEXT_REPLY_REASONING_MARKERS_H_

#include <string_view>
#include <vector>

#include "text/reply/reply_format.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// The pairs of tags that a model may put around its reasoning:
//  - those in its template or its vocabulary that are named for thinking, such as [THINK] and
//    [/THINK], or <|START_THINKING|> and <|END_THINKING|>;
//  - whatever its template puts around a past turn's reasoning, which `rendered` shows: it is a
//    conversation whose last turn reasons kSampleReasoning and then says kSampleAnswer;
//  - Gemma 4's <|channel>thought and <channel|>, if either of those has them;
//  - <think> and </think>, which fine-tunes learn without a change to either.
std::vector<ReasoningMarkers> FindReasoningMarkers(std::string_view template_source,
                                                   std::string_view rendered,
                                                   const Tokenizer& tokenizer);

inline constexpr std::string_view kSampleReasoning = "plimsollreasoning";
inline constexpr std::string_view kSampleAnswer = "plimsollanswer";

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_REASONING_MARKERS_H_
