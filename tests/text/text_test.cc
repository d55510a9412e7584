#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/support/status_matchers.h"
#include "text/chat/chat.h"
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

// Ids 0 to 255 are bytes, and the control tokens follow.
enum : int32_t { kBos = 256, kEos, kUserTurn, kEndOfTurn, kToolCalls };

TextAssets TinyGguf(const std::string& chat_template, const Strings& controls = {},
                    const Strings& added = {}) {
  Strings tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  std::vector<int64_t> types(256, 6);
  tokens.insert(tokens.end(), {"<s>", "</s>", "<|user|>", "<|end|>", "[TOOL_CALLS]"});
  types.insert(types.end(), {3, 3, 4, 3, 3});  // <|user|> is not flagged as a control token.
  tokens.insert(tokens.end(), controls.begin(), controls.end());
  types.resize(tokens.size(), 3);
  tokens.insert(tokens.end(), added.begin(), added.end());
  types.resize(tokens.size(), 4);
  Metadata gguf;
  gguf.values = {{"tokenizer.ggml.model", std::string("llama")},
                 {"tokenizer.ggml.tokens", tokens},
                 {"tokenizer.ggml.token_type", types},
                 {"tokenizer.ggml.add_space_prefix", false},
                 {"tokenizer.ggml.add_bos_token", false},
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

TaggedFormat TagsOf(const std::string& chat_template, const Conversation& conversation) {
  return std::get<TaggedFormat>(Chat(chat_template, conversation).value().reply_format);
}

std::vector<int32_t> Bytes(std::string_view text) {
  const std::vector<uint8_t> bytes(text.begin(), text.end());
  return {bytes.begin(), bytes.end()};
}

TEST(TextModelTest, ReadsAGguf) {
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(TinyGguf(""), std::nullopt));
  EXPECT_THAT(model.end_tokens, ElementsAre(kEos, kEndOfTurn));
  EXPECT_EQ(model.defaults.sampling.temperature, 0.5F);
  EXPECT_FALSE(model.defaults.sampling.top_k);
  EXPECT_EQ(model.tokenizer.Piece(model.tokenizer.size()), "");
  EXPECT_THAT(model.tokenizer.Encode("ab\xE9", {}), FailsWith(kInvalid, "0xE9 at offset 2"));
}

Strings EndSpellings(const TextAssets& assets) {
  const TextModel model = LoadTextModel(assets, std::nullopt).value();
  Strings spellings;
  for (const int32_t id : model.end_tokens) spellings.emplace_back(model.tokenizer.Piece(id));
  return spellings;
}

TEST(TextModelTest, EndsWhereLlamaCppDoes) {
  EXPECT_THAT(EndSpellings(TinyGguf("", {"<|fim_prefix|>", "<|file_sep|>"}, {"<|repo_name|>"})),
              ElementsAre("</s>", "<|end|>", "<|file_sep|>", "<|repo_name|>"));
  EXPECT_THAT(EndSpellings(TinyGguf("", {"<|return|>", "<|call|>"})),
              ElementsAre("</s>", "<|return|>", "<|call|>"));
  TextAssets harmony = TinyGguf("", {"<|return|>", "<|call|>"});
  harmony.gguf->values["tokenizer.ggml.eot_token_id"] = int64_t{kEndOfTurn};
  EXPECT_THAT(EndSpellings(harmony), ElementsAre("</s>", "<|return|>", "<|call|>"));
  TextAssets assets = TinyGguf("");
  assets.gguf->values["tokenizer.ggml.eos_token_id"] = int64_t{'a'};
  assets.gguf->values["tokenizer.ggml.eos_token_ids"] = std::vector<int64_t>{'b'};
  assets.gguf->values["tokenizer.ggml.fim_sep_token_id"] = int64_t{'c'};
  EXPECT_THAT(EndSpellings(assets), ElementsAre("a", "b", "c", "</s>", "<|end|>"));
  std::get<std::vector<int64_t>>(assets.gguf->values["tokenizer.ggml.token_type"])[kEos] = 4;
  EXPECT_THAT(EndSpellings(assets), ElementsAre("a", "b", "c", "<|end|>"));
}

TEST(TextModelTest, AGgufThatAsksForABosGetsOne) {
  for (const std::string start : {"", "{{ bos_token }}", "\n<s>", "<s>{{ bos_token }}"}) {
    TextAssets assets = TinyGguf(start + "{{ messages[0].content }}");
    assets.gguf->values["tokenizer.ggml.add_bos_token"] = true;
    ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(assets, std::nullopt));
    EXPECT_THAT(EncodeChat(model, {{{"user", "<s>"}}}, {}).value().tokens,
                ElementsAre(kBos, '<', 's', '>'));
    for (const char* raw : {"a", "<s>a"}) {
      EXPECT_THAT(model.tokenizer.Encode(raw, {}).value(), ElementsAre(kBos, 'a'));
    }
  }
}

TEST(TextModelTest, FindsReasoningMarkersInTheTemplateOrTheVocabulary) {
  const auto markers = [](const TextAssets& assets) {
    std::string found;
    const TextModel model = LoadTextModel(assets, std::nullopt).value();
    for (const ReasoningMarkers& pair : std::get<TaggedFormat>(model.reply_format).reasoning) {
      found += pair.opener + pair.closer + (pair.closer_is_token ? "!" : "");
    }
    return found;
  };
  EXPECT_EQ(markers(TinyGguf("{{ messages[0]['thinking'] }} <thought>")), "<think></think>");
  EXPECT_EQ(markers(TinyGguf("Use ◁think▷ and ◁/think▷")), "<think></think>◁think▷◁/think▷");
  EXPECT_EQ(markers(TinyGguf("a", {"[THINK]", "[/THINK]"})), "<think></think>[THINK][/THINK]!");
  EXPECT_EQ(markers(TinyGguf("a", {}, {"<|START_THINKING|>", "<|END_THINKING|>"})),
            "<think></think><|START_THINKING|><|END_THINKING|>!");
  EXPECT_EQ(markers(TinyGguf("<aside>{{ messages[-1].reasoning_content }}\n</aside>"
                             "{{ messages[-1].content }}")),
            "<aside></aside><think></think>");
}

TEST(TextModelTest, AGgufsPenaltyHasLlamaCppsWindow) {
  TextAssets assets = TinyGguf("");
  assets.gguf->values["general.sampling.penalty_repeat"] = 1.1;
  EXPECT_EQ(LoadTextModel(assets, std::nullopt)->defaults.sampling.penalty_window, 64);
  assets.gguf->values["general.sampling.penalty_last_n"] = int64_t{8};
  assets.gguf->values["tokenizer.ggml.suppress_tokens"] = std::vector<int64_t>{7, -1, 9999};
  ASSERT_OK_AND_ASSIGN(const TextModel model, LoadTextModel(assets, std::nullopt));
  EXPECT_EQ(model.defaults.sampling.penalty_window, 8);
  EXPECT_THAT(model.suppressed_tokens, ElementsAre(7));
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
  EXPECT_EQ(model.defaults.sampling.top_k, 20);
  EXPECT_THAT(EncodeChat(model, {{{"user"}}}, {}).value().tokens, ElementsAre(0, 2));
  EXPECT_THAT(EncodeChat(model, {{{"user"}}, {"{}"}}, {}).value().tokens, ElementsAre(1));
  assets.files["additional_chat_templates/tool_use.jinja"] = "bb";
  assets.files["generation_config.json"] = R"({"suppress_tokens": [1]})";
  ASSERT_OK_AND_ASSIGN(const TextModel newer, LoadTextModel(assets, std::nullopt));
  EXPECT_THAT(EncodeChat(newer, {{{"user"}}, {"{}"}}, {}).value().tokens, ElementsAre(1, 1));
  EXPECT_THAT(newer.suppressed_tokens, ElementsAre(1));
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
  EXPECT_EQ(model.defaults.sampling.top_k, 2147483647);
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
  EXPECT_TRUE(TagsOf("<think>\n\n", conversation).open_reasoning);
  EXPECT_FALSE(TagsOf("<think></think>", conversation).open_reasoning);
  EXPECT_FALSE(TagsOf("{{ messages[0].content }}", conversation).open_reasoning);
}

TEST(ChatTest, SeesAThoughtOrAChannelThatTheTemplateOpened) {
  const Conversation conversation = {
      {{"user", "<|start|>assistant<|channel|>analysis<|message|>"}}};
  EXPECT_TRUE(TagsOf("<channel|><|channel>thought\n", conversation).open_reasoning);
  EXPECT_FALSE(TagsOf("<|channel>thought\n<channel|>", conversation).open_reasoning);
  const auto open_header = [&](const std::string& end) {
    const std::string start = "<|start|>assistant<|channel|>final<|message|>Hi<|end|>";
    return std::get<HarmonyFormat>(Chat(start + end, conversation).value().reply_format)
        .open_header;
  };
  EXPECT_EQ(open_header(""), "");
  EXPECT_EQ(open_header("<|start|>assistant"), "");
  EXPECT_EQ(open_header("{{ messages[0].content }}"), "");
  EXPECT_EQ(open_header("<|start|>assistant<|channel|>final<|message|>"),
            "<|channel|>final<|message|>");
}

TEST(ChatTest, FitsRolesAndCallIdsToTheTemplate) {
  EXPECT_EQ(Chat("{{ messages[0].role }}", {{{"developer"}}}).value().tokens, Bytes("system"));
  const std::string mistral =
      "{# [TOOL_CALLS] #}{% set id = messages[0].tool_calls[0].id %}"
      "{{ id | length }}{{ id == messages[1].tool_call_id }}";
  Conversation conversation = {{{.role = "assistant", .tool_calls = {{"call_0123456789", "f"}}},
                                {.role = "tool", .tool_call_id = "call_0123456789"}}};
  EXPECT_EQ(Chat(mistral, conversation).value().tokens, Bytes("9True"));
  EXPECT_EQ(TagsOf(mistral, conversation).tool_style, kNone);
  conversation.tools_json = {"{}"};
  EXPECT_EQ(TagsOf(mistral, conversation).tool_style, kMistral);
}

TEST(ChatTest, AMalformedPastCallIsShownAsItWasWritten) {
  for (const auto& [written, shown] :
       {std::pair{R"({"q": "no)", R"({"invalid_json": "{\"q\": \"no"})"},
        {"[]", R"({"invalid_json": "[]"})"},
        {"null", "{}"},
        {"{'q': 1}", R"({"q": 1})"},
        {R"("{\"q\": 1}")", R"({"q": 1})"}}) {
    EXPECT_EQ(Chat("{{ messages[0].tool_calls[0].function.arguments | tojson }}",
                   {{{.role = "assistant", .tool_calls = {{"", "f", written}}}}})
                  .value()
                  .tokens,
              Bytes(absl::StrReplaceAll(shown, {{" ", "▁"}})));
  }
}

TEST(ChatTest, ThinkingIsSwitchedOrRefused) {
  const auto arguments = [](const std::string& chat_template, bool think) {
    const TextModel model = LoadTextModel(TinyGguf(chat_template), std::nullopt).value();
    const auto applied = ApplyDefaults({.think = think}, model);
    return applied.ok() ? applied->template_arguments_json : "refused";
  };
  EXPECT_EQ(arguments("{{ enable_thinking }}", false), R"({"enable_thinking": false})");
  EXPECT_EQ(arguments("{% if thinking %}<think>{% endif %}", true), R"({"thinking": true})");
  EXPECT_EQ(arguments("<think>", true), "");
  EXPECT_EQ(arguments("<think>", false), "refused");
  EXPECT_EQ(arguments("<|channel|>final<|message|>", true), "");
  EXPECT_EQ(arguments("<|channel|>final<|message|>", false), "refused");
  EXPECT_EQ(arguments("plain", false), "");
  EXPECT_EQ(arguments("plain", true), "refused");
}

TEST(ChatTest, NamesTheFieldAtFault) {
  EXPECT_THAT(Chat("a", {{{"user", "\xFF"}}}), FailsWith(kInvalid, "messages[0].content"));
  EXPECT_THAT(Chat("a", {{{.role = "assistant", .tool_calls = {{"", "f", "\xFF"}}}}}),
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
