#include "planner/cost/speed.h"

#include <array>
#include <cmath>
#include <initializer_list>
#include <numeric>

#include "planner/core/constants.h"
#include "planner/hardware/link_types.h"
#include "shard/layout.h"

namespace plimsoll {
namespace {

constexpr int kRequestPromptTokens = 512;
constexpr int kRequestAnswerTokens = 256;
// Under this many bits for each weight, a model counts as quantised.
constexpr int kFloatBits = 12;

// A CPU's operations are counted as the number on Q4_K weights that would take as long.
struct Work {
  double bytes = 0;
  double operations = 0;

  Work operator+(const Work& other) const {
    return {bytes + other.bytes, operations + other.operations};
  }
};

// Weights are read once a step, whatever the number of tokens. `tokens` are shared among `read`
// matrices of each stack. Here and below, `cpu` is null for a GPU.
Work Products(const CpuFigures* cpu, std::initializer_list<const Tensor*> matrices, int tokens,
              double read = 1) {
  Work work;
  for (const Tensor* matrix : matrices) {
    const double passes = cpu != nullptr
                              ? (tokens + read * kCpuUnpackingTokens) / cpu->ShareOf(matrix->type)
                              : tokens;
    work.bytes += static_cast<double>(matrix->bytes()) * read / matrix->stack;
    work.operations += 2.0 * matrix->rows * matrix->columns * passes;
  }
  return work;
}

// The parts that follow one another. Within a part, reading and arithmetic overlap.
std::array<Work, 3> Attention(const CpuFigures* cpu, const LayerSpec& layer, const Pass& pass,
                              TensorType kv_type) {
  const Work projections = Products(
      cpu, {&layer.query.weight, &layer.key.weight, &layer.value.weight, &layer.output.weight},
      pass.tokens);
  const auto row_bytes = static_cast<double>(RowBytes(kv_type, layer.head_dim));
  const int seen = layer.window > 0 ? std::min(layer.window, pass.context) : pass.context;
  const Work cache{2 * row_bytes * layer.kv_heads * seen * pass.sequences,
                   4.0 * layer.heads * layer.head_dim * seen * pass.tokens};
  if (cpu == nullptr) return {projections + cache};
  return {projections, Work{cache.bytes, 0}, Work{0, cache.operations / cpu->attention_share}};
}

// Devices hold a router as floats.
Work Router(const CpuFigures* cpu, const LayerSpec& layer, int tokens) {
  if (!layer.experts) return {};
  const Tensor floats{.rows = layer.experts->router.rows, .columns = layer.experts->router.columns};
  return Products(cpu, {&floats}, tokens);
}

Work FeedForward(const CpuFigures* cpu, const LayerSpec& layer, int tokens) {
  const auto matrices = {&layer.gate.weight, &layer.up.weight, &layer.down.weight};
  if (!layer.experts) return Products(cpu, matrices, tokens);
  return Router(cpu, layer, tokens) + Products(cpu, matrices, tokens * layer.experts->active,
                                               ExpertsRead(*layer.experts, tokens));
}

// What no rank can leave to another.
Work Indivisible(const CpuFigures* cpu, const LayerSpec& layer, int tokens) {
  return layer.output.weight.reordered ? Products(cpu, {&layer.output.weight}, tokens)
                                       : Router(cpu, layer, tokens);
}

// What the device gets done in a second.
Work RatesOf(const Device& device, const ModelSpec& model) {
  if (device.kind == DeviceKind::kCpu) {
    return {device.bandwidth_bytes_per_second, device.operations_per_second};
  }
  const GpuEfficiency& efficiency = ArchitectureOf(device.compute_capability).efficiency;
  const bool quantised = 8 * model.weight_bytes < kFloatBits * model.parameters;
  const double share = quantised ? efficiency.quantised_bandwidth : efficiency.float_bandwidth;
  return {share * device.bandwidth_bytes_per_second,
          efficiency.arithmetic * device.operations_per_second};
}

double TransferSeconds(const Link& link, double bytes) {
  return kNcclCallSeconds + link.latency_seconds + bytes / link.bytes_per_second;
}

double ActivationBytes(const ModelSpec& model, const Pass& pass) {
  return 1.0 * sizeof(float) * pass.tokens * model.hidden;
}

}  // namespace

Workload OneToken(int context) { return {{{.context = context}}}; }

Workload OneRequest() {
  const Pass prompt{.tokens = kRequestPromptTokens, .context = kRequestPromptTokens / 2};
  const Pass answer{.context = kRequestPromptTokens + kRequestAnswerTokens / 2,
                    .steps = kRequestAnswerTokens};
  return {{prompt, answer}};
}

Workload ManyStreams(int streams, int batches) {
  const int batch = CeilDiv(streams, batches);
  return {{{.tokens = batch, .sequences = batch, .context = kRequestPromptTokens}}, batches};
}

double ExpertsRead(const ExpertsSpec& experts, int tokens) {
  const double all = experts.router.rows;
  return all * (1 - std::pow(1 - experts.active / all, tokens));
}

double Overhead::Seconds(Range layers, int model_layers) const {
  const bool first = layers.begin == 0;
  const double at_end = layers.end == model_layers ? if_last + (first ? 0 : if_last_of_several) : 0;
  return layers.size() * (launches_per_layer + exchanges_per_layer + repeats_per_layer) +
         (first ? if_first : if_later) + at_end;
}

SpeedModel::SpeedModel(const ModelSpec& model, const Cluster& cluster, TensorType kv_type,
                       Workload workload)
    : model_(model), cluster_(cluster), granularity_(model), workload_(std::move(workload)) {
  for (const Device& device : cluster.devices) {
    for (const Pass& pass : workload_.passes) timings_.push_back(TimingOf(pass, device, kv_type));
  }
}

SpeedModel::Timing SpeedModel::TimingOf(const Pass& pass, const Device& device,
                                        TensorType kv_type) const {
  const Work rates = RatesOf(device, model_);
  const CpuFigures* cpu = device.kind == DeviceKind::kCpu ? &CpuNamed(device.name) : nullptr;
  Work seconds_in_all;
  const auto seconds = [&](const Work& work) {
    const Work taken{work.bytes / rates.bytes, work.operations / rates.operations};
    seconds_in_all.bytes += taken.bytes;
    seconds_in_all.operations += taken.operations;
    return pass.steps * std::max(taken.bytes, taken.operations);
  };
  Timing timing{.heads = {0}, .columns = {0}};
  for (const LayerSpec& layer : model_.layers) {
    double heads = timing.heads.back();
    for (const Work& part : Attention(cpu, layer, pass, kv_type)) heads += seconds(part);
    timing.heads.push_back(heads);
    timing.columns.push_back(timing.columns.back() + seconds(FeedForward(cpu, layer, pass.tokens)));
    const Work whole = Indivisible(cpu, layer, pass.tokens);
    timing.whole_per_layer +=
        pass.steps * std::max(whole.bytes / rates.bytes, whole.operations / rates.operations) /
        std::ssize(model_.layers);
  }
  timing.columns.back() += seconds(Products(cpu, {&model_.head_or_embedding()}, pass.sequences));
  timing.bound_by_arithmetic = seconds_in_all.operations > seconds_in_all.bytes;
  return timing;
}

double SpeedModel::HeadSeconds(int pass, int device, Range layers) const {
  const std::vector<double>& total = timing(pass, device).heads;
  return total[layers.end] - total[layers.begin];
}

double SpeedModel::ColumnSeconds(int pass, int device, Range layers) const {
  const std::vector<double>& total = timing(pass, device).columns;
  return total[layers.end] - total[layers.begin];
}

double SpeedModel::HeadFraction(int width, int rank, int units) const {
  if (granularity_.head_units(width) > width) return 1.0 * units / granularity_.head_units(width);
  // Ranks that share a KV head each compute all of it.
  const LayerSpec& layer = model_.layers.front();
  const Range heads = granularity_.Heads(layer, width, {rank, rank + 1});
  return 1.0 * (heads.size() + KvHeadsOf(layer, heads).size()) / (layer.heads + layer.kv_heads);
}

bool SpeedModel::BoundByArithmetic(int pass, int device) const {
  return timing(pass, device).bound_by_arithmetic;
}

const Link& SpeedModel::SlowestLink(Group group) const {
  const Device& first = cluster_.devices[group.front()];
  const auto is_beside_first = [&](int device) {
    return cluster_.devices[device].host == first.host;
  };
  if (first.kind == DeviceKind::kCpu && std::ranges::all_of(group, is_beside_first)) {
    return SharedMemoryLink();
  }
  const Link* slowest = &LinkBetween(cluster_, group.back(), group.front());
  for (size_t rank = 1; rank < group.size(); ++rank) {
    const Link& link = LinkBetween(cluster_, group[rank - 1], group[rank]);
    if (link.bytes_per_second < slowest->bytes_per_second) slowest = &link;
  }
  return *slowest;
}

double SpeedModel::AllReduceSeconds(Group group, double bytes) const {
  const auto width = static_cast<double>(group.size());
  const Link& slowest = SlowestLink(group);
  // CPU ranks each send everything to all the others.
  if (cluster_.devices[group.front()].kind == DeviceKind::kCpu) {
    return slowest.latency_seconds * width / 2 + (width - 1) * bytes / slowest.bytes_per_second;
  }
  // GPUs pass pieces twice around a ring, less one hop each time.
  double lap_seconds = 0;
  for (size_t rank = 0; rank < group.size(); ++rank) {
    lap_seconds +=
        LinkBetween(cluster_, group[rank], group[(rank + 1) % group.size()]).latency_seconds;
  }
  const double laps = 2 * (width - 1) / width;
  const double waiting = laps * lap_seconds;
  const double sending = laps * bytes / slowest.bytes_per_second;
  return kNcclCallSeconds + std::min(waiting + sending / kNcclLowLatencyBandwidthShare,
                                     waiting * kNcclFullBandwidthLatencyFactor + sending);
}

Overhead SpeedModel::OverheadOf(Group group) const {
  const bool on_cpu = cluster_.devices[group.front()].kind == DeviceKind::kCpu;
  const auto others = static_cast<double>(group.size() - 1);
  Overhead overhead;
  for (int index = 0; index < std::ssize(workload_.passes); ++index) {
    const Pass& pass = workload_.passes[index];
    overhead.launches_per_layer += pass.steps * (on_cpu ? kCpuLayerSeconds : kGpuLayerSeconds);
    overhead.if_last_of_several += pass.steps * kPipelineTurnSeconds;
    if (group.size() == 1) continue;
    double whole = 0;
    for (const int device : group) whole = std::max(whole, timing(index, device).whole_per_layer);
    overhead.repeats_per_layer += whole * others / (others + 1);
    const Link& link = SlowestLink(group);
    const double bytes = ActivationBytes(model_, pass);
    const double logit_bytes = 1.0 * sizeof(float) * pass.sequences * model_.vocab;
    const double all_reduce = pass.steps * AllReduceSeconds(group, bytes);
    overhead.exchanges_per_layer += 2 * all_reduce;
    overhead.if_first += all_reduce;
    overhead.if_later += pass.steps * TransferSeconds(link, others * bytes);
    overhead.if_last += pass.steps * TransferSeconds(link, logit_bytes * others / (others + 1));
  }
  return overhead;
}

double SpeedModel::HandoverSeconds(int from_device, int to_device) const {
  const Link& link = LinkBetween(cluster_, from_device, to_device);
  double seconds = 0;
  for (const Pass& pass : workload_.passes) {
    seconds += pass.steps * TransferSeconds(link, ActivationBytes(model_, pass));
  }
  return seconds;
}

// An all-reduce ends each half of a layer, so each half takes as long as its slowest rank.
double SpeedModel::WorkSeconds(Group group, Range layers, const std::vector<Share>& shares) const {
  const int width = static_cast<int>(group.size());
  double seconds = 0;
  for (int pass = 0; pass < std::ssize(workload_.passes); ++pass) {
    double heads = 0;
    double columns = 0;
    for (int rank = 0; rank < width; ++rank) {
      heads = std::max(heads, HeadSeconds(pass, group[rank], layers) *
                                  HeadFraction(width, rank, shares[rank].head_units));
      columns = std::max(columns, ColumnSeconds(pass, group[rank], layers) *
                                      shares[rank].column_units / granularity_.column_units());
    }
    seconds += heads + columns;
  }
  return seconds;
}

std::vector<double> SpeedModel::StageSeconds(const Split& split) const {
  std::vector<double> seconds;
  for (size_t i = 0; i < split.size(); ++i) {
    const StageSplit& stage = split[i];
    seconds.push_back(
        WorkSeconds(stage.devices, stage.layers, stage.shares) +
        OverheadOf(stage.devices).Seconds(stage.layers, static_cast<int>(model_.layers.size())) +
        (i == 0 ? 0 : HandoverSeconds(split[i - 1].devices.front(), stage.devices.front())));
  }
  return seconds;
}

double SpeedModel::PromptPaceSeconds(const Split& split) const {
  std::vector<double> stages = StageSeconds(split);
  for (size_t i = 0; i + 1 < split.size(); ++i) {
    stages[i] += HandoverSeconds(split[i].devices.front(), split[i + 1].devices.front());
  }
  return std::ranges::max(stages);
}

double SpeedModel::Seconds(const Split& split) const {
  const std::vector<double> stages = StageSeconds(split);
  return workload_.Seconds(std::reduce(stages.begin(), stages.end()), std::ranges::max(stages));
}

}  // namespace plimsoll
