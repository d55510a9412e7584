#include "cli/commands/bench_run.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "base/clock.h"
#include "base/status.h"
#include "cli/terminal/signals.h"

namespace plimsoll {
namespace {

absl::Status ReadStream(Generation& generation, absl::Time start, std::vector<double>& arrivals) {
  while (!generation.done()) {
    if (CaughtSignal() != 0) return Cancelled("stopped by a signal");
    ASSIGN_OR_RETURN(const std::optional<Event> event, generation.Next(4 * kSignalPollPeriod));
    if (event) arrivals.push_back(absl::ToDoubleSeconds(MonotonicNow() - start));
  }
  return absl::OkStatus();
}

}  // namespace

Prompts RandomPrompts(int streams, int tokens, int vocab, int seed) {
  std::mt19937 random(seed);
  Prompts prompts(streams, std::vector<int32_t>(tokens));
  for (std::vector<int32_t>& prompt : prompts) {
    std::ranges::generate(prompt, [&] { return static_cast<int32_t>(random() % vocab); });
  }
  return prompts;
}

absl::StatusOr<Arrivals> TimeTokens(Engine& engine, const Prompts& prompts, int max_tokens) {
  const absl::Time start = MonotonicNow();
  Arrivals arrivals(prompts.size());
  std::vector<absl::Status> results(prompts.size());
  {
    std::vector<std::jthread> readers;
    for (size_t i = 0; i < prompts.size(); ++i) {
      ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation,
                       engine.Generate({.prompt = prompts[i],
                                        .sampling = {.temperature = 0, .repetition_penalty = 1},
                                        .max_tokens = max_tokens,
                                        .ignore_eos = true}));
      readers.emplace_back([&, i, generation = std::move(generation)] {
        results[i] = ReadStream(*generation, start, arrivals[i]);
      });
    }
  }
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  return arrivals;
}

double LastFirstToken(const Arrivals& arrivals) {
  double last = 0;
  for (const std::vector<double>& stream : arrivals) last = std::max(last, stream.front());
  return last;
}

// A token that was under way at the start counts for the part of its time that lies after it.
double DecodeTokensPerSecond(const Arrivals& arrivals) {
  const double begin = LastFirstToken(arrivals);
  double end = begin;
  double tokens = 0;
  for (const std::vector<double>& stream : arrivals) {
    end = std::max(end, stream.back());
    for (size_t i = 1; i < stream.size(); ++i) {
      if (stream[i] <= begin) continue;
      tokens += stream[i - 1] >= begin ? 1 : (stream[i] - begin) / (stream[i] - stream[i - 1]);
    }
  }
  return tokens / (end - begin);
}

std::vector<double> InterTokenSeconds(const Arrivals& arrivals) {
  std::vector<double> gaps;
  for (const std::vector<double>& stream : arrivals) {
    for (size_t i = 1; i < stream.size(); ++i) gaps.push_back(stream[i] - stream[i - 1]);
  }
  return gaps;
}

double Percentile(std::vector<double> values, double percent) {
  std::ranges::sort(values);
  const double rank = std::ceil(percent / 100 * static_cast<double>(values.size()));
  return values[std::max<size_t>(static_cast<size_t>(rank), 1) - 1];
}

}  // namespace plimsoll
