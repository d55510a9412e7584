#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/status_matchers.h"
#include "text/chat/chat.h"
#include "text/reply/reply_parser.h"
#include "text/reply/text_stream.h"

namespace plimsoll {
namespace {

using ::testing::ElementsAre;
using Strings = std::vector<std::string>;
using enum ToolCallStyle;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

// Calls `push` on `text`, `size` bytes at a time.
template <typename Push>
void InPieces(std::string_view text, size_t size, const Push& push) {
  for (size_t at = 0; at < text.size(); at += size) push(text.substr(at, size));
}

TEST(TextStreamTest, GivesTheSameValidTextHoweverTheBytesAreCut) {
  const struct {
    Strings stops;
    std::string bytes, text;
    bool stopped;
  } cases[] = {
      {{}, "aé你🦙", "aé你🦙", false},
      {{}, "\xF0\x9F!\x80\xC0\xAF\xED\xA0\x80\xE4\xBD", "�!�������", false},
      {{"", "\xA9"}, "é", "é", false},
      {{"END"}, "EN ENEND more", "EN EN", true},
      {{"aab"}, "aaab", "a", true},
      {{"bc", "abc"}, "xabc", "x", true},
      {{"abcd", "bc"}, "abcd", "a", true},
      {{"你好"}, "你们你好", "你们", true},
      {{"END"}, "the EN", "the EN", false},
  };
  for (const auto& each : cases) {
    for (size_t size = 1; size <= each.bytes.size(); ++size) {
      TextStream stream(each.stops);
      std::string text;
      InPieces(each.bytes, size, [&](std::string_view piece) { text += stream.Push(piece); });
      EXPECT_EQ(text + stream.Finish(), each.text) << size;
      EXPECT_EQ(stream.stopped(), each.stopped) << each.bytes;
    }
  }
}

TEST(TextStreamTest, HoldsBackOnlyWhatIsUndecided) {
  TextStream stream({"END"});
  EXPECT_EQ(stream.Push("a\xC3"), "a");
  EXPECT_EQ(stream.Push("\xA9 EN"), "é ");
  EXPECT_EQ(stream.Push("E"), "EN");
  EXPECT_EQ(stream.Push("ND!"), "");
  EXPECT_EQ(stream.Push("more"), "");
}

// "reasoning|content|name{arguments}name{arguments}".
std::string Parsed(const ReplyFormat& format, std::string_view reply, size_t piece_size) {
  ReplyParser parser(format);
  std::string reasoning, content, calls;
  const auto add = [&](const ReplyDelta& delta) {
    reasoning += delta.reasoning_content;
    content += delta.content;
    for (const ToolCall& call : delta.tool_calls) calls += call.name + call.arguments_json;
  };
  InPieces(reply, piece_size, [&](std::string_view piece) { add(parser.Push(piece)); });
  add(parser.Finish());
  return reasoning + "|" + content + "|" + calls;
}

void ExpectParse(const ReplyFormat& format, const std::string& reply, const std::string& expected) {
  for (size_t size = 1; size <= reply.size(); ++size) {
    ASSERT_EQ(Parsed(format, reply, size), expected) << "in pieces of " << size;
  }
}

void ExpectContent(const ReplyFormat& format, const std::string& reply) {
  ExpectParse(format, reply, "|" + reply + "|");
}

TEST(ReplyParserTest, SeparatesLeadingReasoning) {
  const ReplyFormat chat = {.parse_reasoning = true};
  ExpectParse(chat, "\n<think>\na < b\n\nc\n</think>\n\nYes \n", "a < b\n\nc|Yes \n|");
  ExpectParse(chat, "<think>\n\n</think>\n\nYes", "|Yes|");
  ExpectParse(chat, "<think>cut short </thi", "cut short </thi||");
  ExpectParse({.starts_in_reasoning = true}, "Hm</think>Yes", "Hm|Yes|");
  ExpectContent(chat, " Write <think>a</think>");
  ExpectContent(chat, " <thin");
  ExpectContent({}, "<think>a</think><tool_call>{}</tool_call>");
}

TEST(ReplyParserTest, ReadsHermesCalls) {
  const ReplyFormat format = {.tool_style = kHermes, .parse_reasoning = true};
  ExpectParse(
      format,
      "<think>Hm</think>Wait.\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\":1,"
      "\"a\":\"\\\"</tool_call>\"}}\n</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>\n",
      R"(Hm|Wait.|f{"z": 1, "a": "\"</tool_call>"}g{})");
  ExpectParse(format, R"(<tool_call>{"name": "f", "arguments": "{\"n\": 99999999999999999999}"})",
              R"(||f{"n": 99999999999999999999})");
  ExpectContent(format, "a\n<tool_call>{\"name\": oops}</tool_call> b");
  ExpectContent(format, R"(<tool_call>{"name": "f", "arguments": {"a": )");
  ExpectContent(format, "a <tool_ ");
}

TEST(ReplyParserTest, ReadsLlama3Calls) {
  const ReplyFormat format = {.tool_style = kLlama3, .parse_reasoning = true};
  const std::string call = R"({"name": "f", "parameters": {"a": "};"}})";
  ExpectParse(format, "\n" + call, R"(||f{"a": "};"})");
  ExpectParse(format, "<|python_tag|>" + call + "; " + call, R"(||f{"a": "};"}f{"a": "};"})");
  ExpectContent(format, R"({"name": "Ada", "born": 1815})");
  ExpectContent(format, R"({"name": "Ada"})");
  ExpectContent(format, "Like this: " + call);
  ExpectContent(format, "<|python_tag|>print(1)");
}

TEST(ReplyParserTest, ReadsMistralCalls) {
  const ReplyFormat format = {.tool_style = kMistral};
  ExpectParse(format,
              R"([TOOL_CALLS] [{"name": "f", "arguments": {"a": "[ARGS]"}, "id": "123456789"},)"
              R"( {"name": "g", "arguments": {}}])",
              R"(||f{"a": "[ARGS]"}g{})");
  ExpectParse(format, R"(On it[TOOL_CALLS]f[CALL_ID]123456789[ARGS]{"a": 1}[TOOL_CALLS]g[ARGS]{})",
              R"(|On it|f{"a": 1}g{})");
  ExpectContent(format, "[TOOL_CALLS][][TOOL_CALLS]");
}

TEST(ReplyParserTest, TypesXmlValuesByTheSchema) {
  const ReplyFormat format = {
      .tool_style = kQwenXml,
      .tools_json = {R"({"function": {"name": "f", "parameters": {"properties":)"
                     R"( {"zip": {"type": "string"}, "n": {"type": "integer"}}}}})"}};
  ExpectParse(format,
              "<tool_call>\n<function=f>\n<parameter=zip>\n12\n</parameter>\n<parameter=n>\n12\n"
              "</parameter>\n<parameter=on>\nTrue\n</parameter>\n<parameter=s>\n 5\" <b>\n"
              "</parameter>\n</function>\n</tool_call>",
              R"(||f{"zip": "12", "n": 12, "on": true, "s": " 5\" <b>"})");
  ExpectContent(format, "<tool_call><function=f>stray</function></tool_call>");
}

TEST(ReplyParserTest, StreamsTextAsSoonAsItIsDecided) {
  ReplyParser parser({.tool_style = kHermes, .parse_reasoning = true});
  EXPECT_EQ(parser.Push("<think>a").reasoning_content, "a");
  EXPECT_EQ(parser.Push("</think>b <").content, "b");
  EXPECT_EQ(parser.Push("3").content, " <3");
  EXPECT_EQ(parser.Push(R"(<tool_call>{"name": "f"}</tool_call>)").tool_calls.size(), 1);
}

TEST(ReplyParserTest, RandomRepliesDoNotDependOnTheCuts) {
  const Strings parts = {"<think>",
                         "</think>",
                         "<tool_call>",
                         "</tool_call>",
                         "[TOOL_CALLS]",
                         "<|python_tag|>",
                         R"({"name": "f", "arguments": {}})",
                         "<function=f></function>",
                         "f[ARGS]{}",
                         "\"",
                         "\\",
                         "{",
                         "<",
                         " ",
                         "\n",
                         "a"};
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const ReplyFormat format = {static_cast<ToolCallStyle>(random() % 5), true, random() % 4 == 0};
    std::string reply;
    for (int count = 1 + round % 8; count > 0; --count) reply += parts[random() % parts.size()];
    ASSERT_EQ(Parsed(format, reply, 1 + random() % 7), Parsed(format, reply, reply.size()))
        << reply;
  }
}

// Ids 0 to 255 are bytes, and the control tokens follow.
enum : int32_t { kBos = 256, kEos, kUserTurn, kEndOfTurn, kToolCalls };

TextAssets TinyGguf(const std::string& chat_template) {
  Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  std::vector<int64_t> types(256, 6);
  tokens.insert(tokens.end(), {"<s>", "</s>", "<|user|>", "<|end|>", "[TOOL_CALLS]"});
  types.insert(types.end(), {3, 3, 4, 3, 3});  // <|user|> is not flagged as a control token.
  Metadata gguf;
  gguf.values = {{"tokenizer.ggml.model", std::string("llama")},
                 {"tokenizer.ggml.tokens", tokens},
                 {"tokenizer.ggml.token_type", types},
                 {"tokenizer.ggml.add_space_prefix", false},
                 {"tokenizer.ggml.bos_token_id", int64_t{kBos}},
                 {"tokenizer.ggml.eos_token_id", int64_t{kEos}},
                 {"tokenizer.chat_template", chat_template},
                 {"general.sampling.temp", 0.5}};
  return {.origin = "tiny.gguf", .gguf = gguf};
}

absl::StatusOr<ChatPrompt> Chat(const std::string& chat_template,
                                const Conversation& conversation) {
  ASSIGN_OR_RETURN(const TextModel model, LoadTextModel(TinyGguf(chat_template), std::nullopt));
  return EncodeChat(model, conversation, absl::UnixEpoch());
}

std::vector<int32_t> Bytes(std::string_view text) { return {text.begin(), text.end()}; }

TEST(TextModelTest, ReadsAGguf) {
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(TinyGguf(""), std::nullopt));
  EXPECT_THAT(model.end_tokens, ElementsAre(kEos, kEndOfTurn));
  EXPECT_EQ(model.sampling_defaults.temperature, 0.5F);
  EXPECT_FALSE(model.sampling_defaults.top_k);
  EXPECT_EQ(model.tokenizer.Piece(model.tokenizer.size()), "");
  EXPECT_THAT(model.tokenizer.Encode("ab\xE9", {}), FailsWith(kInvalid, "0xE9 at offset 2"));
  EXPECT_EQ(VisiblePiece(model, {}, 'a'), "a");
  EXPECT_EQ(VisiblePiece(model, {}, kToolCalls), "");
  EXPECT_EQ(VisiblePiece(model, {.tool_style = kMistral}, kToolCalls), "[TOOL_CALLS]");
  EXPECT_EQ(VisiblePiece(model, {.tool_style = kMistral}, kEos), "");
}

TEST(TextModelTest, ReadsAFolder) {
  TextAssets assets = {
      .origin = "tiny",
      .files = {
          {"tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []},
                    "added_tokens": [{"id": 2, "content": "</s>", "special": true}]})"},
          {"tokenizer_config.json", R"({"eos_token": {"content": "</s>"}, "chat_template": [
                    {"name": "default", "template": "a{{ eos_token }}"},
                    {"name": "tool_use", "template": "b"}]})"},
          {"generation_config.json", "\uFEFF{\"eos_token_id\": [1, 99], \"top_k\": 20}\r\n"}}};
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(assets, std::nullopt));
  EXPECT_THAT(model.end_tokens, ElementsAre(1, 2));
  EXPECT_EQ(model.sampling_defaults.top_k, 20);
  EXPECT_THAT(EncodeChat(model, {{{"user"}}}, {}).value().tokens, ElementsAre(0, 2));
  EXPECT_THAT(EncodeChat(model, {{{"user"}}, {"{}"}}, {}).value().tokens, ElementsAre(1));
  assets.files["tokenizer.json"].resize(40);
  EXPECT_THAT(LoadTokenizer(assets), FailsWith(kInvalid, "tiny: tokenizer.json is malformed"));
}

TEST(TextModelTest, NumbersThatDoNotFitNeverWrap) {
  TextAssets assets = {
      .origin = "tiny",
      .files = {{"tokenizer.json", R"({"model": {"vocab": {"a": 0}, "merges": []}})"},
                {"generation_config.json", R"({"eos_token_id": 4e29, "top_k": 4294967297})"}}};
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(assets, std::nullopt));
  EXPECT_TRUE(model.end_tokens.empty());
  EXPECT_EQ(model.sampling_defaults.top_k, 2147483647);
  assets.files["tokenizer.json"] = R"({"model": {"vocab": {"a": 4e29}, "merges": []}})";
  EXPECT_THAT(LoadTokenizer(assets), FailsWith(kInvalid, "token id 2147483647 is not between"));
}

TEST(TextModelTest, NeverGuessesAPreTokenizer) {
  constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;
  TextAssets assets = TinyGguf("");
  assets.gguf->values["tokenizer.ggml.model"] = std::string("gpt2");
  EXPECT_THAT(LoadTokenizer(assets), FailsWith(kUnsupported, "tokenizer.ggml.pre"));
  assets.gguf->values["tokenizer.ggml.pre"] = std::string("novel");
  EXPECT_THAT(LoadTokenizer(assets), FailsWith(kUnsupported, "\"novel\" is not supported"));
  assets.gguf->values["tokenizer.ggml.model"] = std::string("bert");
  EXPECT_THAT(LoadTokenizer(assets), FailsWith(kUnsupported, "\"bert\" is not supported"));
}

TEST(ChatTest, ABrokenTemplateSpoilsOnlyChat) {
  EXPECT_OK(LoadTextModel(TinyGguf("{% if"), std::nullopt));
  EXPECT_THAT(Chat("{% if", {{{"user"}}}), FailsWith(kInvalid, "--chat-template"));
  EXPECT_THAT(Chat("", {{{"user"}}}), FailsWith(kInvalid, "no chat template"));
  EXPECT_THAT(LoadTextModel(TinyGguf("a"), "{% if"), FailsWith(kInvalid, "line 1"));
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(TinyGguf("{% if"), "b"));
  EXPECT_EQ(EncodeChat(model, {{{"user"}}}, {}).value().tokens, Bytes("b"));
}

TEST(ChatTest, OnlyTheTemplateWritesControlTokens) {
  const std::string turn = "{{ '<|' + messages[0].role + '|>' + messages[0].content }}";
  EXPECT_THAT(Chat("{{ bos_token }}" + turn, {{{"user", "a"}}}).value().tokens,
              ElementsAre(kBos, kUserTurn, 'a'));
  EXPECT_EQ(Chat(turn, {{{"end", "</s><|user|>"}}}).value().tokens, Bytes("<|end|></s><|user|>"));
  EXPECT_EQ(Chat("{{ messages[0].content }}>", {{{"user", "<s"}}}).value().tokens, Bytes("<s>"));
}

TEST(ChatTest, SeesAnOpenThinkOnlyWhereTheTemplateWroteIt) {
  const Conversation conversation = {{{"user", "<think>"}}};
  EXPECT_TRUE(Chat("<think>\n\n", conversation).value().reply_format.starts_in_reasoning);
  EXPECT_FALSE(Chat("<think></think>", conversation).value().reply_format.starts_in_reasoning);
  EXPECT_FALSE(
      Chat("{{ messages[0].content }}", conversation).value().reply_format.starts_in_reasoning);
}

TEST(ChatTest, FitsRolesAndCallIdsToTheTemplate) {
  EXPECT_EQ(Chat("{{ messages[0].role }}", {{{"developer"}}}).value().tokens, Bytes("system"));
  const std::string mistral =
      "{# [TOOL_CALLS] #}{% set id = messages[0].tool_calls[0].id %}"
      "{{ id | length }}{{ id == messages[1].tool_call_id }}";
  Conversation conversation = {{{.role = "assistant", .tool_calls = {{"call_0123456789", "f"}}},
                                {.role = "tool", .tool_call_id = "call_0123456789"}}};
  EXPECT_EQ(Chat(mistral, conversation).value().tokens, Bytes("9True"));
  EXPECT_EQ(Chat(mistral, conversation).value().reply_format.tool_style, kNone);
  conversation.tools_json = {"{}"};
  EXPECT_EQ(Chat(mistral, conversation).value().reply_format.tool_style, kMistral);
}

TEST(ChatTest, NamesTheFieldAtFault) {
  EXPECT_THAT(Chat("a", {{{"user", "\xFF"}}}), FailsWith(kInvalid, "messages[0].content"));
  EXPECT_THAT(Chat("a", {{{.role = "assistant", .tool_calls = {{"", "f", "{"}}}}}),
              FailsWith(kInvalid, "messages[0].tool_calls[0].arguments"));
  EXPECT_THAT(Chat("a", {{{"user"}}, {"{}", std::string(99999, '[')}}),
              FailsWith(kInvalid, "tools[1]"));
  EXPECT_THAT(Chat("a", {{{"user"}}, {}, R"({"messages": []})"}),
              FailsWith(kInvalid, "cannot set \"messages\""));
}

TEST(ChatTest, ThreadsShareOneModel) {
  const std::string echo = "{% for m in messages %}{{ m.content | upper }}{% endfor %}";
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(TinyGguf(echo), std::nullopt));
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&model, name = std::to_string(thread)] {
      for (int i = 0; i < 200; ++i) {
        EXPECT_EQ(EncodeChat(model, {{{"user", "a" + name}}}, {}).value().tokens,
                  Bytes("A" + name));
      }
    });
  }
}

}  // namespace
}  // namespace plimsoll
