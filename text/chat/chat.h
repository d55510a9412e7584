#ifndef PLIMSOLL_TEXT_CHAT_CHAT_H_
#define PLIMSOLL_TEXT_CHAT_CHAT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "text/conversation.h"
#include "text/reply/reply_format.h"
#include "text/text_model.h"

namespace plimsoll {

struct ChatPrompt {
  std::vector<int32_t> tokens;
  ReplyFormat reply_format;
};

// `conversation` with the system message, examples and template arguments of `model.defaults`, and
// with `think` and `reasoning_effort` turned into template arguments.
absl::StatusOr<Conversation> ApplyDefaults(Conversation conversation, const TextModel& model);

// The ids that `transformers`' apply_chat_template gives, except that nothing in `conversation`
// becomes a control token, for `model.chat_bos`, and for what repairs.h mends. `now` is the date
// for templates that print one. Every error is InvalidArgument. Thread-safe.
absl::StatusOr<ChatPrompt> EncodeChat(const TextModel& model, const Conversation& conversation,
                                      absl::Time now);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_CHAT_CHAT_H_
