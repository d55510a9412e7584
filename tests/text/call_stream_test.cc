// A call's arguments while they are written. reply_checks.h explains the notation, and checks for
// every other test that the pieces add up to the whole calls.
#include <memory>
#include <string>
#include <vector>

#include "tests/text/reply_checks.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {
namespace {

ReplyFormat WritingFormat(ToolCallStyle style) {
  const auto tools = std::make_shared<ToolSchemas>(std::vector<std::string>{
      R"({"function": {"name": "write", "parameters": {"properties": {"mode": {"type": "array"},
          "text": {"type": "string"}, "note": {"type": ["string", "null"]}}}}})"});
  if (style == ToolCallStyle::kNone) return HarmonyFormat{.tools = tools};
  return TaggedFormat{.tool_style = style, .call_markers_are_tokens = true, .tools = tools};
}

// What a client has of a call once the model has written `start`, however that was cut.
std::string DraftOf(ToolCallStyle style, const std::string& start) {
  JoinedPieces bytes, whole;
  Parsed(WritingFormat(style), start, 1, ReplyEnd::kCutOff, {}, &bytes);
  Parsed(WritingFormat(style), start, 1000, ReplyEnd::kCutOff, {}, &whole);
  EXPECT_EQ(bytes.open, whole.open);
  return bytes.open;
}

TEST(CallStreamTest, EveryFormatGivesAStringWhileItIsWritten) {
  using enum ToolCallStyle;
  const std::string json = R"({"mode":[1,true],"text":"<b>\u00e9\ud83e\udd99\n\"so)";
  const std::string raw = "<b>é🦙\n\"so";
  const std::string xml =
      "<function=write>\n<parameter=mode>\n[1,true]\n</parameter>\n<parameter=text>\n" + raw;
  const struct {
    ToolCallStyle style;
    std::string start, end;
  } cases[] = {
      {kHermes, R"(‹<tool_call>›{"name": "write", "arguments": )" + json, "\"}}‹</tool_call>›"},
      {kLlama3, R"({"name": "write", "parameters": )" + json, "\"}}"},
      {kLlama3, R"(«<|python_tag|>»{"type": "function", "name": "write", "parameters": )" + json,
       "\"}}"},
      {kLlama3, "<function=write>" + json, "\"}</function>"},
      {kMistral, R"(«[TOOL_CALLS]»[{"name": "write", "arguments": )" + json, "\"}}]"},
      {kMistral, "«[TOOL_CALLS]»write«[CALL_ID]»123456789«[ARGS]»" + json, "\"}"},
      {kQwenXml, "‹<tool_call>›\n" + xml, "\n</parameter>\n</function>\n‹</tool_call>›"},
      {kQwenXml, xml, "\n</parameter>\n</function>"},
      {kGemma4, "«<|tool_call>»call:write{mode:[1,true],text:«<|\"|>»" + raw,
       "«<|\"|>»}«<tool_call|>»"},
      {kNone, "«<|channel|>»commentary to=functions.write«<|message|>»" + json, "\"}"},
  };
  const std::string expected = R"(write{"mode": [1, true], "text": "<b>é🦙\n\"so)";
  for (const auto& [style, start, end] : cases) {
    EXPECT_EQ(DraftOf(style, start), expected) << start;
    ExpectParse(WritingFormat(style), start + end, "||" + expected + "\"}");
  }
}

TEST(CallStreamTest, AnXmlValueWaitsWhileItsTypeOrItsEndIsInDoubt) {
  const auto draft = [](const std::string& parameters) {
    return DraftOf(ToolCallStyle::kQwenXml,
                   "‹<tool_call>›<function=write><parameter=" + parameters);
  };
  EXPECT_EQ(draft("note>\nnull"), R"(write{"note": )");
  EXPECT_EQ(draft("note>\nnull and void"), R"(write{"note": "null and void)");
  EXPECT_EQ(draft("text>\r\na\r\n\r\n</param"), R"(write{"text": "a\r\n)");
  EXPECT_EQ(draft("text>a</parameter> or b"), R"(write{"text": "a)");
}

TEST(CallStreamTest, ABrokenCallIsNeverFinished) {
  const std::string start = R"(‹<tool_call>›{"name": "write", "arguments": {"text": )";
  for (const char* rest : {R"("say "hi" now"}}‹</tool_call>›)", R"("x"}}, "b": "y"}‹</tool_call>›)",
                           R"("C:\new\dir"}}‹</tool_call>›)"}) {
    JoinedPieces pieces;
    Parsed(WritingFormat(ToolCallStyle::kHermes), start + rest, 1, ReplyEnd::kEndToken, {},
           &pieces);
    EXPECT_EQ(pieces.whole, "");
    EXPECT_TRUE(pieces.open.starts_with("write{"));
    EXPECT_EQ(pieces.open.find('}'), std::string::npos) << pieces.open;
  }
}

TEST(CallStreamTest, WhatMayBeNoCallIsNotDrafted) {
  EXPECT_EQ(DraftOf(ToolCallStyle::kHermes, R"({"name": "write", "arguments": {"text": "a)"), "");
  EXPECT_EQ(DraftOf(ToolCallStyle::kLlama3, R"({"name": "Ada", "parameters": {"text": "a)"), "");
}

}  // namespace
}  // namespace plimsoll
