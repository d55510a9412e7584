// The groups of flags that several commands share, each beside the function that reads it.
#ifndef PLIMSOLL_CLI_FLAGS_SHARED_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_SHARED_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/command.h"
#include "model/formats/source.h"
#include "model/model.h"
#include "planner/core/options.h"
#include "worker/process/device.h"

namespace plimsoll {

std::vector<FlagSpec> GeneralFlags();
absl::Status ApplyLogFlags(const Flags& flags, const std::string& fallback);

FlagSpec ModelArgument();
absl::StatusOr<std::string> ReadModelArgument(const Flags& flags);

std::vector<FlagSpec> PlanFlags();
absl::StatusOr<PlanOptions> ReadPlanOptions(const Flags& flags);

// With --lora, --draft and --quantize applied.
absl::StatusOr<Model> OpenModelAsFlagged(const Source& source, const Flags& flags);

// --spill and --host-memory, which are among PlanFlags too.
std::vector<FlagSpec> SpillFlags();

std::vector<FlagSpec> DeviceFlags();
// With --spill, a list that has a GPU gains this host's CPU.
absl::StatusOr<std::vector<DeviceSpec>> ReadDevices(const Flags& flags);

FlagSpec ChatTemplateFlag();

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_SHARED_FLAGS_H_
