// The flags that belong to one served model, wherever they are given: on the command line of
// `serve`, in an entry of its --models file, or to `load`.
#ifndef PLIMSOLL_CLI_FLAGS_MODEL_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_MODEL_FLAGS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/command.h"
#include "plimsoll/v1/cluster.pb.h"

namespace plimsoll {

// All of them, but for MODEL itself.
std::vector<FlagSpec> ModelFlags();
// Those of them that no other group has: --name, --on-demand and --idle-timeout.
std::vector<FlagSpec> ServedModelFlags();

// One for MODEL, if it is given, and one for each entry of --models.
absl::StatusOr<std::vector<Flags>> ReadModelList(const Flags& flags);

// For `load`. A path that is there on this host is made absolute.
absl::StatusOr<v1::LoadModelRequest> LoadRequestOf(const Flags& flags);
// For the coordinator, whose own flags are `server`.
absl::StatusOr<Flags> FlagsOfLoad(const v1::LoadModelRequest& request, const Flags& server);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_MODEL_FLAGS_H_
