// gpt-oss's replies. reply_checks.h explains the notation.
#include <memory>
#include <string>
#include <vector>

#include "tests/text/reply_checks.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {
namespace {

HarmonyFormat Harmony() {
  return {.tools = std::make_shared<ToolSchemas>(
              std::vector<std::string>{R"({"function": {"name": "f"}})"})};
}

std::string OnChannel(const std::string& header, const std::string& body) {
  return "«<|channel|>»" + header + "«<|message|>»" + body;
}

constexpr char kNextMessage[] = "«<|end|>»«<|start|>»assistant";

TEST(HarmonyTest, SortsMessagesByChannel) {
  const std::string thought = OnChannel("analysis", "Hm\n") + kNextMessage;
  ExpectParse(Harmony(), thought + OnChannel("final", " Yes <|end|>"), "Hm\n| Yes <|end|>|");
  ExpectParse(Harmony(), OnChannel("final «<|constrain|>»json", "{}"), "|{}|");
  ExpectParse(Harmony(),
              thought + thought + OnChannel("commentary", "Wait.") + kNextMessage +
                  OnChannel("final", "Yes"),
              "Hm\n\n\nHm\n|Wait.\n\nYes|");
  ExpectParse(Harmony(),
              thought + OnChannel("commentary", "On it.") + kNextMessage +
                  OnChannel("commentary to=functions.f", "{}"),
              "Hm\n|On it.|f{}");
}

TEST(HarmonyTest, FindsTheRecipientAnywhereInTheHeader) {
  for (const std::string header :
       {" to=functions.f«<|channel|>»commentary json", "to=functions.f«<|channel|>»commentary",
        "«<|channel|>»commentary to=functions.f «<|constrain|>»json",
        "«<|channel|>»commentary to=functions.f«<|constrain|>»json",
        "«<|channel|>»analysis to=functions.f code", "«<|channel|>»commentary to=f",
        "«<|channel|>»commentary to=functions.f«<|channel|>»commentary",
        "«<|channel|>»commentary to=assistant«<|channel|>»commentary to=functions.f",
        " to=functions.f"}) {
    const std::string call =
        header + R"(«<|message|>»{"z":[1.5,null],"a":"é«<|channel|>»<|call|>"})";
    const std::string expected = R"(|f{"z": [1.5, null], "a": "é<|channel|><|call|>"})";
    ExpectParse(Harmony(), call, "|" + expected);
    ExpectParse(Harmony(), OnChannel("analysis", "Hm") + kNextMessage + call, "Hm|" + expected);
  }
  ExpectParse(Harmony(), OnChannel("analysis to=browser.open", "{}"), "||browser.open{}");
}

TEST(HarmonyTest, ForgivesSlipsThatHaveOneReading) {
  for (const char* body : {R"({"a": 1)", R"({"a": 1}})", "\n{'a': 1,}\n"}) {
    ExpectParse(Harmony(), OnChannel("commentary to=functions.f", body), R"(||f{"a": 1})");
  }
  const std::string bare = OnChannel("commentary to=functions.f", "");
  ExpectParse(Harmony(), bare + "«<|call|>»«<|start|>»assistant" + bare, "||f{}f{}");
  const std::string answer = OnChannel("final", "Yes");
  for (const char* between : {"", "«<|end|>»", "«<|start|>»assistant", "«<|end|>»\n«<|start|>»"}) {
    ExpectParse(Harmony(), OnChannel("analysis", "Hm") + between + answer, "Hm|Yes|");
  }
  ExpectParse(Harmony(), "«<|channel|>»analysis" + answer, "|Yes|");
  ExpectParse(Harmony(), OnChannel("commentary?", "Yes"), "|Yes|");
}

TEST(HarmonyTest, WhatIsNoCallComesOutAsWritten) {
  const std::string start = OnChannel("commentary to=functions.f", "");
  const std::string written = "|<|channel|>commentary to=functions.f<|message|>";
  for (const std::string body :
       {R"({"a": "x)", "[1]", "print(1)", R"({"a": 1} or so)", R"({"a": 1}, "b": 2})"}) {
    ExpectParse(Harmony(), start + body, written + body + "|");
  }
  ExpectParse(Harmony(), start + R"({"a": 1)", written + R"({"a": 1|)", ReplyEnd::kCutOff);
  ExpectParse(Harmony(), start, written + "|", ReplyEnd::kCutOff);
  ExpectParse(Harmony(), start + "{}", "||f{}", ReplyEnd::kCutOff);
  ExpectParse(HarmonyFormat(), start + "{}", written + "{}|");
  ExpectParse(Harmony(), "«<|channel|>»commentary to=func", "|<|channel|>commentary to=func|",
              ReplyEnd::kCutOff);
}

TEST(HarmonyTest, AnAnswerInPlaceOfAHeaderIsKept) {
  for (const char* reply : {" Hello", "to", "final", "to=be or not"})
    ExpectContent(Harmony(), reply);
  ExpectParse(Harmony(), OnChannel("analysis", "Hm") + kNextMessage + "Yes", "Hm|Yes|");
  ExpectParse(Harmony(), "«<|channel|>»final Yes", "|<|channel|>final Yes|");
  ExpectParse(Harmony(), "«<|channel|>»anal", "||", ReplyEnd::kCutOff);
  ExpectParse(Harmony(), OnChannel("analysis", "Hm") + kNextMessage, "Hm||", ReplyEnd::kCutOff);
}

TEST(HarmonyTest, StreamsTextAsSoonAsItIsDecided) {
  EXPECT_EQ(ReplyParser(Harmony()).PushText("Hello").content, "Hello");
  ReplyParser parser(HarmonyFormat{.open_header = "<|channel|>analysis<|message|>"});
  EXPECT_EQ(parser.PushText("a <").reasoning_content, "a <");
  parser.PushToken("<|channel|>", /*is_control=*/true);
  const std::string essay(600, 'a');
  EXPECT_EQ(parser.PushText(essay).content, "<|channel|>" + essay);
}

TEST(HarmonyTest, StopStringsSpareReasoningAndHeaders) {
  const std::string thought = OnChannel("analysis", "in all") + kNextMessage;
  const auto parsed = [](const std::string& reply, const std::string& stop) {
    return Parsed(Harmony(), reply, 1, ReplyEnd::kEndToken, {stop});
  };
  EXPECT_EQ(parsed(thought + OnChannel("final", "Finally"), "al"), "in all|Fin|");
  EXPECT_EQ(parsed(OnChannel("commentary", "a") + kNextMessage + OnChannel("final", "b"), "ab"),
            "|a\n\nb|");
  EXPECT_EQ(parsed(OnChannel("final", "a«<|x|>»b"), "<|x|>"), "|a|");
  EXPECT_EQ(parsed(" to=functions.f«<|message|>»{\"a\": 12}", "2"),
            R"(|to=functions.f<|message|>{"a": 1|)");
}

TEST(HarmonyTest, MarkersMayBeSpelledWhereTheyAreNoTokens) {
  HarmonyFormat format = Harmony();
  format.markers_are_tokens = false;
  ExpectParse(format,
              "<|channel|>analysis<|message|>a <| "
              "b<|end|><|start|>assistant<|channel|>final<|message|>c <|e",
              "a <| b|c <|e|");
}

TEST(HarmonyTest, RandomRepliesDoNotDependOnTheCuts) {
  // clang-format off
  const std::vector<std::string> parts = {
      "«<|start|>»", "«<|channel|>»", "«<|message|>»", "«<|message|>»", "«<|constrain|>»", "«<|end|>»",
      "«<|call|>»", "<|channel|>", "<|message|>", "<|end|>", "<|", "assistant", "analysis", "final",
      OnChannel("analysis", ""), " to=functions.f", "to", R"({"a": 1})", "{", "}", " ", "\n", "a", "é",
      std::string(300, 'b')};
  // clang-format on
  HarmonyFormat format = Harmony();
  ExpectCutsChangeNothing(format, parts);
  format.markers_are_tokens = false;
  ExpectCutsChangeNothing(format, parts);
}

}  // namespace
}  // namespace plimsoll
