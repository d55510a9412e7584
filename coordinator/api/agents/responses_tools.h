// The tools of the Responses API as plain functions, which are all that a chat template knows.
//
// A custom tool takes free text, so it becomes a function of one string. A tool in a namespace gets
// that in front of its name. Tools that OpenAI's own servers run, such as web_search, are left out.
#ifndef PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_TOOLS_H_
#define PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_TOOLS_H_

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/api/agents/chat_form.h"

namespace plimsoll {

inline constexpr char kCustomToolParameter[] = "input";

// A tool as the client knows it.
struct ClientTool {
  std::string name;
  std::string space;  // Its namespace, or empty.
  bool is_custom = false;
};
// By the name that the model knows.
using ClientTools = std::map<std::string, ClientTool, std::less<>>;

// The name that the model knows, for an object with a `name` and perhaps a `namespace`.
absl::StatusOr<std::string> ReadJoinedName(const JsonField& field);

// Adds a list of tools to both. Only those that the request's `tool_choice` allows are added.
absl::Status AddResponsesTools(const JsonField& list, const JsonField& choice, ChatForm& form,
                               ClientTools& tools);

absl::Status SetResponsesToolChoice(const JsonField& choice, ChatForm& form);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_AGENTS_RESPONSES_TOOLS_H_
