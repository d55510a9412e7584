// Reasoning in tags, and calls in JSON and XML. reply_checks.h explains the notation.
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "tests/support/status_matchers.h"
#include "tests/text/reply_checks.h"
#include "text/reply/reply_parser.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {
namespace {

using enum ToolCallStyle;
using enum ReplyEnd;

const ReasoningMarkers kThink = {"<think>", "</think>"};
const ReasoningMarkers kThinkTokens = {"<think>", "</think>", /*closer_is_token=*/true};
constexpr char kTwoStrings[] =
    R"({"properties": {"a": {"type": "string"}, "b": {"type": "string"}}})";

// With the tools f, which takes `parameters`, and g.
TaggedFormat WithTools(ToolCallStyle style, bool has_tokens = false,
                       const std::string& parameters = kTwoStrings) {
  const std::vector<std::string> tools = {
      R"({"function": {"name": "f", "parameters": )" + parameters + "}}",
      R"({"function": {"name": "g"}})"};
  return {.tool_style = style,
          .call_markers_are_tokens = has_tokens,
          .tools = std::make_shared<ToolSchemas>(tools),
          .reasoning = {has_tokens ? kThinkTokens : kThink}};
}

TEST(ReasoningTest, IsTheBlockThatLeads) {
  const TaggedFormat chat = {.reasoning = {kThink}};
  ExpectParse(chat, "\n<think>\na < b\n\nc\n</think>\n\nYes \n", "a < b\n\nc|Yes \n|");
  ExpectParse(chat, "<think>\n\n</think>\n\nYes", "|Yes|");
  ExpectParse(chat, "<think>cut short </thi", "cut short </thi||");
  ExpectContent(chat, " Write <think>a</think>");
  ExpectContent(chat, " <thin");
  ExpectContent({}, "<think>a</think><tool_call>{}</tool_call>");
}

TEST(ReasoningTest, MayBeOpenedByThePrompt) {
  const TaggedFormat chat = {.reasoning = {kThinkTokens}, .open_reasoning = kThinkTokens};
  ExpectParse(chat, "Hm‹</think>›Yes", "Hm|Yes|");
  ExpectParse(chat, "‹<think>›\nHm‹</think>›Yes", "Hm|Yes|");
  ExpectParse(chat, "\n‹</think>›\nYes", "|Yes|");
}

TEST(ReasoningTest, ASpelledCloserCountsOnlyIfTheTokenNeverComes) {
  const TaggedFormat chat = {.reasoning = {kThinkTokens}};
  ExpectParse(chat, "‹<think>›End with </think> ok‹</think>›Yes", "End with </think> ok|Yes|");
  ExpectParse(chat, "‹<think>›Hm\n</think>\nYes", "Hm|Yes|");
  ExpectParse(chat, "‹<think>›End with </think> an", "End with </think> an||", kCutOff);
}

TEST(ReasoningTest, ControlTokensMarkItAnywhere) {
  const TaggedFormat chat = {.reasoning = {kThink, {"[THINK]", "[/THINK]", true}}};
  ExpectParse(chat, "«[THINK]»5?«[/THINK]»4«[INST]»", "5?|4|");
  ExpectParse(chat, "So «[THINK]»5?«[/THINK]»4«[/THINK]»", "5?|So 4|");
}

TEST(ReasoningTest, EndsAtCallsOnlyIfTheReplyEndsInThem) {
  const TaggedFormat format = WithTools(kHermes, true);
  const std::string call = R"(‹<tool_call>›{"name": "g"}‹</tool_call>›)";
  const std::string text = R"(<tool_call>{"name": "g"}</tool_call>)";
  ExpectParse(format, "‹<think>›Hm\n" + call + call, "Hm||g{}g{}");
  ExpectParse(format, "‹<think>›" + call + "? No‹</think>›Yes", text + "? No|Yes|");
  ExpectParse(format, "‹<think>›" + call + "? Yes\n" + call, text + "? Yes||g{}");
  ExpectParse(format, "‹<think>›" + call, text + "||", kCutOff);
}

TEST(JsonCallTest, ReadsHermesCalls) {
  const TaggedFormat format = WithTools(kHermes);
  ExpectParse(
      format,
      "<think>Hm</think>Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\":1,"
      "\"a\":\"\\\"</tool_call>\"}}\n</tool_call>\n<tool_call>{\"name\": \"h\"}</tool_call>\n",
      R"(Hm|Wait.|f{"z": 1, "a": "\"</tool_call>"}h{})");
  ExpectParse(format, R"(<tool_call>{"name": "f", "arguments": "{\"n\": 99999999999999999999}"})",
              R"(||f{"n": 99999999999999999999})");
  ExpectParse(format, R"(<tool_call>{oops}</tool_call><tool_call>{"name": "g"}</tool_call>)",
              "|<tool_call>{oops}</tool_call>|g{}");
  ExpectContent(format, "a\n<tool_call>{\"name\": oops}</tool_call> b");
  ExpectContent(format, "a <tool_ ");
}

TEST(JsonCallTest, ForgivesSlipsThatHaveOneReading) {
  const TaggedFormat format = WithTools(kHermes, true);
  for (const std::string body : {
           R"({"name": "f", "arguments": {"a": "x"})",
           R"({"name": "f", "arguments": {"a": "x"}}})",
           R"({{"name": "f", "arguments": {"a": "x"}}})",
           R"({"name": "f", "arguments": {"a": "x",},})",
           R"({'name': 'f', 'arguments': {'a': 'x'}})",
           R"({name: "f", arguments: {a: "x"}})",
           R"({"arguments": {"a": "x"}, "name": "functions.f"})",
           R"({"name": "f", "a": "x"})",
           R"({"function": "f", "args": {"a": "x"}})",
           R"({"type": "function", "function": {"name": "f", "arguments": "{\"a\": \"x\"}"}})",
           R"([{"name": "f", "parameters": {"a": "x"}}])",
           "```json\n{\"name\": \"f\", \"arguments\": {\"a\": \"x\"}}\n```",
           "<function=f>\n<parameter=a>\nx\n</parameter>\n</function>",
           R"(<function=f>{"a": "x"}</function>)",
       }) {
    ExpectParse(format, "‹<tool_call>›\n" + body + "\n‹</tool_call>›", R"(||f{"a": "x"})");
    ExpectParse(format, "‹<tool_call>›" + body, R"(||f{"a": "x"})");
  }
  const auto with = [](const std::string& value) {
    return R"(‹<tool_call>›{"name": "f", "arguments": {"a": )" + value + "}}‹</tool_call>›";
  };
  ExpectParse(format, with("\"1\n\t2\""), R"(||f{"a": "1\n\t2"})");
  ExpectParse(format, with(R"("\d+ isn\'t")"), R"(||f{"a": "\\d+ isn't"})");
  ExpectParse(format, with(R"([True, None, '"'])"), R"(||f{"a": [true, null, "\""]})");
}

TEST(JsonCallTest, ForgivesMissingAndSurplusMarkers) {
  const TaggedFormat format = WithTools(kHermes, true);
  const std::string g = R"({"name": "g", "arguments": {}})";
  for (const std::string& reply :
       {g, g + "\n‹</tool_call>›", "```json\n" + g + "\n```", "<tools>\n" + g + "\n</tools>",
        "<tool_call>" + g + "</tool_call>", "‹<tool_call>›\n‹<tool_call>›" + g + "‹</tool_call>›",
        "‹<tool_call>›" + g + "‹</tool_call>›\n‹</tool_call>›",
        "‹<tool_call>›" + g + "‹<tool_call>›"}) {
    ExpectParse(format, reply, "||g{}");
  }
  ExpectParse(format, "On it.\n" + g + "\n‹</tool_call>›", "|On it.|g{}");
  ExpectParse(format, "‹<tool_call>›" + g + "\n‹<tool_call>›" + g + "‹</tool_call>›", "||g{}g{}");
}

TEST(JsonCallTest, LeavesExamplesAndAnswersAlone) {
  const TaggedFormat format = WithTools(kHermes, true);
  const std::string g = R"({"name": "g", "arguments": {}})";
  for (const std::string& reply :
       {"Write <tool_call>" + g + "</tool_call>", "Like this:\n" + g, g + " is a call.",
        "Like this:\n```\n" + g + "\n</tool_call>\n```", std::string(R"({"name": "f", "age": 3})"),
        std::string(R"({"name": "other", "arguments": {}})"),
        std::string("Use `<function=g></function>`."), std::string("The ‹<tool_call>› tag")}) {
    ExpectContent(format, reply);
  }
}

TEST(JsonCallTest, NeverGuessesAnArgument) {
  const TaggedFormat format = WithTools(kHermes, true);
  const std::string start = R"(‹<tool_call>›{"name": "f", "arguments": {"a": )";
  for (const char* rest : {"", R"("unfinished)", R"("x",)", "[",
                           R"("say "hi" now"}}‹</tool_call>›)", R"("x = "}} more"}}‹</tool_call>›)",
                           R"("x"}}, "b": "y"}‹</tool_call>›)", R"("C:\new\dir"}}‹</tool_call>›)",
                           "1 2}}‹</tool_call>›", R"("s = 'it\'s'"}}‹</tool_call>›)"}) {
    ExpectContent(format, start + rest);
  }
  ExpectContent(format, start + "12", kCutOff);
  ExpectContent(format, start + R"("x"})", kCutOff);
  ExpectParse(format, start + R"("x"}})", R"(||f{"a": "x"})", kCutOff);
  EXPECT_EQ(Parsed(format, start + "12345}}", 1, kEndToken, {"4"}).back(), '|');
}

TEST(JsonCallTest, ReadsLlama3Calls) {
  const TaggedFormat format = WithTools(kLlama3, true);
  const std::string call = R"({"name": "h", "parameters": {"a": "};"}})";
  ExpectParse(format, "\n" + call, R"(||h{"a": "};"})");
  ExpectParse(format, "«<|python_tag|>»" + call + "; " + call, R"(||h{"a": "};"}h{"a": "};"})");
  ExpectParse(format, R"(<function=f>{"a": "x"}</function>)", R"(||f{"a": "x"})");
  ExpectContent(format, R"({"name": "Ada", "born": 1815})");
  ExpectContent(format, R"({"name": "Ada"})");
  ExpectContent(format, "Like this: " + call);
  ExpectParse(format, "«<|python_tag|>»print(1)", "|<|python_tag|>print(1)|");
}

TEST(JsonCallTest, ReadsMistralCalls) {
  const TaggedFormat format = WithTools(kMistral, true);
  ExpectParse(format,
              R"(«[TOOL_CALLS]» [{"name": "f", "arguments": {"a": "[ARGS]"}, "id": "123456789"},)"
              R"( {"name": "g", "arguments": {}}])",
              R"(||f{"a": "[ARGS]"}g{})");
  ExpectParse(
      format,
      R"(On it«[TOOL_CALLS]»f«[CALL_ID]»123456789«[ARGS]»{"a": 1}«[TOOL_CALLS]»g«[ARGS]»{})",
      R"(|On it|f{"a": 1}g{})");
  for (const char* reply : {"«[TOOL_CALLS]»g{}", "g«[ARGS]»{}", "[TOOL_CALLS]g[ARGS]{}",
                            R"([{"name": "g", "arguments": {}}])"}) {
    ExpectParse(format, reply, "||g{}");
  }
  ExpectParse(format, "«[TOOL_CALLS]»g«[ARGS]»{}\n\nDone.", "|Done.|g{}");
  ExpectParse(format, "«[TOOL_CALLS]»f«[ARGS]»«[TOOL_CALLS]»g«[ARGS]»{}",
              "|[TOOL_CALLS]f[ARGS]|g{}");
  ExpectContent(format, "good [ARGS] and [TOOL_CALLS]g[ARGS]{}");
  ExpectContent(WithTools(kMistral), "[TOOL_CALLS][][TOOL_CALLS]");
}

std::string XmlCallOf(const std::string& parameters) {
  return "‹<tool_call>›\n<function=f>\n" + parameters + "</function>\n‹</tool_call>›";
}

TEST(XmlCallTest, ForgivesMissingAndMisspelledTags) {
  const TaggedFormat format = WithTools(kQwenXml, true);
  const std::string a = "<parameter=a>\nx\n";
  const std::string b = "<parameter=b>\ny\n";
  const std::string both = a + "</parameter>\n" + b + "</parameter>\n";
  const std::string expected = R"(f{"a": "x", "b": "y"})";
  std::vector<std::string> replies = {
      "<function=f>\n" + both + "</function>\n‹</tool_call>›",
      "<function=f>\n" + both + "</function>",
      "‹<tool_call>›\n<function=f>\n" + both + "‹</tool_call>›",
      "‹<tool_call>›\n<function=f>\n" + both,
      "‹<tool_call>›\n<function=f>\n" + a + b + "‹</tool_call>›",
      XmlCallOf("<parameter=a>x<parameter=b>y</parameter>"),
      XmlCallOf(R"(<parameter name="a">x</parameter><parameter="b">y</parameter>)"),
      XmlCallOf(a + "</a>\n" + b + "</b>\n"),
      XmlCallOf("<parameter=a>\r\nx\r\n</parameter>" + b + "</parameter>")};
  for (const std::string closer : {"", "</parameter/>\n", "</parameter1>\n", "</parameter\n",
                                   "</parameter>\n</parameter>\n"}) {
    replies.push_back(XmlCallOf(a + closer + b + "</parameter>\n"));
    replies.push_back(XmlCallOf(a + "</parameter>\n" + b + closer));
  }
  for (const std::string& reply : replies) {
    ExpectParse(format, reply, "||" + expected);
    ExpectParse(format, "On it. " + reply, "|On it.|" + expected);
  }
  ExpectParse(format, XmlCallOf(a + b) + "\n" + XmlCallOf(both), "||" + expected + expected);
  ExpectParse(format, XmlCallOf(both + "</function>\n<function=g>\n"), "||" + expected + "g{}");
  ExpectParse(format, "<function=f>" + both + "</function>\nDone.", "|Done.|" + expected);
}

TEST(XmlCallTest, AValueMayHoldAnyTag) {
  const TaggedFormat format = WithTools(kQwenXml, true);
  for (const std::string value :
       {"Ends with ‹</tool_call>› alone.", "Ends with </parameter> here.", "Then </function> too",
        "Use <parameter=b>1</parameter> so", "A lone <parameter= in prose",
        "</parameter></function></tool_call> and on",
        "<parameter name='x'>1</parameter><parameter name='y'>2</parameter>",
        "‹<tool_call>›<function=g><parameter=b>1</parameter></function>‹</tool_call>›"}) {
    const std::string plain = Parsed({}, value, 1);
    ExpectParse(format,
                XmlCallOf("<parameter=a>\n" + value + "\n</parameter>\n<parameter=b>y</parameter>"),
                R"(||f{"a": ")" + plain.substr(1, plain.size() - 2) + R"(", "b": "y"})");
  }
}

TEST(XmlCallTest, NeverGuessesAnArgument) {
  const TaggedFormat format = WithTools(kQwenXml, true);
  for (const char* parameters :
       {"stray", "<parameter=a>\nx\n<parameter=unknown>\ny\n</parameter>\n",
        "<parameter=a>\nx\n</parameter>\nstray\n<parameter=b>\ny\n</parameter>\n",
        "<parameter=a>x</parameter><parameter=a>y</parameter>", "<parameter=\nx\n</parameter>\n",
        "<parameter=a: x\n</parameter>\n", "<parameter=a>\nx\n</parameter>\n<b>\ny\n</parameter>\n",
        "<parameter=a>\nx\n</parameter>\nparam=b>\ny\n</parameter>\n",
        "<parameter=a>\nx\n</param>\n", "<parameter=a>x</parameter></parameter>"}) {
    ExpectContent(format, XmlCallOf(parameters));
  }
  const std::string start = "‹<tool_call>›\n<function=f>\n<parameter=a>\n";
  ExpectContent(format, start + "rm -rf /");
  ExpectContent(format, start + "x\n</parameter>\n", kCutOff);
  ExpectContent(format, start + "Say ‹<tool_call>›<function=g></function>‹</tool_call>› or",
                kCutOff);
}

TEST(XmlCallTest, TypesValuesByTheWholeSchema) {
  const struct {
    std::string schema, text, value;
  } cases[] = {
      {R"({"type": "string"})", "12", R"("12")"},
      {R"({"type": "string"})", "null", R"("null")"},
      {R"({"type": "string"})", " 5\" <b> ", R"(" 5\" <b> ")"},
      {R"({"type": "integer"})", " 12 ", "12"},
      {R"({"type": "integer"})", "5.0", "5"},
      {R"({"type": "integer"})", R"("5")", "5"},
      {R"({"type": "integer"})", "many", R"("many")"},
      {R"({"type": "number"})", "2.5", "2.5"},
      {R"({"type": "boolean"})", "True", "true"},
      {R"({"type": "boolean"})", "FALSE", "false"},
      {R"({"type": "array"})", "['a', None]", R"(["a", null])"},
      {R"({"type": ["string", "null"]})", "None", "null"},
      {R"({"type": ["string", "number"]})", "1.10", R"("1.10")"},
      {R"({"type": ["string", "number"]})", "7", "7"},
      {R"({"type": "string", "nullable": true})", "null", "null"},
      {R"({"anyOf": [{"type": "string"}, {"type": "null"}]})", "null", "null"},
      {R"({"oneOf": [{"type": "string"}, {"type": "null"}]})", "90210", R"("90210")"},
      {R"({"allOf": [{"$ref": "#/$defs/Zip"}, {"minLength": 1}]})", "90210", R"("90210")"},
      {R"({"anyOf": [{"$ref": "#/$defs/Zip"}, {"type": "object"}]})", "{}", "{}"},
      {R"({"$ref": "#/$defs/Loop"})", "1", "1"},
      {R"({"enum": ["1", 2]})", "1", R"("1")"},
      {R"({"enum": ["1", 2]})", "2", "2"},
      {R"({"enum": ["None", "All", null]})", "None", R"("None")"},
      {R"({"const": "true"})", "true", R"("true")"},
      {"{}", "[1]", "[1]"},
      {"{}", "{a: 1,}", R"("{a: 1,}")"},
      {"{}", "007", R"("007")"},
  };
  for (const auto& [schema, text, value] : cases) {
    const std::string definitions =
        R"("$defs": {"Zip": {"type": "string"}, "Loop": {"$ref": "#/$defs/Loop"}, "Arguments": )"
        R"({"properties": {"a": )" +
        schema + "}}}";
    for (const std::string& root :
         {R"("properties": {"a": )" + schema + "}", R"("additionalProperties": )" + schema,
          std::string(R"("oneOf": [{"$ref": "#/$defs/Arguments"}])")}) {
      SCOPED_TRACE(root);
      ExpectParse(WithTools(kQwenXml, true, "{" + root + ", " + definitions + "}"),
                  XmlCallOf("<parameter=a>\n" + text + "\n</parameter>\n"),
                  R"(||f{"a": )" + value + "}");
    }
  }
}

TEST(ReplyParserTest, StreamsTextAsSoonAsItIsDecided) {
  ReplyParser parser(WithTools(kHermes));
  EXPECT_EQ(parser.PushText("<think>a").reasoning_content, "a");
  EXPECT_EQ(parser.PushText("</think>b <").content, "b");
  EXPECT_EQ(parser.PushText("3 <tool_call> is").content, " <3 <tool_call> is");
  EXPECT_EQ(parser.PushText(R"(<tool_call>{"name": "f"}</tool_call>)").tool_calls.size(), 1);
  EXPECT_EQ(parser.PushText("Done").content, "Done");
}

TEST(ReplyParserTest, RandomRepliesDoNotDependOnTheCuts) {
  // clang-format off
  const std::vector<std::string> parts = {
      "<think>", "</think>", "‹<think>›", "‹</think>›", "«</think>»", "<tool_call>", "</tool_call>",
      "‹<tool_call>›", "‹</tool_call>›", "[TOOL_CALLS]", "«[TOOL_CALLS]»", "<|python_tag|>",
      R"({"name": "f", "arguments": {}})", "<function=f>", "</function>", "<parameter=a>",
      "</parameter>", "f[ARGS]{}", "```", "\"", "\\", "{", "}", "<", " ", "\n", "a", "é"};
  // clang-format on
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    TaggedFormat format = WithTools(static_cast<ToolCallStyle>(round % 6), random() % 2 == 0);
    if (random() % 4 == 0) format.open_reasoning = format.reasoning[0];
    const ReplyEnd end = random() % 4 == 0 ? kCutOff : kEndToken;
    std::string reply;
    for (int count = 1 + round % 9; count > 0; --count) reply += parts[random() % parts.size()];
    ASSERT_EQ(Parsed(format, reply, 1 + random() % 7, end), Parsed(format, reply, 1000, end))
        << reply;
  }
}

}  // namespace
}  // namespace plimsoll
