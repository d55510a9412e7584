#include "coordinator/api/agents/responses_reply.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace plimsoll {
namespace {

// The text that a custom tool is called with. A model may misname the one parameter.
std::string CustomInputOf(const std::string& arguments_json) {
  const absl::StatusOr<Json> arguments = ParseJsonObject(arguments_json, "arguments");
  if (!arguments.ok()) return arguments_json;
  const Json& input = arguments->size() == 1 ? arguments->front()
                                             : JsonField(*arguments)[kCustomToolParameter].json();
  return input.is_string() ? input.get<std::string>() : arguments_json;
}

// Takes a custom tool's text out of its arguments while they grow.
class CustomInputStream {
 public:
  // What is new. A piece of a call never ends inside an escape.
  std::string Advance(std::string_view arguments) {
    const std::string start = fmt::format(R"({{"{}": ")", kCustomToolParameter);
    if (!arguments.starts_with(start)) return {};
    const std::string_view rest = arguments.substr(start.size() + read_bytes_);
    size_t size = 0;
    while (size < rest.size() && rest[size] != '"') size += rest[size] == '\\' ? 2 : 1;
    const Json text = Json::parse(fmt::format("\"{}\"", rest.substr(0, size)), nullptr,
                                  /*allow_exceptions=*/false);
    if (!text.is_string()) return {};
    read_bytes_ += size;
    given_bytes_ += text.get_ref<const std::string&>().size();
    return text;
  }

  // What Advance has not given of the whole text.
  std::string Rest(const std::string& input) const {
    return input.substr(std::min(given_bytes_, input.size()));
  }

 private:
  size_t read_bytes_ = 0;
  size_t given_bytes_ = 0;
};

class ResponsesWriter final : public BlockWriter {
 public:
  ResponsesWriter(ResponsesRequest request, std::string model)
      : id_(request.chat.options.id),
        model_(std::move(model)),
        tools_(std::move(request.tools)),
        settings_json_(std::move(request.settings_json)) {}

  int64_t held_bytes() const override {
    // A stream's first part has the settings twice, and they are copied on their way out.
    constexpr int64_t kCopiesOfSettings = 6;
    constexpr int64_t kBytesPerTool = 1280;  // With its longest name.
    return kCopiesOfSettings * std::ssize(settings_json_) + kBytesPerTool * std::ssize(tools_);
  }

  std::string Whole(const BlockOutput& output) override { return Response(output); }

  std::string Begin(const BlockOutput& output) override {
    const std::string created = ResponseEvent("created", output);
    return created + ResponseEvent("in_progress", output);
  }

  std::string OpenBlock(const BlockOutput& output) override {
    const ReplyBlock& block = output.blocks.back();
    custom_input_ = {};
    std::string events = ItemEvent("output_item.added", output, /*is_open=*/true);
    if (block.kind != ReplyBlock::kCall)
      events += PartEvent("content_part.added", output, {{"part", Part(block)}});
    return events;
  }

  std::string AddToBlock(const BlockOutput& output, std::string_view piece) override {
    const ReplyBlock& block = output.blocks.back();
    return Delta(output, IsCustom(block) ? custom_input_.Advance(block.text) : std::string(piece));
  }

  std::string CloseBlock(const BlockOutput& output) override {
    const ReplyBlock& block = output.blocks.back();
    const std::string done = fmt::format("{}.done", StreamName(block));
    std::string events;
    if (block.kind != ReplyBlock::kCall) {
      events += PartEvent(done, output, {{"text", block.text}});
      events += PartEvent("content_part.done", output, {{"part", Part(block)}});
    } else if (block.is_whole && IsCustom(block)) {
      const std::string input = CustomInputOf(block.text);
      events += Delta(output, custom_input_.Rest(input));
      events += PartEvent(done, output, {{"input", input}});
    } else if (block.is_whole) {
      events += PartEvent(done, output, {{"name", ToolOf(block).name}, {"arguments", block.text}});
    }
    return events + ItemEvent("output_item.done", output, /*is_open=*/false);
  }

  std::string End(const BlockOutput& output) override {
    return ResponseEvent(StatusOf(output), output);
  }

  std::string Fail(const BlockOutput& output, const absl::Status& error) override {
    error_ = {{"code", absl::IsResourceExhausted(error) ? "rate_limit_exceeded" : "server_error"},
              {"message", Message(error)}};
    // The output is not repeated, since its last item is still open.
    return ResponseEvent("failed", {.usage = output.usage});
  }

 private:
  const char* StatusOf(const BlockOutput& output) const {
    if (!error_.is_null()) return "failed";
    if (!output.finish) return "in_progress";
    return output.finish == FinishReason::kLength ? "incomplete" : "completed";
  }

  // A model may call a function that it was not offered.
  ClientTool ToolOf(const ReplyBlock& call) const {
    const auto found = tools_.find(call.name);
    return found == tools_.end() ? ClientTool{call.name} : found->second;
  }

  bool IsCustom(const ReplyBlock& block) const {
    return block.kind == ReplyBlock::kCall && ToolOf(block).is_custom;
  }

  const char* StreamName(const ReplyBlock& block) const {
    if (block.kind == ReplyBlock::kReasoning) return "reasoning_text";
    if (block.kind == ReplyBlock::kText) return "output_text";
    return IsCustom(block) ? "custom_tool_call_input" : "function_call_arguments";
  }

  std::string ItemId(const BlockOutput& output, size_t index) const {
    const ReplyBlock& block = output.blocks[index];
    const char* prefix = block.kind == ReplyBlock::kReasoning ? "rs"
                         : block.kind == ReplyBlock::kText    ? "msg"
                         : IsCustom(block)                    ? "ctc"
                                                              : "fc";
    return fmt::format("{}_{}{}", prefix, id_.substr(id_.find('-') + 1), index);
  }

  static Json Part(const ReplyBlock& block) {
    if (block.kind == ReplyBlock::kReasoning)
      return {{"type", "reasoning_text"}, {"text", block.text}};
    return {{"type", "output_text"}, {"text", block.text}, {"annotations", Json::array()}};
  }

  Json Item(const BlockOutput& output, size_t index, bool is_open) const {
    const ReplyBlock& block = output.blocks[index];
    Json item = {{"id", ItemId(output, index)},
                 {"status", is_open          ? "in_progress"
                            : block.is_whole ? "completed"
                                             : "incomplete"}};
    if (block.kind == ReplyBlock::kCall) {
      const ClientTool tool = ToolOf(block);
      item["type"] = tool.is_custom ? "custom_tool_call" : "function_call";
      item["call_id"] = block.call_id;
      item["name"] = tool.name;
      if (!tool.space.empty()) item["namespace"] = tool.space;
      if (!tool.is_custom) item["arguments"] = block.text;
      // Unfinished arguments are no JSON, but a client would take unfinished text for the whole.
      if (tool.is_custom) item["input"] = block.is_whole ? CustomInputOf(block.text) : "";
      return item;
    }
    const bool is_text = block.kind == ReplyBlock::kText;
    item["type"] = is_text ? "message" : "reasoning";
    if (is_text) item["role"] = "assistant";
    if (!is_text) item["summary"] = Json::array();
    item["content"] = is_open ? Json::array() : Json::array({Part(block)});
    return item;
  }

  static Json UsageOf(const BlockOutput& output) {
    const Usage& usage = output.usage;
    return {{"input_tokens", usage.prompt_tokens},
            {"input_tokens_details",
             {{"cached_tokens", usage.cached_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", usage.completion_tokens},
            {"output_tokens_details", {{"reasoning_tokens", output.reasoning_tokens}}},
            {"total_tokens", usage.prompt_tokens + usage.completion_tokens}};
  }

  std::string Response(const BlockOutput& output) const {
    std::string response = WriteJson(
        {{"id", id_},
         {"object", "response"},
         {"created_at", created_at_},
         {"model", model_},
         {"status", StatusOf(output)},
         {"error", error_},
         {"incomplete_details",
          output.finish == FinishReason::kLength ? Json{{"reason", "max_output_tokens"}} : Json()},
         {"usage", output.finish ? UsageOf(output) : Json()}});
    response.back() = ',';
    response.append(settings_json_, 1);
    std::string items;
    for (size_t i = 0; i < output.blocks.size(); ++i) {
      items += (i == 0 ? "" : ",") + WriteJson(Item(output, i, /*is_open=*/false));
    }
    return WithRawMember(std::move(response), "output", "[" + items + "]");
  }

  std::string Numbered(std::string_view name, std::string object) {
    return NamedEvent(
        fmt::format("response.{}", name),
        WithRawMember(std::move(object), "sequence_number", std::to_string(events_++)));
  }

  std::string ResponseEvent(std::string_view name, const BlockOutput& output) {
    return Numbered(name, WithRawMember("{}", "response", Response(output)));
  }

  std::string ItemEvent(std::string_view name, const BlockOutput& output, bool is_open) {
    const size_t index = output.blocks.size() - 1;
    return Numbered(name,
                    WriteJson({{"output_index", index}, {"item", Item(output, index, is_open)}}));
  }

  // An event about what is inside the last item.
  std::string PartEvent(std::string_view name, const BlockOutput& output, Json event) {
    const size_t index = output.blocks.size() - 1;
    event["item_id"] = ItemId(output, index);
    event["output_index"] = index;
    if (output.blocks.back().kind != ReplyBlock::kCall) event["content_index"] = 0;
    if (name.starts_with("output_text")) event["logprobs"] = Json::array();
    return Numbered(name, WriteJson(event));
  }

  std::string Delta(const BlockOutput& output, const std::string& piece) {
    if (piece.empty()) return {};
    return PartEvent(fmt::format("{}.delta", StreamName(output.blocks.back())), output,
                     {{"delta", piece}});
  }

  const std::string id_;
  const std::string model_;
  const ClientTools tools_;
  const std::string settings_json_;
  const int64_t created_at_ = absl::ToUnixSeconds(absl::Now());
  Json error_;
  int64_t events_ = 0;
  CustomInputStream custom_input_;  // Of the open block.
};

}  // namespace

std::unique_ptr<BlockWriter> NewResponsesWriter(ResponsesRequest request, std::string model) {
  return std::make_unique<ResponsesWriter>(std::move(request), std::move(model));
}

}  // namespace plimsoll
