// Reading the bodies of /v1/chat/completions and /v1/completions.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request/request.h"

namespace plimsoll {

struct CompletionRequest {
  using Prompt = decltype(Request::prompt);

  std::vector<Prompt> prompts;  // At least one.
  Request options;              // For each of them; its own prompt is empty.
  bool logprobs = false;
  bool echo = false;
  bool parallel_tool_calls = true;
  bool stream = false;
  bool include_usage = false;
  // From the engine's name for a field to the one that this client used.
  std::map<std::string, std::string> field_names;

  int num_choices() const { return static_cast<int>(prompts.size()) * options.n; }
};

// These check types and refuse what is not supported. Ranges and lengths are the engine's to check.
absl::StatusOr<CompletionRequest> ParseChatRequest(std::string_view body);
absl::StatusOr<CompletionRequest> ParseTextRequest(std::string_view body);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_
