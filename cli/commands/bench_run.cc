#include "cli/commands/bench_run.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "cli/terminal/files.h"
#include "cli/terminal/signals.h"
#include "text/chat/chat.h"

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
  Prompts prompts{std::vector(streams, std::vector<int32_t>(tokens))};
  for (std::vector<int32_t>& prompt : prompts.tokens) {
    std::ranges::generate(prompt, [&] { return static_cast<int32_t>(random() % vocab); });
  }
  return prompts;
}

absl::StatusOr<std::vector<int32_t>> ReadPromptFile(const std::string& path,
                                                    const std::string& model) {
  ASSIGN_OR_RETURN(std::string content, ReadSmallFile(path, kMaxRequestBytes));
  if (content.empty()) return InvalidArgument("{} is empty", path);
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(model));
  ASSIGN_OR_RETURN(const TextModel text, LoadTextModel(assets, std::nullopt));
  if (!text.chat_template) return text.tokenizer.Encode(content, {});
  ASSIGN_OR_RETURN(
      const Conversation conversation,
      ApplyDefaults({.messages = {{.role = "user", .content = std::move(content)}}}, text));
  ASSIGN_OR_RETURN(ChatPrompt chat, EncodeChat(text, conversation, absl::Now()));
  return std::move(chat.tokens);
}

absl::StatusOr<Arrivals> TimeTokens(Engine& engine, const Prompts& prompts, int max_tokens,
                                    Usage* usage) {
  const absl::Time start = MonotonicNow();
  const size_t streams = prompts.tokens.size();
  Arrivals arrivals(streams);
  std::vector<absl::Status> results(streams);
  std::vector<Usage> usages(streams);
  {
    std::vector<std::jthread> readers;
    for (size_t i = 0; i < streams; ++i) {
      const std::string salt =
          prompts.cache_salt.empty() ? "" : fmt::format("{} {}", prompts.cache_salt, i);
      ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation,
                       engine.Generate({.prompt = prompts.tokens[i],
                                        .sampling = {.temperature = 0, .repetition_penalty = 1},
                                        .max_tokens = max_tokens,
                                        .ignore_eos = !prompts.may_end,
                                        .cache_salt = salt}));
      readers.emplace_back([&, i, generation = std::move(generation)] {
        results[i] = ReadStream(*generation, start, arrivals[i]);
        usages[i] = generation->usage();
      });
    }
  }
  for (const absl::Status& result : results) RETURN_IF_ERROR(result);
  for (size_t i = 0; i < streams && usage != nullptr; ++i) {
    usage->completion_tokens += usages[i].completion_tokens;
    usage->accepted_drafts += usages[i].accepted_drafts;
    usage->rejected_drafts += usages[i].rejected_drafts;
  }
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
