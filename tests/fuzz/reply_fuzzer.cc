// Input: a byte of options, a stop string, a zero byte, and a model's reply. In the reply, a byte
// from 0x0E to 0x1F stands for one of kTokens.
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tests/fuzz/fuzzer.h"
#include "text/jinja/json.h"
#include "text/reply/reply_parser.h"
#include "text/reply/tool_schemas.h"
#include "text/utf8.h"

namespace plimsoll {
namespace {

constexpr char kFirstToken = 0x0E;
constexpr std::string_view kTokens[] = {
    "<think>",        "</think>",    "<tool_call>",   "</tool_call>", "[TOOL_CALLS]", "[ARGS]",
    "<|python_tag|>", "<|channel>",  "<channel|>",    "<|tool_call>", "<tool_call|>", "<|\"|>",
    "<|start|>",      "<|channel|>", "<|constrain|>", "<|message|>",  "<|end|>",      "<|other|>"};
constexpr size_t kAddedTokens = 4;  // The rest are control tokens.

bool IsToken(char byte) { return byte >= kFirstToken && byte < kFirstToken + std::ssize(kTokens); }

// The low three bits choose the format.
constexpr int kMarkersAreSpelled = 8;
constexpr int kReasoningIsOpen = 16;
constexpr int kIsCutOff = 32;
constexpr int kStartsWithName = 64;  // Then the low two bits choose among the styles from kGlm on.

ReplyFormat FormatOf(int options) {
  const auto tools = std::make_shared<ToolSchemas>(std::vector<std::string>{
      R"({"function": {"name": "f", "parameters": {"properties": {"a": {"type": "string"},
          "b": {"type": ["array", "number"]}}}}})"});
  const bool has_tokens = (options & kMarkersAreSpelled) == 0;
  auto style = static_cast<ToolCallStyle>(options & 7);
  if ((options & kStartsWithName) != 0) {
    style = static_cast<ToolCallStyle>(static_cast<int>(ToolCallStyle::kGlm) + (options & 3));
  } else if (style > ToolCallStyle::kGemma4) {
    return HarmonyFormat{has_tokens, tools};
  }
  TaggedFormat format = {.tool_style = style,
                         .call_markers_are_tokens = has_tokens,
                         .tools = tools,
                         .reasoning = {{"<think>", "</think>", has_tokens},
                                       {"<|channel>", "<channel|>", has_tokens, "thought"}}};
  if ((options & kReasoningIsOpen) != 0) format.open_reasoning = format.reasoning[0];
  return format;
}

// The calls that a client of the stream would have, of those that were finished.
std::vector<ToolCall> FinishedCalls(const std::vector<CallPiece>& pieces) {
  std::vector<ToolCall> calls;
  ToolCall open;
  for (const CallPiece& piece : pieces) {
    if (!piece.name.empty()) open = {.name = piece.name};
    Require(!open.name.empty() && CheckUtf8(piece.arguments).ok(), "a piece is UTF-8, of a call");
    open.arguments_json += piece.arguments;
    if (piece.is_last) calls.push_back(std::exchange(open, {}));
    Require(!jinja::ParseJson(open.arguments_json).ok(), "unfinished arguments are not JSON");
  }
  return calls;
}

ReplyDelta Parse(int options, std::string_view stop, std::string_view reply, size_t piece_size) {
  ReplyParser parser(FormatOf(options), {std::string(stop)});
  ReplyDelta sum;
  const auto add = [&](const ReplyDelta& delta) {
    Require(CheckUtf8(delta.content).ok() && CheckUtf8(delta.reasoning_content).ok(),
            "a delta is UTF-8");
    sum.content += delta.content;
    sum.reasoning_content += delta.reasoning_content;
    sum.tool_calls.insert(sum.tool_calls.end(), delta.tool_calls.begin(), delta.tool_calls.end());
    sum.call_pieces.insert(sum.call_pieces.end(), delta.call_pieces.begin(),
                           delta.call_pieces.end());
  };
  while (!reply.empty()) {
    size_t size = 1;
    if (IsToken(reply[0])) {
      const size_t token = reply[0] - kFirstToken;
      add(parser.PushToken(kTokens[token], /*is_control=*/token >= kAddedTokens));
    } else {
      while (size < piece_size && size < reply.size() && !IsToken(reply[size])) ++size;
      add(parser.PushText(reply.substr(0, size)));
    }
    reply.remove_prefix(size);
  }
  add(parser.Finish((options & kIsCutOff) != 0 ? ReplyEnd::kCutOff : ReplyEnd::kEndToken));
  Require(FinishedCalls(sum.call_pieces) == sum.tool_calls, "the pieces add up to the calls");
  return sum;
}

}  // namespace

void Fuzz(std::string_view input) {
  if (input.empty()) return;
  const int options = static_cast<uint8_t>(input[0]);
  input.remove_prefix(1);
  const std::string_view stop = TakePart(input);
  const ReplyDelta whole = Parse(options, stop, input, input.size());
  const ReplyDelta cut = Parse(options, stop, input, 1);
  Require(whole.content == cut.content && whole.reasoning_content == cut.reasoning_content &&
              whole.tool_calls == cut.tool_calls,
          "a reply does not depend on how it is cut");
  for (const ToolCall& call : whole.tool_calls) {
    const absl::StatusOr<jinja::Value> arguments = jinja::ParseJson(call.arguments_json);
    Require(arguments.ok() && arguments->is_dict(), "arguments are a JSON object");
    Require(!call.name.empty() && CheckUtf8(call.name).ok(), "a call has a name");
  }
}

}  // namespace plimsoll
