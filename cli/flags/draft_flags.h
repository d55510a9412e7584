// From --draft and --speculate to the files of a drafter.
#ifndef PLIMSOLL_CLI_FLAGS_DRAFT_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_DRAFT_FLAGS_H_

#include "absl/status/statusor.h"
#include "cli/flags/flags.h"
#include "model/formats/source.h"
#include "model/model.h"

namespace plimsoll {

// Downloads what --draft names, if that is on the hub. The coordinator then has it for any worker.
absl::Status FetchDraft(const Flags& flags);

// With --lora, and with --draft or else the prediction layer that lies beside the model.
absl::StatusOr<Model> OpenWithDrafter(const Source& source, const Flags& flags);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_DRAFT_FLAGS_H_
