#include "cli/flags/shared_flags.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/log_format.h"
#include "base/size.h"
#include "cli/flags/draft_flags.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/host_memory.h"
#include "model/weights/quantize.h"
#include "worker/process/host_facts.h"

namespace plimsoll {
namespace {

absl::StatusOr<LogLevel> ParseLogLevel(const std::string& text) {
  const auto found = std::ranges::find(kLogLevelNames, absl::AsciiStrToLower(text));
  if (found != std::end(kLogLevelNames)) return static_cast<LogLevel>(found - kLogLevelNames);
  return InvalidArgument("'{}' is not debug, info, warning or error", text);
}

absl::StatusOr<LogFormat> ParseLogFormat(const std::string& text) {
  const auto found = std::ranges::find(kLogFormatNames, absl::AsciiStrToLower(text));
  if (found != std::end(kLogFormatNames)) return static_cast<LogFormat>(found - kLogFormatNames);
  return InvalidArgument("'{}' is not text or json", text);
}

absl::StatusOr<int64_t> ParseLimit(const std::string& text) {
  ASSIGN_OR_RETURN(const int64_t bytes, ParseSize(text));
  if (bytes == 0) return InvalidArgument("must be more than 0");
  return bytes;
}

// The CPU that --spill would add on this host.
absl::StatusOr<SpareCpu> ThisHostsCpu(const Flags& flags) {
  int threads = 0;
  ASSIGN_OR_RETURN(const MemoryInfo memory, cpu::ReadHostMemory());
  int64_t bytes = memory.free_bytes;
  RETURN_IF_ERROR(flags.Read("threads", WholeNumber{1, kMaxThreads}, threads));
  RETURN_IF_ERROR(flags.Read("host-memory", ParseSize, bytes));
  ASSIGN_OR_RETURN(const std::vector<DeviceSpec> cpus, ChooseDevices("cpu", threads, 0));
  threads = cpus.front().threads;
  return SpareCpu{HostName(), std::min(bytes, memory.free_bytes), threads, CpuName(threads),
                  memory.free_bytes};
}

}  // namespace

std::vector<FlagSpec> GeneralFlags() {
  return {{"config", "FILE", "Read flags from a YAML file of 'flag: value' lines"},
          {"log-level", "LEVEL", "debug, info, warning or error"},
          {"log-format", "FORMAT", "text, or json for one object a line (text)"}};
}

absl::Status ApplyLogFlags(const Flags& flags, const std::string& fallback) {
  ASSIGN_OR_RETURN(const LogFormat format, flags.ReadOr("log-format", ParseLogFormat, "text"));
  SetLogFormat(format);
  ASSIGN_OR_RETURN(const LogLevel level, flags.ReadOr("log-level", ParseLogLevel, fallback));
  SetLogLevel(level);
  return absl::OkStatus();
}

FlagSpec ModelArgument() {
  return {"model", "MODEL",
          "A GGUF file, a Hugging Face folder, hf:ORG/REPO[:QUANT], or an Ollama model's name",
          FlagSpec::kPositional};
}

absl::StatusOr<std::string> ReadModelArgument(const Flags& flags) {
  if (const std::optional<std::string> model = flags.Text("model")) return *model;
  return InvalidArgument(
      "name a MODEL: a GGUF file, a Hugging Face folder, or hf:ORG/REPO[:QUANT], such as "
      "hf:HuggingFaceTB/SmolLM2-135M-Instruct");
}

std::vector<FlagSpec> SpillFlags() {
  return {{"spill", "", "Let host RAM hold the experts or layers that the GPUs cannot",
           FlagSpec::kSwitch},
          {"host-memory", "SIZE", "The RAM that Plimsoll may use on this host"}};
}

std::vector<FlagSpec> PlanFlags() {
  std::vector<FlagSpec> flags = {
      {"context", "N|auto",
       "Tokens in one sequence (auto: the most that fit and cost little speed)"},
      {"concurrency", "N",
       "Sequences guaranteed that context at once; shorter ones share it (1, with room for up to "
       "8)"},
      {"kv-type", "TYPE", "The KV cache's type: f16, bf16, q8_0 or q4_0 (f16)"},
      {"objective", "GOAL", "Split for latency or for throughput (latency)"},
      {"replicas", "N|auto",
       "Copies of the model, each on its own devices (1; auto under --objective throughput)"},
      {"stages", "W,W,...", "Force the stages' widths: 1,1 is a pipeline, 3 is tensor parallel"},
      {"reserve", "SIZE",
       "Memory to leave free on each device (more on a card with a display; 1/16 of free RAM)"},
      {"quantize", "TYPE", "Quantise a 16-bit model while loading: q8_0, q4_0 or none (none)"},
      {"lora", "PATH", "Apply a LoRA adapter: a GGUF, or a folder that PEFT wrote"},
      {"speculate", "METHOD",
       "Guess tokens, to make several a step: auto, none, ngram, mtp or draft (auto)"},
      {"draft", "MODEL", "A small model with the same vocabulary to guess with, or an mtp-*.gguf"},
      {"draft-tokens", "N", "Guess so many tokens in every step (as many as pay)"},
  };
  std::ranges::copy(SpillFlags(), std::back_inserter(flags));
  return flags;
}

absl::StatusOr<PlanOptions> ReadPlanOptions(const Flags& flags) {
  PlanOptions options;
  RETURN_IF_ERROR(flags.Read("context", ParseContext, options.context));
  RETURN_IF_ERROR(flags.Read("concurrency", WholeNumber{1, kMaxConcurrency}, options.concurrency));
  options.concurrency_was_given = flags.Has("concurrency");
  RETURN_IF_ERROR(flags.Read("kv-type", ParseKvType, options.kv_type));
  RETURN_IF_ERROR(flags.Read("objective", ParseObjective, options.objective));
  if (options.objective == Objective::kThroughput) options.replicas.reset();
  RETURN_IF_ERROR(flags.Read("replicas", ParseReplicas, options.replicas));
  RETURN_IF_ERROR(flags.Read("stages", ParseStages, options.stage_widths));
  RETURN_IF_ERROR(flags.Read("reserve", ParseSize, options.reserve_bytes));
  ASSIGN_OR_RETURN(options.spill, flags.Switch("spill"));
  RETURN_IF_ERROR(flags.Read("speculate", ParseSpeculation, options.speculation));
  RETURN_IF_ERROR(
      flags.Read("draft-tokens", WholeNumber{1, kMaxDraftTokens}, options.draft_tokens));
  // This only feeds advice, and a flag that it cannot read is refused where it is used.
  const absl::StatusOr<SpareCpu> cpu = ThisHostsCpu(flags);
  if (cpu.ok() && !absl::EqualsIgnoreCase(flags.Text("devices").value_or(""), "none")) {
    options.spare_cpus = {*cpu};
  }
  return options;
}

absl::StatusOr<Model> OpenModelAsFlagged(const Source& source, const Flags& flags) {
  ASSIGN_OR_RETURN(Model model, OpenWithDrafter(source, flags));
  ASSIGN_OR_RETURN(const auto type, flags.ReadOr("quantize", ParseQuantize, "none"));
  if (type) {
    ASSIGN_OR_RETURN(model.spec, QuantizeOnLoad(std::move(model.spec), *type));
  }
  return model;
}

std::vector<FlagSpec> DeviceFlags() {
  return {
      {"devices", "LIST",
       "One process each, such as cuda:0,cuda:1 or cpu,cpu (every GPU, or each socket)"},
      {"memory-limit", "SIZE", "The most memory that each device may use"},
      {"threads", "N", "Threads for each CPU device (an equal share of the cores)"},
      {"no-tune", "", "Do not time the devices: use built-in speeds and kernel choices",
       FlagSpec::kSwitch},
  };
}

absl::StatusOr<std::vector<DeviceSpec>> ReadDevices(const Flags& flags) {
  int threads = 0;
  int64_t limit_bytes = 0;
  std::optional<int64_t> host_bytes;
  RETURN_IF_ERROR(flags.Read("threads", WholeNumber{1, kMaxThreads}, threads));
  RETURN_IF_ERROR(flags.Read("memory-limit", ParseLimit, limit_bytes));
  RETURN_IF_ERROR(flags.Read("host-memory", ParseLimit, host_bytes));
  const auto choose = [&](const std::string& list) {
    return ChooseDevices(list, threads, limit_bytes);
  };
  ASSIGN_OR_RETURN(std::vector<DeviceSpec> devices, flags.ReadOr("devices", choose, "auto"));
  const auto count = [&](DeviceKind kind) {
    return std::ranges::count(devices, kind, &DeviceSpec::kind);
  };
  ASSIGN_OR_RETURN(const bool spill, flags.Switch("spill"));
  const bool spills = spill && count(DeviceKind::kCuda) > 0;
  if (spills && count(DeviceKind::kCpu) == 0) {
    ASSIGN_OR_RETURN(const std::vector<DeviceSpec> cpus, choose("cpu"));
    devices.push_back(cpus.front());
  }
  ASSIGN_OR_RETURN(const bool no_tune, flags.Switch("no-tune"));
  for (DeviceSpec& device : devices) {
    device.tunes = !no_tune;
    if (device.kind != DeviceKind::kCpu) continue;
    device.spill_only = device.spill_only || spills;
    // --memory-limit is what makes a model spill, so it does not cap the spill too.
    int64_t& limit = device.memory_limit_bytes;
    if (device.spill_only) limit = 0;
    if (!host_bytes) continue;
    const int64_t share = CeilDiv(*host_bytes, count(DeviceKind::kCpu));
    limit = limit > 0 ? std::min(limit, share) : share;
  }
  return devices;
}

FlagSpec ChatTemplateFlag() {
  return {"chat-template", "FILE", "A Jinja template to use in place of the model's"};
}

}  // namespace plimsoll
