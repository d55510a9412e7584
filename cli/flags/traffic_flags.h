// The flags that describe a load, for `plan` and `bench`.
#ifndef PLIMSOLL_CLI_FLAGS_TRAFFIC_FLAGS_H_
#define PLIMSOLL_CLI_FLAGS_TRAFFIC_FLAGS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/flags/command.h"
#include "coordinator/forecast/traffic.h"

namespace plimsoll {

inline constexpr int kMostTrialRequests = 10'000;

// The command declares --prompt-tokens and --max-tokens itself.
std::vector<FlagSpec> TrafficFlags();
// Absent without --rate.
absl::StatusOr<std::optional<Traffic>> ReadTraffic(const Flags& flags);

// If --requests is too few for a deployment that serves `at_once` together.
void WarnOfShortTrials(const Traffic& traffic, int at_once);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_FLAGS_TRAFFIC_FLAGS_H_
