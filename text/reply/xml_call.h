#ifndef PLIMSOLL_TEXT_REPLY_XML_CALL_H_
#define PLIMSOLL_TEXT_REPLY_XML_CALL_H_

#include <optional>
#include <string_view>

#include "text/jinja/value.h"
#include "text/reply/tool_schemas.h"

namespace plimsoll {

struct XmlCall {
  std::string_view name;
  jinja::Value arguments;
};

// A parameter's value, less the line ends that set it apart from its tags.
std::string_view WithoutLayout(std::string_view value);

// Takes <function=name><parameter=key>value</parameter></function> off the front of `text`.
//
// Values are not escaped, so one may hold any of these tags. Unless `is_final`, every tag must be
// in place and the call must reach the end of `text` or the next call: with more to come, a tag
// that seems to be missing may yet arrive.
std::optional<XmlCall> TakeXmlCall(std::string_view& text, const ToolSchemas& tools, bool is_final);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_XML_CALL_H_
