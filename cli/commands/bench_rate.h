#ifndef PLIMSOLL_CLI_COMMANDS_BENCH_RATE_H_
#define PLIMSOLL_CLI_COMMANDS_BENCH_RATE_H_

#include "absl/status/status.h"
#include "cli/flags/flags.h"
#include "coordinator/forecast/traffic.h"

namespace plimsoll {

// `bench --rate`: measures on this host's devices what `plan --rate` predicts.
absl::Status BenchRate(Flags flags, const Traffic& traffic);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_BENCH_RATE_H_
