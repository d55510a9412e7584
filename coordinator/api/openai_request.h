// Reading the bodies of /v1/chat/completions and /v1/completions.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/field_checks.h"
#include "coordinator/api/json_input.h"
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
  FieldNames field_names;

  int num_choices() const { return static_cast<int>(prompts.size()) * options.n; }
};

// These check types and refuse what is not supported. Ranges and lengths are the engine's to check.
absl::StatusOr<CompletionRequest> ReadChatRequest(const JsonField& body);
absl::StatusOr<CompletionRequest> ReadTextRequest(const JsonField& body);
// As for text, but an absent or empty suffix stands for the end of the file.
absl::StatusOr<CompletionRequest> ReadFillInRequest(const JsonField& body);
// For a chat whose messages have been read from another API's form.
absl::StatusOr<CompletionRequest> ReadChatFields(const JsonField& body,
                                                 std::vector<ChatMessage> messages);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_REQUEST_H_
