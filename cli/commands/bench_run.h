// One timed pass of a benchmark, through the engine that clients use.
#ifndef PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_
#define PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request/engine.h"

namespace plimsoll {

struct Prompts {
  std::vector<std::vector<int32_t>> tokens;  // [streams]
  std::string
      cache_salt;        // If set, each stream shares no prefix with another, or with another salt.
  bool may_end = false;  // At an end token.
};

// Seconds from when the requests were made to each stream's each token: [streams][tokens].
using Arrivals = std::vector<std::vector<double>>;

// Random tokens, so that different seeds share no prefix.
Prompts RandomPrompts(int streams, int tokens, int vocab, int seed);

// The file as a user's message, or as raw text if the model has no chat template.
absl::StatusOr<std::vector<int32_t>> ReadPromptFile(const std::string& path,
                                                    const std::string& model);

// Asks for all the prompts at once, and reads each stream on a thread of its own. What they
// generate is added to `usage`, unless that is null.
absl::StatusOr<Arrivals> TimeTokens(Engine& engine, const Prompts& prompts, int max_tokens,
                                    Usage* usage = nullptr);

// When the last stream had its first token.
double LastFirstToken(const Arrivals& arrivals);
// Of all streams together, from that moment to the last token.
double DecodeTokensPerSecond(const Arrivals& arrivals);
std::vector<double> InterTokenSeconds(const Arrivals& arrivals);

// By nearest rank. `values` is not empty.
double Percentile(std::vector<double> values, double percent);

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_COMMANDS_BENCH_RUN_H_
