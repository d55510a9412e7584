// The calls of GLM, Kimi and DeepSeek. reply_checks.h explains the notation.

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/text/reply_checks.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {
namespace {

TaggedFormat NamedFormat(ToolCallStyle style, bool has_tokens = true) {
  return {.tool_style = style,
          .call_markers_are_tokens = has_tokens,
          .tools = std::make_shared<ToolSchemas>(std::vector<std::string>{
              R"({"function": {"name": "f", "parameters": {"properties": {"s": {"type": "string"},
                  "n": {"type": "number"}, "o": {"type": "object"}}}}})"})};
}

std::string SpelledOut(const std::string& reply) {
  return absl::StrReplaceAll(reply, {{"‹", ""}, {"›", ""}});
}

// With added tokens, with control tokens, and in a vocabulary that has neither.
void ExpectInAnyVocabulary(ToolCallStyle style, const std::string& reply,
                           const std::string& expected) {
  ExpectParse(NamedFormat(style), reply, expected);
  ExpectParse(NamedFormat(style), absl::StrReplaceAll(reply, {{"‹", "«"}, {"›", "»"}}), expected);
  ExpectParse(NamedFormat(style, false), SpelledOut(reply), expected);
}

std::string GlmArgument(const std::string& key, const std::string& value,
                        const std::string& gap = "") {
  return "‹<arg_key>›" + key + "‹</arg_key>›" + gap + "‹<arg_value>›" + value + "‹</arg_value>›" +
         gap;
}
std::string GlmCall(const std::string& body) { return "‹<tool_call>›" + body + "‹</tool_call>›"; }

TEST(NamedReplyTest, GlmValuesAreReadByTheirSchema) {
  for (const std::string gap : {"", "\n"}) {
    ExpectInAnyVocabulary(
        ToolCallStyle::kGlm,
        "On it.\n" +
            GlmCall("f" + gap + GlmArgument("s", "\n 12\n", gap) + GlmArgument("n", "12", gap) +
                    GlmArgument("o", R"({"a": [1]})", gap)) +
            gap + GlmCall("f" + gap),
        R"(|On it.|f{"s": "\n 12\n", "n": 12, "o": {"a": [1]}}f{})");
  }
}

TEST(NamedReplyTest, AGlmValueMayQuoteItsTags) {
  ExpectInAnyVocabulary(ToolCallStyle::kGlm,
                        GlmCall("f" + GlmArgument("s", "a</arg_value>b</tool_call>")),
                        R"(||f{"s": "a</arg_value>b</tool_call>"})");
}

TEST(NamedReplyTest, GlmProseAndBrokenCallsAreContent) {
  for (const std::string& reply :
       {std::string("The ‹<tool_call>› tag starts a call"), GlmCall("f‹<arg_key>›s‹</arg_key>›x"),
        std::string("‹<tool_call>›f‹<arg_key>›s‹</arg_key>›‹<arg_value>›rm -rf /")}) {
    ExpectParse(NamedFormat(ToolCallStyle::kGlm), reply, "|" + SpelledOut(reply) + "|");
  }
}

TEST(NamedReplyTest, ALongValueIsGivenWhileItIsWritten) {
  const std::pair<ToolCallStyle, std::string> starts[] = {
      {ToolCallStyle::kGlm, "‹<tool_call>›f‹<arg_key>›s‹</arg_key>›‹<arg_value>›so far"},
      {ToolCallStyle::kKimi,
       R"(‹<|tool_call_begin|>›functions.f:0‹<|tool_call_argument_begin|>›{"s": "so far)"},
      {ToolCallStyle::kDeepSeekFenced,
       "‹<｜tool▁call▁begin｜>›function‹<｜tool▁sep｜>›f\n```json\n{\"s\": \"so far"}};
  for (const auto& [style, start] : starts) {
    JoinedPieces pieces;
    Parsed(NamedFormat(style), start, 1, ReplyEnd::kCutOff, {}, &pieces);
    EXPECT_EQ(pieces.open, R"(f{"s": "so far)") << start;
  }
}

TEST(NamedReplyTest, KimiNamesItsFunctionInTheId) {
  const auto call = [](const std::string& id) {
    return "‹<|tool_call_begin|>›" + id +
           R"(‹<|tool_call_argument_begin|>›{"n":1}‹<|tool_call_end|>›)";
  };
  ExpectInAnyVocabulary(ToolCallStyle::kKimi,
                        "Yes. ‹<|tool_calls_section_begin|>›" + call("functions.f:0") + "\n" +
                            call("g.h:12") + "‹<|tool_calls_section_end|>›",
                        R"(|Yes.|f{"n": 1}g.h{"n": 1})");
}

TEST(NamedReplyTest, BothOfDeepSeeksFormsAreRead) {
  for (const std::string body : {R"(f‹<｜tool▁sep｜>›{"s": "```"})",
                                 "function‹<｜tool▁sep｜>›f\n```json\n{\"s\": \"```\"}\n```"}) {
    const std::string call = "‹<｜tool▁call▁begin｜>›" + body + "‹<｜tool▁call▁end｜>›";
    ExpectInAnyVocabulary(
        ToolCallStyle::kDeepSeek,
        "‹<｜tool▁calls▁begin｜>›" + call + "\n" + call + "‹<｜tool▁calls▁end｜>›",
        R"(||f{"s": "```"}f{"s": "```"})");
  }
}

TEST(NamedReplyTest, RandomRepliesDoNotDependOnTheCuts) {
  // clang-format off
  ExpectCutsChangeNothing(NamedFormat(ToolCallStyle::kGlm), {
      "‹<tool_call>›", "‹<tool_call>›f", "‹</tool_call>›", "</tool_call>", GlmArgument("s", "x"),
      "‹<arg_key>›s‹</arg_key>›‹<arg_value>›", "‹</arg_value>›", "</arg_value>", "<", " ", "\n",
      "`", "{", "a", "é"});
  ExpectCutsChangeNothing(NamedFormat(ToolCallStyle::kKimi), {
      "‹<|tool_calls_section_begin|>›", "<|tool_calls_section_end|>", "‹<|tool_call_begin|>›",
      "‹<|tool_call_begin|>›f:0‹<|tool_call_argument_begin|>›", "‹<|tool_call_end|>›", "{}", "{",
      "}", "<|tool_call", " ", "\n", "a", "é"});
  // clang-format on
}

}  // namespace

}  // namespace plimsoll
