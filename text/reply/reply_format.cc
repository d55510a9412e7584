#include "text/reply/reply_format.h"

#include "text/reply/reply_reader.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {

ReplyFormat FormatAfter(ReplyFormat format, const MarkedText& prompt,
                        const std::vector<std::string>& tools_json) {
  const auto tools = tools_json.empty() ? nullptr : std::make_shared<ToolSchemas>(tools_json);
  std::visit([&](auto& each) { each.Follow(prompt, tools); }, format);
  return format;
}

std::vector<std::string> ReasoningDelimitersOf(const ReplyFormat& format) {
  return std::visit([](const auto& each) { return each.ReasoningDelimiters(); }, format);
}

std::unique_ptr<ReplyReader> NewReplyReader(const ReplyFormat& format,
                                            const std::vector<std::string>& stop_strings) {
  return std::visit([&](const auto& each) { return each.NewReader(stop_strings); }, format);
}

}  // namespace plimsoll
