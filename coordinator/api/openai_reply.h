// Writing a generation's events as OpenAI's completion objects.
#ifndef PLIMSOLL_COORDINATOR_API_OPENAI_REPLY_H_
#define PLIMSOLL_COORDINATOR_API_OPENAI_REPLY_H_

#include <memory>
#include <string_view>
#include <vector>

#include "coordinator/api/json_input.h"
#include "coordinator/api/openai_request.h"
#include "text/tokenizer/tokenizer.h"

namespace plimsoll {

// Writes the entries of `choices` for one request. Use Whole or Chunks, not both.
class ChoiceWriter {
 public:
  virtual ~ChoiceWriter() = default;

  virtual std::string_view object(bool stream) const = 0;
  // The memory that it holds for the prompts that it is to echo.
  virtual int64_t echo_bytes() const { return 0; }
  // Null, or an object whose lists have the event's tokens. Whole and Chunks include it.
  virtual Json Logprobs(const Event& event) = 0;
  // `event` holds all that one choice gained.
  virtual Json Whole(const Event& event) = 0;
  // One entry for each chunk to send, which may be none.
  virtual std::vector<Json> Chunks(const Event& event) = 0;
};

// The engine must have accepted `request`.
std::unique_ptr<ChoiceWriter> NewChatWriter(const CompletionRequest& request);
std::unique_ptr<ChoiceWriter> NewTextWriter(const CompletionRequest& request,
                                            const Tokenizer& tokenizer);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_API_OPENAI_REPLY_H_
