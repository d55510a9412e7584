#include <algorithm>
#include <numeric>

#include "base/version.h"
#include "cli/commands/bench_rate.h"
#include "cli/commands/bench_run.h"
#include "cli/flags/command.h"
#include "cli/flags/shared_flags.h"
#include "cli/flags/traffic_flags.h"
#include "cli/host/local_cluster.h"
#include "cli/terminal/files.h"
#include "kernels/footprint.h"
#include "nlohmann/json.hpp"
#include "planner/cost/speed.h"
#include "planner/cost/step_work.h"
#include "planner/prediction.h"
#include "shard/layout.h"

namespace plimsoll {
namespace {

using Json = nlohmann::ordered_json;

struct BenchWork {
  int prompt_tokens = 512;
  int max_tokens = 128;
  int streams = 1;
  int repeat = 3;
  int cached_tokens = 0;        // Before the prompt.
  std::vector<int32_t> prompt;  // Of --prompt-file; otherwise empty.

  // On average, while decoding.
  int context() const { return cached_tokens + prompt_tokens + max_tokens / 2; }
};

// One value for each repeat.
struct Samples {
  std::vector<double> prefill_rates, decode_rates, first_token_seconds, cached_first_token_seconds;
  std::vector<double> inter_token_seconds;  // Of every token.
  Usage usage;                              // Of all repeats.
};

// No pass finds another's prompt in the prefix cache. All have the same cached tokens, which this
// puts there.
absl::StatusOr<Prompts> PreparePrompts(Engine& engine, const BenchWork& work, int pass) {
  if (!work.prompt.empty()) {
    return Prompts{std::vector(work.streams, work.prompt), std::to_string(pass), /*may_end=*/true};
  }
  const int vocab = engine.model_info().vocab;
  Prompts prompts = RandomPrompts(work.streams, work.prompt_tokens, vocab, pass);
  if (work.cached_tokens == 0) return prompts;
  // With one more token, since a prompt's last is not sure to be kept.
  const Prompts starts = RandomPrompts(work.streams, work.cached_tokens + 1, vocab, -1);
  RETURN_IF_ERROR(TimeTokens(engine, starts, 1).status());
  for (int stream = 0; stream < work.streams; ++stream) {
    std::vector<int32_t>& prompt = prompts.tokens[stream];
    prompt.insert(prompt.begin(), starts.tokens[stream].begin(), starts.tokens[stream].end() - 1);
  }
  return prompts;
}

// The prompts are timed first. Decoding then starts from the prefix cache, so that all streams
// decode together and no prompt is mixed into its time.
absl::StatusOr<Samples> Measure(Engine& engine, const BenchWork& work) {
  const int vocab = engine.model_info().vocab;
  RETURN_IF_ERROR(
      TimeTokens(engine, RandomPrompts(1, std::min(work.prompt_tokens, 8), vocab, 0), 2).status());
  Samples samples;
  for (int pass = 1; pass <= work.repeat; ++pass) {
    ASSIGN_OR_RETURN(const Prompts prompts, PreparePrompts(engine, work, pass));
    ASSIGN_OR_RETURN(const Arrivals prefill, TimeTokens(engine, prompts, 1));
    ASSIGN_OR_RETURN(const Arrivals decode,
                     TimeTokens(engine, prompts, work.max_tokens, &samples.usage));
    if (decode.front().size() < 2) {
      return InvalidArgument(
          "the model ends its answer to --prompt-file at once, so there is no decoding to time");
    }
    samples.prefill_rates.push_back(1.0 * work.streams * work.prompt_tokens /
                                    LastFirstToken(prefill));
    samples.decode_rates.push_back(DecodeTokensPerSecond(decode));
    for (int stream = 0; stream < work.streams; ++stream) {
      samples.first_token_seconds.push_back(prefill[stream].front());
      samples.cached_first_token_seconds.push_back(decode[stream].front());
    }
    std::ranges::copy(InterTokenSeconds(decode), std::back_inserter(samples.inter_token_seconds));
  }
  return samples;
}

// The ranks of a stage read together, and the stages in turn.
absl::StatusOr<double> ShortestStepSeconds(Coordinator& coordinator, const Assignment& assignment,
                                           const BenchWork& work, Json& devices) {
  std::vector<double> stage_seconds(assignment.plan.stages.size());
  v1::Probe probe;
  for (int stage = 0; stage < std::ssize(stage_seconds); ++stage) {
    const Range layers = assignment.plan.stages[stage].ranks.front().shard.layers;
    probe.set_bandwidth_of_layer(layers.begin);
    ASSIGN_OR_RETURN(const std::vector<v1::Probed> probed, coordinator.Probe(probe));
    for (size_t i = 0; i < probed.size(); ++i) {
      if (assignment.seats[i].stage != stage) continue;
      const Placement& placement = assignment.PlacementOf(assignment.seats[i]);
      const double bytes = StepBytes(coordinator.model(), placement.shard, assignment.plan.limits,
                                     {work.streams, work.streams, 1.0 * work.context()});
      const double bandwidth = probed[i].bandwidth_bytes_per_second();
      stage_seconds[stage] = std::max(stage_seconds[stage], bytes / bandwidth);
      devices.push_back({{"name", assignment.cluster.devices[placement.device].name},
                         {"stage", stage},
                         {"bytes_per_step", static_cast<int64_t>(bytes)},
                         {"bandwidth_bytes_per_second", bandwidth}});
    }
  }
  return std::reduce(stage_seconds.begin(), stage_seconds.end());
}

// A pass of its own, because profiling slows a GPU. Seconds by operation, summed over the workers.
absl::StatusOr<Json> Profile(Server& server, const BenchWork& work) {
  ASSIGN_OR_RETURN(const Prompts prompts, PreparePrompts(server.engine(), work, work.repeat + 1));
  Json profile;
  for (const auto& [phase, max_tokens] : {std::pair("prefill", 1), {"decode", work.max_tokens}}) {
    v1::Probe probe;
    probe.set_profile(true);
    RETURN_IF_ERROR(server.coordinator().Probe(probe).status());
    RETURN_IF_ERROR(TimeTokens(server.engine(), prompts, max_tokens).status());
    ASSIGN_OR_RETURN(const std::vector<v1::Probed> probed, server.coordinator().Probe({}));
    std::map<std::string, double> seconds;
    for (const v1::Probed& worker : probed) {
      for (const auto& [operation, taken] : worker.operation_seconds()) seconds[operation] += taken;
    }
    profile[phase] = seconds;
  }
  return profile;
}

absl::StatusOr<Json> Benchmark(Server& server, const BenchWork& work, bool with_profile) {
  const Assignment assignment = *server.coordinator().assignment();
  ASSIGN_OR_RETURN(const Samples samples, Measure(server.engine(), work));
  Json devices;
  ASSIGN_OR_RETURN(const double shortest_step,
                   ShortestStepSeconds(server.coordinator(), assignment, work, devices));
  const double decode_rate = Percentile(samples.decode_rates, 50);
  const ModelSpec& model = server.coordinator().model();
  const Prediction predicted =
      Predict(model, assignment.cluster, assignment.plan.options, assignment.plan.limits,
              SplitOf(assignment.plan), {work.prompt_tokens, work.context(), work.cached_tokens});
  Json report = {
      {"version", Version()},
      {"model", model.name},
      {"quantization", model.quantisation},
      {"cached_tokens", work.cached_tokens},
      {"prompt_tokens", work.prompt_tokens},
      {"max_tokens", work.max_tokens},
      {"streams", work.streams},
      {"repeat", work.repeat},
      {"prefill_tokens_per_second", Percentile(samples.prefill_rates, 50)},
      {"decode_tokens_per_second", decode_rate},
      {"time_to_first_token_seconds", Percentile(samples.first_token_seconds, 50)},
      {"cached_time_to_first_token_seconds", Percentile(samples.cached_first_token_seconds, 50)},
      {"inter_token_seconds_median", Percentile(samples.inter_token_seconds, 50)},
      {"inter_token_seconds_p99", Percentile(samples.inter_token_seconds, 99)},
      {"bandwidth_share", shortest_step * decode_rate / work.streams},
      {"speculation", SpeculationName(assignment.plan.speculation.method)},
      {"generated_tokens", samples.usage.completion_tokens},
      {"drafted_tokens", samples.usage.accepted_drafts + samples.usage.rejected_drafts},
      {"accepted_tokens", samples.usage.accepted_drafts},
      {"predicted",
       {{"prefill_tokens_per_second", predicted.prefill_tokens_per_second},
        {"decode_tokens_per_second", predicted.decode_tokens_per_second}}},
      {"samples",
       {{"prefill_tokens_per_second", samples.prefill_rates},
        {"decode_tokens_per_second", samples.decode_rates}}},
      {"devices", devices},
  };
  if (with_profile) {
    ASSIGN_OR_RETURN(report["profile"], Profile(server, work));
  }
  return report;
}

std::string BenchTable(const Json& report) {
  const auto number = [&](const char* key) { return report[key].get<double>(); };
  std::string table = fmt::format(
      "{} prompt tokens, {} generated, {} at once; the median of {}\n\n", number("prompt_tokens"),
      number("max_tokens"), number("streams"), number("repeat"));
  for (const auto& [label, key] : {std::pair("Prefill", "prefill_tokens_per_second"),
                                   {"Decode", "decode_tokens_per_second"}}) {
    const auto [lowest, highest] =
        std::ranges::minmax(report["samples"][key].get<std::vector<double>>());
    table += fmt::format(
        "{:<16}{:10.1f} tokens/s  ({:.1f} to {:.1f}; estimated {:.1f} for one stream)\n", label,
        number(key), lowest, highest, report["predicted"][key].get<double>());
  }
  table += fmt::format("{:<16}{:10.1f} ms        ({:.1f} with the prompt cached)\n", "First token",
                       1e3 * number("time_to_first_token_seconds"),
                       1e3 * number("cached_time_to_first_token_seconds"));
  table += fmt::format("{:<16}{:10.1f} ms        (99th percentile {:.1f})\n", "Between tokens",
                       1e3 * number("inter_token_seconds_median"),
                       1e3 * number("inter_token_seconds_p99"));
  table += fmt::format("{:<16}{:10.1f} %         of what the devices were measured to read\n",
                       "Bandwidth", 100 * number("bandwidth_share"));
  if (report["speculation"] != SpeculationName(Speculation::kNone)) {
    table += fmt::format("{:<16}{:10}           accepted of {} drafted by {}, among {} tokens\n",
                         "Drafts", number("accepted_tokens"), number("drafted_tokens"),
                         report["speculation"].get<std::string>(), number("generated_tokens"));
  }
  const Json profile = report.value("profile", Json::object());
  for (const auto& [phase, operations] : profile.items()) {
    double total = 0;
    for (const Json& seconds : operations) total += seconds.get<double>();
    table += fmt::format("\nTime in {}, over all workers\n", phase);
    for (const auto& [operation, seconds] : operations.items()) {
      table += fmt::format("  {:<18}{:10.1f} ms {:5.1f} %\n", operation,
                           1e3 * seconds.get<double>(), 100 * seconds.get<double>() / total);
    }
  }
  return table;
}

absl::Status Bench(const Flags& given) {
  ASSIGN_OR_RETURN(const std::optional<Traffic> traffic, ReadTraffic(given));
  if (traffic) return BenchRate(given, *traffic);
  BenchWork work;
  RETURN_IF_ERROR(given.Read("prompt-tokens", WholeNumber{1, kMaxContext / 2}, work.prompt_tokens));
  RETURN_IF_ERROR(given.Read("max-tokens", WholeNumber{2, kMaxContext / 2}, work.max_tokens));
  RETURN_IF_ERROR(given.Read("streams", WholeNumber{1, 1024}, work.streams));
  RETURN_IF_ERROR(given.Read("repeat", WholeNumber{1, 1000}, work.repeat));
  RETURN_IF_ERROR(given.Read("cached-tokens", WholeNumber{0, kMaxContext / 2}, work.cached_tokens));
  // The cache keeps whole pages, and the rest would be timed with the prompt.
  work.cached_tokens = RoundUp(work.cached_tokens, kPageTokens);
  ASSIGN_OR_RETURN(const bool json, given.Switch("json"));
  ASSIGN_OR_RETURN(const bool with_profile, given.Switch("profile"));

  ASSIGN_OR_RETURN(const std::optional<int> replicas, given.ReadOr("replicas", ParseReplicas, "1"));
  if (replicas.value_or(1) > 1) {
    return InvalidArgument("bench measures one replica, not {}; give --replicas 1", *replicas);
  }

  Flags flags = given;
  flags.Add("replicas", "1", "bench");
  if (flags.Has("prompt-file")) {
    for (const char* other : {"prompt-tokens", "cached-tokens"}) {
      if (flags.Has(other)) return InvalidArgument("give --prompt-file or --{}, not both", other);
    }
    ASSIGN_OR_RETURN(const std::string model, ReadModelArgument(flags));
    const auto read = [&](const std::string& path) { return ReadPromptFile(path, model); };
    RETURN_IF_ERROR(flags.Read("prompt-file", read, work.prompt));
    work.prompt_tokens = static_cast<int>(work.prompt.size());
  } else if (!flags.Has("speculate") && !flags.Has("draft")) {
    // After random tokens a model soon repeats itself, which would flatter any drafter.
    flags.Add("speculate", "none", "random prompts");
  }
  const int context = work.cached_tokens + work.prompt_tokens + work.max_tokens;
  if (!flags.Has("context")) flags.Add("context", std::to_string(context), "the tokens asked for");
  if (!flags.Has("concurrency"))
    flags.Add("concurrency", std::to_string(work.streams), "--streams");
  ASSIGN_OR_RETURN(const std::unique_ptr<LocalCluster> cluster,
                   LocalCluster::Start(flags, LocalCluster::PrivateAccess()));
  RETURN_IF_ERROR(cluster->AwaitServing());
  if (const int served = cluster->server().coordinator().replica().context(); served < context) {
    return InvalidArgument("{}--prompt-tokens and --max-tokens come to {}, and the context is {}",
                           work.cached_tokens > 0 ? "--cached-tokens, " : "", context, served);
  }
  ASSIGN_OR_RETURN(const Json report, Benchmark(cluster->server(), work, with_profile));
  return Print(json ? report.dump(2, ' ', true, Json::error_handler_t::replace) + "\n"
                    : BenchTable(report));
}

}  // namespace

Command BenchCommand() {
  return Command{
      .name = "bench",
      .summary = "Measure a model's speed on this host's devices",
      .flags = {ModelArgument(),
                {"prompt-tokens", "N", "In each stream's prompt (512)"},
                {"cached-tokens", "N", "Before each prompt, already in the prefix cache (0)"},
                {"prompt-file", "FILE",
                 "A message to answer, in place of random tokens; --speculate is then auto"},
                {"max-tokens", "N", "That each stream generates (128)"},
                {"streams", "N", "Requests at once (1)"},
                {"repeat", "N", "Times to measure (3)"},
                {"profile", "", "Also give the time of each operation", FlagSpec::kSwitch},
                {"json", "", "Print JSON", FlagSpec::kSwitch}},
      .run = Bench}
      .Add(TrafficFlags())
      .Add(PlanFlags())
      .Add(DeviceFlags());
}

}  // namespace plimsoll
