// The grammars of GLM's, Kimi's and DeepSeek's calls.

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"
#include "tests/text/byte_grammar.h"

namespace plimsoll {
namespace {

TEST(NamedCallsTest, EachIsHeldToItsTemplatesLayoutAndItsSchema) {
  const std::string tool = R"({"function": {"name": "get", "parameters": {"required": ["n"],
      "properties": {"s": {"type": "string"}, "n": {"type": "integer"}}}}})";
  const std::pair<ToolCallStyle, std::string> replies[] = {
      {ToolCallStyle::kGlm,
       "\n<tool_call>get\n<arg_key>s</arg_key>\n<arg_value>a<b</arg_value>\n<arg_key>n</"
       "arg_key>\n<arg_value>77</arg_value>\n</tool_call>"},
      {ToolCallStyle::kGlm,
       "<tool_call>get<arg_key>n</arg_key><arg_value>77</arg_value></tool_call>"},
      {ToolCallStyle::kKimi,
       "<|tool_calls_section_begin|><|tool_call_begin|>functions.get:3<|tool_call_argument_begin|>{"
       "\"n\": 77}<|tool_call_end|><|tool_calls_section_end|>"},
      {ToolCallStyle::kDeepSeek,
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get<｜tool▁sep｜>{\"n\": "
       "77}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {ToolCallStyle::kDeepSeekFenced,
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get\n```json\n{\"n\": "
       "77}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"}};
  const ByteGrammars grammars;
  for (const auto& [style, reply] : replies) {
    ASSERT_OK_AND_ASSIGN(const GrammarSource source,
                         grammars.Write({}, {tool}, TaggedFormat{.tool_style = style}));
    ASSERT_OK_AND_ASSIGN(const Grammar grammar, grammars.compiler.Compile(source));
    EXPECT_TRUE(grammars.Matches(grammar, reply)) << reply;
    EXPECT_FALSE(grammars.Matches(grammar, absl::StrReplaceAll(reply, {{"77", "7.5"}}))) << reply;
    EXPECT_FALSE(grammars.Matches(grammar, absl::StrReplaceAll(reply, {{"get", "put"}}))) << reply;
  }
}

}  // namespace

}  // namespace plimsoll
