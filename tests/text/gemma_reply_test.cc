// Gemma 4's replies. reply_checks.h explains the notation; ¦ is short for its quote token.
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/text/reply_checks.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {
namespace {

TaggedFormat Gemma() {
  return {.tool_style = ToolCallStyle::kGemma4,
          .call_markers_are_tokens = true,
          .tools = std::make_shared<ToolSchemas>(
              std::vector<std::string>{R"({"function": {"name": "f"}})"}),
          .reasoning = {{"<|channel>", "<channel|>", /*closer_is_token=*/true, "thought"}}};
}

std::string Quoted(const std::string& text) {
  return absl::StrReplaceAll(text, {{"¦", "«<|\"|>»"}});
}
std::string OpenCall(const std::string& body) { return "«<|tool_call>»" + Quoted(body); }
std::string WholeCall(const std::string& body) { return OpenCall(body) + "«<tool_call|>»"; }

// All of it comes out as content, with its markers spelled.
void ExpectWritten(const std::string& reply, ReplyEnd end = ReplyEnd::kEndToken) {
  ExpectParse(Gemma(), reply, "|" + absl::StrReplaceAll(reply, {{"«", ""}, {"»", ""}}) + "|", end);
}

TEST(GemmaReplyTest, TheThoughtChannelIsReasoning) {
  ExpectParse(Gemma(), "«<|channel>»thought\nHm <channel|>\n«<channel|>»Yes", "Hm <channel|>|Yes|");
  ExpectParse(Gemma(), "«<|channel>»thought«<channel|>»Yes", "|Yes|");
  ExpectParse(Gemma(), "«<|channel>»thoughts differ«<channel|>»Yes", "thoughts differ|Yes|");
  ExpectParse(Gemma(), "So «<|channel>»thought\nHm«<channel|>»yes«<channel|>»", "Hm|So yes|");
  ExpectParse(Gemma(), "thought\nis free", "|thought\nis free|");
  ExpectParse(Gemma(), "«<|channel>»thou", "||", ReplyEnd::kCutOff);
  ExpectParse(Gemma(), "«<|channel>»thought\nHm" + WholeCall("call:f{}"), "Hm||f{}");
  TaggedFormat opened = Gemma();
  opened.open_reasoning = opened.reasoning[0];
  ExpectParse(opened, "thought it so«<channel|>»Yes", "thought it so|Yes|");
  ExpectParse(opened, "«<|channel>»thought\nHm«<channel|>»Yes", "Hm|Yes|");
}

TEST(GemmaReplyTest, ArgumentsBecomeJson) {
  for (const auto& [written, json] : std::vector<std::pair<std::string, std::string>>{
           {"{}", "{}"},
           {"{z:-1.5e-07,a:99999999999999999999}", R"({"z": -1.5e-07, "a": 99999999999999999999})"},
           {"{a:[true,False,null,None,¦12¦,¦¦]}", R"({"a": [true, false, null, null, "12", ""]})"},
           {"{a:{b:[{},[]],¦c:d¦:1}}", R"({"a": {"b": [{}, []], "c:d": 1}})"},
           {"{$ref:1,größe in m:2,a.b-c:3}", R"({"$ref": 1, "größe in m": 2, "a.b-c": 3})"},
           {"{a:¦ C:\\new \"x\",b:{\n¦}", R"({"a": " C:\\new \"x\",b:{\n"})"},
           {"{a:¦<|\"|>}«<tool_call|>»«<|tool_call>»¦}",
            R"({"a": "<|\"|>}<tool_call|><|tool_call>"})"},
       }) {
    ExpectParse(Gemma(), WholeCall("call:f" + written), "||f" + json);
  }
  ExpectParse(Gemma(), "On it.\n" + WholeCall("call:f{}") + WholeCall("call:a:b-c.d{}"),
              "|On it.|f{}a:b-c.d{}");
}

TEST(GemmaReplyTest, ForgivesSlipsThatHaveOneReading) {
  for (const std::string body :
       {"call:f{a:¦x¦", "call:f{a:¦x¦}}", "call:f{a:¦x¦,}", "\ncall: f {\n  a : ¦x¦\n}\n",
        "f{a:¦x¦}", "call:f{a:x}", "call:f{a:'x'}", R"(call:f{"a":"x"})", R"(call:f{{"a": "x"}})",
        R"(call:f{a:<|"|>x<|"|>})", R"({"name": "f", "arguments": {"a": "x"}})"}) {
    ExpectParse(Gemma(), WholeCall(body), R"(||f{"a": "x"})");
    ExpectParse(Gemma(), OpenCall(body), R"(||f{"a": "x"})");
  }
  ExpectParse(Gemma(), WholeCall("call:f"), "||f{}");
  ExpectParse(Gemma(), OpenCall("call:f{}") + WholeCall("call:f{}call:f{}"), "||f{}f{}f{}");
  ExpectParse(Gemma(), "call:f{}«<tool_call|>»", "||f{}");
  for (const char* prose :
       {"call: 555", "call:other{}", "Write <|tool_call>call:f{}<tool_call|>"}) {
    ExpectContent(Gemma(), prose);
  }
}

TEST(GemmaReplyTest, NeverGuessesAnArgument) {
  for (const std::string arguments :
       {"{", "{a:", "{a:1,", "{a:¦ls}", "{a:ls¦}", "{a:rm -rf}", "{a:1,000}", "{a:b:c}",
        "{a:1,a:2}", "{a:1},b:2}", "{a:[1}", "{a:¦x¦¦y¦}", "(a=1)", R"({a:"say "hi""})"}) {
    ExpectWritten(WholeCall("call:f" + arguments));
    ExpectWritten(OpenCall("call:f" + arguments));
  }
  ExpectWritten(WholeCall("call:f{a:" + std::string(9999, '[')));
  ExpectParse(Gemma(), WholeCall("call:f{a}") + WholeCall("call:f{}"),
              "|<|tool_call>call:f{a}<tool_call|>|f{}");
}

TEST(GemmaReplyTest, ACallThatIsCutOffAnywhereIsContent) {
  std::string reply = "«<|tool_call>»";
  for (const char* token :
       {"call", ":", "f", "{", "a", ":[", "1", "2", ",", "¦", "x}", "¦", "]", "}"}) {
    ExpectWritten(reply, ReplyEnd::kCutOff);
    reply += Quoted(token);
  }
  ExpectParse(Gemma(), reply, R"(||f{"a": [12, "x}"]})", ReplyEnd::kCutOff);
}

TEST(GemmaReplyTest, RandomRepliesDoNotDependOnTheCuts) {
  // clang-format off
  const std::vector<std::string> parts = {
      "«<|channel>»", "«<channel|>»", "<channel|>", "thought", "«<|tool_call>»", "«<tool_call|>»",
      "<|tool_call>", "<tool_call|>", OpenCall("call:f{a:"), "call:f{}", "call:", Quoted("¦"),
      Quoted("¦x¦"), "<|\"|>", "\"", "{", "}", "[", ",", ":", "1", "<", " ", "\n", "a", "é"};
  // clang-format on
  TaggedFormat format = Gemma();
  ExpectCutsChangeNothing(format, parts);
  format.open_reasoning = format.reasoning[0];
  ExpectCutsChangeNothing(format, parts);
}

}  // namespace
}  // namespace plimsoll
