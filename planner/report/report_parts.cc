#include "planner/report/report_parts.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_join.h"
#include "base/size.h"
#include "fmt/core.h"
#include "planner/core/wording.h"
#include "planner/cost/host_ram.h"
#include "planner/report/offload_report.h"
#include "planner/search/spare_memory.h"
#include "shard/layout.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

constexpr size_t kMostNamesInALine = 4;

std::string DescribeHostMemory(const Plan& plan, const Cluster& cluster) {
  std::vector<bool> holds_shard_in_ram(cluster.hosts.size());
  for (const Placement* placement : plan.Placements()) {
    if (placement->shard.kind != DeviceKind::kCpu && placement->host_bytes == 0) continue;
    holds_shard_in_ram[cluster.devices[placement->device].host] = true;
  }
  std::vector<std::string> hosts;
  for (size_t i = 0; i < cluster.hosts.size(); ++i) {
    const Host& host = cluster.hosts[i];
    const int64_t workers = plan.host_memory_bytes[i];
    const int64_t coordinator = CoordinatorBytes(host, plan.options);
    if (workers + coordinator == 0) continue;
    const int64_t ram = HostRamBytes(host);
    std::string text = FormatSize(workers + coordinator);
    if (ram > 0) text += " of " + FormatSize(ram) + (host.free_is_measured ? " free" : "");
    if (cluster.hosts.size() > 1) text += " on " + host.name;
    if (coordinator > 0) {
      text += fmt::format(" (workers {}, coordinator {})", FormatSize(workers),
                          FormatSize(coordinator));
    }
    if (const int64_t reserve = HostReserveBytes(ram, plan.options);
        reserve > 0 && holds_shard_in_ram[i]) {
      text += " beside a reserve of " + FormatSize(reserve);
    }
    hosts.push_back(text);
  }
  const bool only_gpus = std::ranges::count(holds_shard_in_ram, true) == 0;
  return fmt::format("about {}{}", Shortened(hosts),
                     only_gpus ? ", whatever the model's size" : "");
}

std::string DescribeKv(const Plan& plan) {
  const Limits& limits = plan.limits;
  const int full_sequences = limits.kv_pages() / limits.pages_per_slot();
  std::string text = KvTypeName(limits.kv_type) + ", ";
  if (limits.kv_pages() > plan.options.concurrency * limits.pages_per_slot()) {
    text +=
        fmt::format("a pool of {}, ", Counted(int64_t{limits.kv_pages()} * kPageTokens, "token"));
  }
  text += fmt::format("for {} at once; ", Counted(full_sequences, "full sequence"));
  if (plan.max_context == 0) return text + "no context fits";
  text += "memory allows a context of " + WithCommas(plan.max_context);
  if (HasFixedSizes(plan.options) && plan.max_concurrency > plan.options.concurrency) {
    text += fmt::format(", or --concurrency {} at this one", plan.max_concurrency);
  }
  return text;
}

// Absent for the paged pool, which DescribeKv has.
std::optional<Fact> DescribePool(StateKind kind, const Limits& limits, const ModelSpec& model) {
  const PoolSpec& pool = limits.pools[kind];
  const std::string layers =
      fmt::format("{} of {}", LayersWith(kind, model), Counted(std::ssize(model.layers), "layer"));
  switch (kind) {
    case StateKind::kWindowed:
      return Fact{"Window", fmt::format("{} keep only the last {} of a sequence; all sequences "
                                        "share room for {} there, which --concurrency raises",
                                        layers, Counted(pool.window, "token"),
                                        WithCommas(int64_t{pool.entries} * kPageTokens))};
    case StateKind::kRecurrent:
      return Fact{
          "State",
          fmt::format(
              "{} are recurrent, and keep {} for a sequence; there is room for {} such states, of "
              "running sequences and cached prefixes, which --concurrency raises",
              layers, FormatSize(BytesOfState(kind, model, limits.kv_type)), pool.entries)};
    case StateKind::kPaged:
    case StateKind::kCount:
      break;
  }
  return std::nullopt;
}

std::string DescribeItems(const BlockCut& whole, const BlockSlice& slice) {
  const BlockCut cut = whole.ForWidth(slice.width);
  std::string text = Counted(cut.count, cut.item);
  if (slice.width > 1) text = fmt::format("{} of {}", WithCommas(slice.items.size()), text);
  if (cut.kv_heads > 0) text += ", " + Counted(cut.KvHeadsOf(slice.items).size(), "KV head");
  return cut.experts > 0 ? text + " of each expert" : text;
}

std::string DescribeSpill(const Plan& plan, const ModelSpec& model, const Cluster& cluster) {
  int64_t weight_bytes = 0;
  for (const Placement* placement : plan.Placements()) {
    if (cluster.devices[placement->device].spill_only) weight_bytes += placement->weight_bytes;
  }
  return fmt::format("{} of {} on the CPU, with {} of weights", plan.spilled_layers,
                     Counted(std::ssize(model.layers), "layer"), FormatSize(weight_bytes));
}

std::string DescribeSpeculation(const Plan& plan) {
  const SpeculationPlan& speculation = plan.speculation;
  std::string text =
      fmt::format("{} tokens/s (estimate) by {}, if {:.0f}% of guesses are right{}",
                  FormatRate(speculation.pace.tokens_per_second),
                  SpeculationName(speculation.method), 100 * speculation.assumed_acceptance,
                  plan.limits.has_drafter ? "" : ", as when a file is edited");
  if (plan.limits.has_drafter) {
    text += fmt::format("; it guesses {} a step, and takes {}",
                        Counted(speculation.pace.length, "token"),
                        FormatSize(speculation.drafter_bytes));
  }
  if (!speculation.against_drafter.empty()) {
    text += ". The drafter is left out: " + speculation.against_drafter;
  }
  return text;
}

}  // namespace

std::string Shortened(std::vector<std::string> names) {
  if (names.size() <= kMostNamesInALine) return absl::StrJoin(names, ", ");
  const size_t more = names.size() - kMostNamesInALine;
  names.resize(kMostNamesInALine);
  return fmt::format("{} and {} more", absl::StrJoin(names, ", "), more);
}

std::array<int64_t, 4> PartsOf(const Placement& placement) {
  return {placement.weight_bytes, placement.kv_bytes, placement.scratch_bytes,
          placement.runtime_bytes};
}

std::string DescribeModel(const ModelSpec& model) {
  const auto parameters = static_cast<double>(model.parameters);
  const bool billions = parameters >= 1e9;
  std::string text =
      fmt::format("{}: {} {}{}, {:.1f}{} parameters, {}, {}", model.name, model.family,
                  model.quantisation, model.quantised_on_load ? " (quantised while loading)" : "",
                  parameters / (billions ? 1e9 : 1e6), billions ? "B" : "M",
                  FormatSize(model.weight_bytes), Counted(std::ssize(model.layers), "layer"));
  if (model.adapter_rank > 0) text += fmt::format(", an adapter of rank {}", model.adapter_rank);
  if (const ExpertsSpec* experts = model.Find<ExpertsSpec>()) {
    text += fmt::format(", {} of {} experts for each token", experts->active, experts->count);
  }
  if (const NgramSpec* ngrams = model.Find<NgramSpec>()) {
    text += fmt::format(", and an n-gram table of {} that stays on disk",
                        FormatSize(ngrams->table.bytes()));
  }
  return text;
}

std::string DescribeSplit(const Plan& plan) {
  const size_t devices = plan.Placements().size();
  if (devices == 1) return "one device";
  if (plan.stages.size() == 1) return fmt::format("{} devices in tensor parallel", devices);
  if (plan.stages.size() == devices) return fmt::format("a pipeline of {} devices", devices);
  if (plan.stages.size() > kMostNamesInALine) {
    return fmt::format("{} devices, in a pipeline of {} stages", devices, plan.stages.size());
  }
  std::vector<int> widths;
  for (const Stage& stage : plan.stages) widths.push_back(static_cast<int>(stage.ranks.size()));
  return fmt::format("{} devices, in a pipeline of tensor-parallel stages of {}", devices,
                     absl::StrJoin(widths, " + "));
}

std::string DescribeDevice(const Cluster& cluster, int index) {
  const Device& device = cluster.devices[index];
  const std::string host = cluster.hosts.size() > 1 ? cluster.hosts[device.host].name + " " : "";
  if (device.kind == DeviceKind::kCpu) return host + device.name;  // The name says as much.
  return fmt::format("{}{} {}", host, device.id, device.name);
}

std::string DescribeLayers(Range layers) {
  if (layers.size() == 1) return fmt::format("layer {}", layers.begin);
  return fmt::format("layers {}-{}", layers.begin, layers.end - 1);
}

std::string DescribeShare(const ModelSpec& model, const Shard& shard) {
  // Each sort of item once, as the first block that has it is cut.
  std::vector<std::string_view> items;
  std::vector<std::string> parts;
  for (const CutAxis axis : {CutAxis::kHeads, CutAxis::kColumns}) {
    ForEachBlock(model, shard, [&](const BlockSpec& block, const BlockSlice& slice) {
      const BlockCut cut = CutOf(block);
      const bool keeps_state = StateOf(block, slice, TensorType::kF16).bytes > 0;
      if (shard.width == 1 && axis == CutAxis::kColumns && !keeps_state) return;
      if (cut.axis != axis || std::ranges::count(items, cut.item) > 0) return;
      items.push_back(cut.item);
      parts.push_back(DescribeItems(cut, slice));
    });
  }
  return absl::StrJoin(parts, ", ");
}

int64_t SpareBytes(const Cluster& cluster, const Placement& placement) {
  const int64_t usable = cluster.devices[placement.device].free_bytes - placement.reserve_bytes;
  return std::max<int64_t>(0, usable) - placement.total_bytes();
}

std::string DescribeUse(const Cluster& cluster, const Placement& placement) {
  const int64_t spare = SpareBytes(cluster, placement);
  return fmt::format("takes {} of the {} free{}", FormatSize(placement.total_bytes()),
                     FormatSize(cluster.devices[placement.device].free_bytes),
                     spare < 0 ? fmt::format(": {} over", FormatSize(-spare)) : "");
}

std::string DescribeFlags(const Advice& advice) { return absl::StrJoin(advice.flags, " "); }

std::vector<Fact> KeyFacts(const Plan& plan, const ModelSpec& model, const Cluster& cluster) {
  std::vector<Fact> facts = {
      {"Context",
       fmt::format("{}: {}", Counted(plan.limits.context, "token"), plan.context_reason)},
      {"KV cache", DescribeKv(plan)}};
  for (const StateKind kind : kEveryStateKind) {
    if (plan.limits.pools[kind].entries == 0) continue;
    if (const std::optional<Fact> fact = DescribePool(kind, plan.limits, model))
      facts.push_back(*fact);
  }
  if (plan.spilled_layers > 0) facts.push_back({"Spill", DescribeSpill(plan, model, cluster)});
  for (const Fact& fact : OffloadFacts(plan, model)) facts.push_back(fact);
  if (plan.fits) {
    const Prediction& predicted = plan.predicted;
    const auto estimate = [](double rate, const std::string& detail) {
      return fmt::format("{} tokens/s (estimate), {}", FormatRate(rate), detail);
    };
    const DecodeSpeed& full = predicted.decode_by_context.back();
    facts.push_back({"Decode", estimate(predicted.decode_tokens_per_second,
                                        fmt::format("limited by {}; {} once the context holds {}",
                                                    predicted.decode_bottleneck,
                                                    FormatRate(full.tokens_per_second),
                                                    Counted(full.context, "token")))});
    if (plan.speculation.method != Speculation::kNone) {
      facts.push_back({"Drafts", DescribeSpeculation(plan)});
    }
    facts.push_back({"Prefill", estimate(predicted.prefill_tokens_per_second,
                                         "limited by " + predicted.prefill_bottleneck)});
    facts.push_back(
        {"Batched", estimate(predicted.batch_tokens_per_second,
                             "over " + Counted(predicted.batch_streams, "short stream"))});
  }
  facts.push_back({"Host RAM", DescribeHostMemory(plan, cluster)});
  return facts;
}

std::vector<Fact> Remarks(const Plan& plan, const Cluster& cluster) {
  std::vector<Fact> remarks;
  for (const Advice& advice : plan.faster) {
    remarks.push_back({"Faster", fmt::format("{}: {}", advice.text, DescribeFlags(advice))});
  }
  std::vector<std::string> names;
  for (size_t i = 0; i < plan.unused.size(); ++i) {
    const UnusedDevice& unused = plan.unused[i];
    names.push_back(DescribeDevice(cluster, unused.device));
    if (i + 1 < plan.unused.size() && plan.unused[i + 1].reason == unused.reason) continue;
    remarks.push_back({"Left out", fmt::format("{}: {}.", Shortened(names), unused.reason)});
    names.clear();
  }
  for (const std::string& warning : plan.warnings) remarks.push_back({"Warning", warning});
  for (const std::string& note : plan.notes) remarks.push_back({"Note", note});
  return remarks;
}

}  // namespace plimsoll
