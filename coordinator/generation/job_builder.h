#ifndef PLIMSOLL_COORDINATOR_GENERATION_JOB_BUILDER_H_
#define PLIMSOLL_COORDINATOR_GENERATION_JOB_BUILDER_H_

#include "absl/status/statusor.h"
#include "coordinator/request/request.h"
#include "coordinator/scheduling/dispatcher.h"
#include "text/text_model.h"

namespace plimsoll {

struct PreparedJob {
  Job job;
  ReplyFormat reply_format;  // Of a conversation.
};

// Checks a request, tokenises it and fills in `text.defaults`. Errors are FieldErrors.
absl::StatusOr<PreparedJob> BuildJob(const Request& request, const TextModel& text, int vocab);

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_GENERATION_JOB_BUILDER_H_
