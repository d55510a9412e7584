#include "text/chat/chat_template.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "text/chat/reasoning_effort.h"
#include "text/chat/repairs.h"
#include "text/jinja/json.h"
#include "text/jinja/template.h"
#include "text/reply/harmony_header.h"
#include "text/reply/loose_json.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Value;

// Some templates spell a control token from the role, as '<|' + role + '|>'. These roles may.
constexpr std::string_view kKnownRoles[] = {"system", "developer", "user",    "assistant",
                                            "tool",   "function",  "ipython", "observation"};

// The first row whose marks all appear in a template gives its style.
struct StyleMarks {
  ToolCallStyle style;
  std::string_view first, second;
};
constexpr StyleMarks kStyleMarks[] = {
    {ToolCallStyle::kGemma4, "<|tool_call>", "<tool_call|>"},
    {ToolCallStyle::kQwenXml, "<tool_call>", "<parameter="},
    {ToolCallStyle::kGlm, "<tool_call>", "<arg_key>"},
    {ToolCallStyle::kKimi, "<|tool_call_argument_begin|>", ""},
    {ToolCallStyle::kDeepSeekFenced, "<｜tool▁sep｜>", "```json"},
    {ToolCallStyle::kDeepSeek, "<｜tool▁sep｜>", ""},
    {ToolCallStyle::kHermes, "<tool_call>", "arguments"},
    {ToolCallStyle::kMistral, "[TOOL_CALLS]", ""},
    {ToolCallStyle::kLlama3, "<|start_header_id|>ipython", "\"parameters\""},
};

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

ToolCallStyle StyleOf(std::string_view source) {
  for (const StyleMarks& row : kStyleMarks) {
    if (Contains(source, row.first) && Contains(source, row.second)) return row.style;
  }
  return ToolCallStyle::kNone;
}

std::string_view ThinkingSwitchOf(std::string_view source) {
  if (Contains(source, "enable_thinking")) return "enable_thinking";
  // DeepSeek's and Granite's. With a dot before it, the word is a message's field.
  for (const char* use : {" thinking is defined", "if thinking", "not thinking", "and thinking"}) {
    if (Contains(source, use)) return "thinking";
  }
  return {};
}

// Mistral's templates refuse any id but nine letters and digits, and clients replay ids from
// elsewhere. A call and its result get the same stand-in: an FNV-1a hash in base 36.
std::string MistralCallId(const std::string& id) {
  constexpr size_t kSize = 9;
  if (id.size() == kSize && std::ranges::all_of(id, absl::ascii_isalnum)) return id;
  uint64_t hash = 0xCBF29CE484222325;
  for (const uint8_t byte : id) hash = (hash ^ byte) * 0x100000001B3;
  constexpr std::string_view kDigits = "0123456789abcdefghijklmnopqrstuvwxyz";
  std::string stand_in;
  for (; stand_in.size() < kSize; hash /= kDigits.size())
    stand_in += kDigits[hash % kDigits.size()];
  return stand_in;
}

absl::StatusOr<Value> ParseObject(std::string_view json, std::string_view field) {
  absl::StatusOr<Value> value = jinja::ParseJson(json.empty() ? "{}" : json);
  RETURN_IF_ERROR(WithContext(value.status(), field));
  if (!value->is_dict())
    return InvalidArgument("{}: must be a JSON object, and is {}", field, value->type_name());
  return value;
}

// Clients resend whatever a model once wrote, so one bad call must not fail every later turn. What
// cannot be read as an object is shown to the model as it was written.
Value PastArguments(std::string_view json) {
  Value arguments = TrimBlanksLeft(json).empty() ? Value::None() : ParseLooseJson(json);
  if (arguments.is_string()) arguments = ParseLooseJson(arguments.str());  // Encoded twice.
  if (arguments.is_dict()) return arguments;
  Dict shown;
  if (arguments.type() != Value::kNone) shown.Set("invalid_json", Value::Text(json, Author::kUser));
  return Value(std::move(shown));
}

Value ContentPart(std::string_view type, const Value& text) {
  Dict part;
  part.Set("type", Value::Text(type));
  part.Set(type, text);
  return Value(std::move(part));
}

// As a template does that writes out a null content without looking at it.
bool PrintsNone(const MarkedText& text) {
  constexpr std::string_view kNone = "None";
  for (size_t at = 0; (at = text.str().find(kNone, at)) != std::string::npos; ++at) {
    if (text.AuthorOf(at, kNone.size()) == Author::kModel) return true;
  }
  return false;
}

// Puts a conversation into the shape that templates expect.
struct Converter {
  static absl::Status SetText(Dict& dict, std::string_view key, const std::string& text,
                              std::string_view owner) {
    RETURN_IF_ERROR(WithContext(CheckUtf8(text), fmt::format("{}.{}", owner, key)));
    dict.Set(key, Value::Text(text, Author::kUser));
    return absl::OkStatus();
  }

  absl::Status SetCallId(Dict& dict, std::string_view key, const std::string& id,
                         std::string_view owner) const {
    if (id.empty() && style != ToolCallStyle::kMistral) return absl::OkStatus();
    return SetText(dict, key, style == ToolCallStyle::kMistral ? MistralCallId(id) : id, owner);
  }

  absl::StatusOr<Value> Call(const ToolCall& call, const std::string& field) const {
    Dict function;
    RETURN_IF_ERROR(SetText(function, "name", call.name, field));
    RETURN_IF_ERROR(WithContext(CheckUtf8(call.arguments_json), field + ".arguments"));
    function.Set("arguments", arguments_as_text ? Value::Text(call.arguments_json, Author::kUser)
                                                : PastArguments(call.arguments_json));
    Dict dict;
    RETURN_IF_ERROR(SetCallId(dict, "id", call.id, field));
    dict.Set("type", Value::Text("function"));
    dict.Set("function", Value(std::move(function)));
    return Value(std::move(dict));
  }

  absl::StatusOr<Value> Message(const ChatMessage& message, const std::string& field) const {
    Dict dict;
    if (std::ranges::count(kKnownRoles, message.role) > 0) {
      dict.Set("role", Value::Text(message.role == "developer" && !knows_developer ? "system"
                                                                                   : message.role));
    } else {
      RETURN_IF_ERROR(SetText(dict, "role", message.role, field));
    }
    if (message.content_is_null) {
      dict.Set("content", null_as_empty ? Value::Text("") : Value::None());
    } else {
      RETURN_IF_ERROR(SetText(dict, "content", message.content, field));
    }
    if (!message.reasoning_content.empty()) {
      RETURN_IF_ERROR(SetText(dict, "reasoning_content", message.reasoning_content, field));
      const Value reasoning = *dict.Find("reasoning_content");
      dict.Set("reasoning", reasoning);
      dict.Set("thinking", reasoning);
      if (takes_thinking_parts && message.role == "assistant") {
        dict.Set("content",
                 Value(List{ContentPart("thinking", reasoning),
                            ContentPart("text", Value::Text(message.content, Author::kUser))}));
      }
    }
    if (!message.name.empty()) RETURN_IF_ERROR(SetText(dict, "name", message.name, field));
    List calls;
    for (const ToolCall& call : message.tool_calls) {
      ASSIGN_OR_RETURN(Value value,
                       Call(call, fmt::format("{}.tool_calls[{}]", field, calls.size())));
      calls.push_back(std::move(value));
    }
    if (!calls.empty()) dict.Set("tool_calls", Value(std::move(calls)));
    if (message.role == "tool" || !message.tool_call_id.empty()) {
      RETURN_IF_ERROR(SetCallId(dict, "tool_call_id", message.tool_call_id, field));
    }
    return Value(std::move(dict));
  }

  absl::StatusOr<Dict> Variables(const Conversation& conversation) const {
    List messages;
    for (const ChatMessage& message : conversation.messages) {
      ASSIGN_OR_RETURN(Value value, Message(message, fmt::format("messages[{}]", messages.size())));
      messages.push_back(std::move(value));
    }
    List tools;
    for (const std::string& json : conversation.tools_json) {
      ASSIGN_OR_RETURN(Value value, ParseObject(json, fmt::format("tools[{}]", tools.size())));
      if (fill_in_tools && is_harmony) value = WithDefaultsAsText(value);
      tools.push_back(fill_in_tools ? WithMissingParts(value) : value);
    }
    Dict variables;
    variables.Set("messages", Value(std::move(messages)));
    variables.Set("tools", tools.empty() && !fill_in_tools ? Value::None() : Value(tools));
    variables.Set("add_generation_prompt", Value(conversation.add_generation_prompt));
    for (const auto& [name, spelling] : special_tokens) variables.Set(name, Value::Text(spelling));
    ASSIGN_OR_RETURN(const Value extra,
                     ParseObject(conversation.template_arguments_json, "template_arguments"));
    for (const auto& [name, value] : extra.dict().entries()) {
      if (variables.Find(name) != nullptr)
        return InvalidArgument("template_arguments: cannot set \"{}\"", name.str());
      variables.Set(name, value);
    }
    if (variables.Find("documents") == nullptr) variables.Set("documents", Value::None());
    return variables;
  }

  const std::map<std::string, std::string>& special_tokens;
  ToolCallStyle style;
  bool knows_developer;
  bool takes_thinking_parts;
  bool is_harmony;
  bool null_as_empty = false;
  bool fill_in_tools = false;  // An empty list for none, and defaults for what each leaves out.
  bool arguments_as_text = false;
};

// Kimi's first template makes up each call's id, from 0 in every turn, and yet shows a result's id
// as it is given. Such a template is known by how it shows the call of a second turn.
bool CountsCallsByTurn(const jinja::Template& program, const Converter& converter) {
  Conversation sample = {.messages = {{"user", "?"}}};
  for (const char* name : {"first", "second"}) {
    ChatMessage turn = {"assistant", ""};
    ToolCall& call = turn.tool_calls.emplace_back();
    call.name = name;
    call.arguments_json = "{}";
    sample.messages.push_back(std::move(turn));
  }
  const auto text = program.Render([&] { return converter.Variables(sample); }, absl::UnixEpoch());
  return text.ok() && Contains(text->str(), "functions.second:0");
}

absl::StatusOr<std::shared_ptr<const jinja::Template>> Parse(std::string_view source) {
  auto parsed = jinja::Template::Parse(source);
  if (parsed.ok()) return parsed;
  return InvalidArgument("{}; give a working one with --chat-template FILE",
                         Message(parsed.status()));
}

}  // namespace

ChatTemplate::ChatTemplate(const Source& source)
    : plain_(Parse(source.text)),
      with_tools_(source.tool_use_text.empty() ? plain_ : Parse(source.tool_use_text)),
      special_tokens_(source.special_tokens),
      tool_style_(StyleOf(source.tool_use_text.empty() ? source.text : source.tool_use_text)),
      knows_developer_(Contains(source.text, "'developer'") ||
                       Contains(source.text, "\"developer\"")),
      takes_thinking_parts_(Contains(source.text, "[THINK]") &&
                            Contains(source.text, "== 'thinking'") &&
                            !Contains(source.text, "reasoning_content")),
      is_harmony_(Contains(source.text, harmony::kChannel) &&
                  Contains(source.text, harmony::kMessage)),
      thinking_switch_(ThinkingSwitchOf(source.text)),
      reasoning_efforts_(FindReasoningEfforts(source.text)) {}

absl::StatusOr<MarkedText> ChatTemplate::Render(const Conversation& conversation,
                                                absl::Time now) const {
  const std::vector<ChatMessage>& messages = conversation.messages;
  const bool has_later_system =
      messages.size() > 1 && std::any_of(messages.begin() + 1, messages.end(), IsSystemMessage);
  if (!has_later_system || ShowsLaterSystemMessages()) return RenderTurns(conversation, now);
  return RenderTurns(WithOneSystemMessage(conversation), now);
}

// Some templates refuse one, some drop it, and some let it replace the first.
bool ChatTemplate::ShowsLaterSystemMessages() const {
  const Conversation sample = {.messages = {{"system", "plimsollfirst"},
                                            {"user", "?"},
                                            {"assistant", "."},
                                            {"system", "plimsolllater"},
                                            {"user", "?"}}};
  const MarkedText text = RenderTurns(sample, absl::UnixEpoch()).value_or(MarkedText());
  return Contains(text.str(), "plimsollfirst") && Contains(text.str(), "plimsolllater");
}

absl::StatusOr<MarkedText> ChatTemplate::RenderTurns(const Conversation& conversation,
                                                     absl::Time now) const {
  const auto& program = conversation.tools_json.empty() ? plain_ : with_tools_;
  RETURN_IF_ERROR(program.status());
  if (tool_style_ == ToolCallStyle::kKimi) {
    const bool by_turn = CountsCallsByTurn(
        **program,
        {special_tokens_, tool_style_, knows_developer_, takes_thinking_parts_, is_harmony_});
    if (const auto renamed = WithKimiCallIds(conversation, by_turn))
      return RenderTurns(*renamed, now);
  }
  absl::Status malformed;
  const auto render = [&](bool null_as_empty) {
    Converter converter = {special_tokens_,       tool_style_, knows_developer_,
                           takes_thinking_parts_, is_harmony_, null_as_empty};
    const auto make_variables = [&] {
      absl::StatusOr<Dict> variables = converter.Variables(conversation);
      malformed = variables.status();
      return variables;
    };
    absl::StatusOr<MarkedText> text = (*program)->Render(make_variables, now);
    // DeepSeek's templates join a call's arguments to other text as they are.
    if (!text.ok() && (tool_style_ == ToolCallStyle::kDeepSeek ||
                       tool_style_ == ToolCallStyle::kDeepSeekFenced)) {
      converter.arguments_as_text = true;
      text = (*program)->Render(make_variables, now);
    }
    if (!absl::IsFailedPrecondition(text.status())) return text;
    // A template written only for tool use trips over None, and over a tool that lacks a part.
    converter.fill_in_tools = true;
    return (*program)->Render(make_variables, now);
  };
  // The first try is what `transformers` would pass.
  absl::StatusOr<MarkedText> text = render(/*null_as_empty=*/false);
  if (!malformed.ok()) return InvalidArgument("{}", Message(malformed));
  const std::vector<ChatMessage>& messages = conversation.messages;
  if (std::ranges::any_of(messages, &ChatMessage::content_is_null) &&
      (!text.ok() || PrintsNone(*text))) {
    text = render(/*null_as_empty=*/true);
  }
  // Llama 3 may make several calls at once, which its own templates then refuse.
  if (absl::IsInvalidArgument(text.status()) && tool_style_ == ToolCallStyle::kLlama3 &&
      std::ranges::any_of(messages, HasSeveralCalls)) {
    return RenderTurns(OneCallPerTurn(conversation), now);
  }
  // Mistral's templates want an answer between a tool's result and the user's next turn.
  if (absl::IsInvalidArgument(text.status()) && tool_style_ == ToolCallStyle::kMistral &&
      HasUserAfterResult(conversation)) {
    return RenderTurns(WithUserInResults(conversation), now);
  }
  if (!text.ok()) return InvalidArgument("{}", Message(text.status()));
  return text;
}

}  // namespace plimsoll
