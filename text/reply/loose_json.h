#ifndef PLIMSOLL_TEXT_REPLY_LOOSE_JSON_H_
#define PLIMSOLL_TEXT_REPLY_LOOSE_JSON_H_

#include <string_view>

#include "text/jinja/value.h"

namespace plimsoll {

// Takes a JSON object or array off the front of `text`, forgiving the slips that leave one meaning:
// Python's quotes and constants, keys without quotes, a comma before a closing bracket, and raw
// line ends or stray backslashes in a string. Brackets that are still open are closed at `closer`,
// if that is not empty, and at the end of the text if `may_close_at_end`.
//
// On failure the result is undefined, and `text` is unchanged.
jinja::Value TakeLooseJson(std::string_view& text, std::string_view closer = {},
                           bool may_close_at_end = false);

// All of `text`, as strict JSON of any type or as a loose object or array. Undefined otherwise.
jinja::Value ParseLooseJson(std::string_view text);

// Undefined if `owner` is no dict or lacks the key.
jinja::Value MemberOf(const jinja::Value& owner, std::string_view key);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_REPLY_LOOSE_JSON_H_
