// One timed pass of a benchmark, through the engine that clients use.
#ifndef PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_
#define PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

using Prompts = std::vector<std::vector<int32_t>>;

// Seconds from when the requests were made to each stream's each token: [streams][tokens].
using Arrivals = std::vector<std::vector<double>>;

// Random tokens, so that different seeds share no prefix.
Prompts RandomPrompts(int streams, int tokens, int vocab, int seed);

// Asks for all the prompts at once, and reads each stream on a thread of its own.
absl::StatusOr<Arrivals> TimeTokens(Engine& engine, const Prompts& prompts, int max_tokens);

// When the last stream had its first token.
double LastFirstToken(const Arrivals& arrivals);
// Of all streams together, from that moment to the last token.
double DecodeTokensPerSecond(const Arrivals& arrivals);
std::vector<double> InterTokenSeconds(const Arrivals& arrivals);

// By nearest rank. `values` is not empty.
double Percentile(std::vector<double> values, double percent);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_
