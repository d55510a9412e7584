#include "planner/cost/speed.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string>

#include "kernels/cuda/graph_footprint.h"
#include "planner/core/constants.h"
#include "planner/cost/step_work.h"
#include "planner/hardware/link_types.h"
#include "shard/overlap.h"

namespace plimsoll {
namespace {

constexpr int kRequestPromptTokens = 512;
constexpr int kRequestAnswerTokens = 256;
// Under this many bits for each weight, a model counts as quantised.
constexpr int kFloatBits = 12;

// Stands for no time at all, since the search divides by a block's time.
constexpr double kInstant = 1e-15;

double SecondsOver(const std::vector<double>& running_total, Range layers) {
  return std::max(kInstant, running_total[layers.end] - running_total[layers.begin]);
}

// When `routes` fall at random on ranks that hold whole experts: by what share of them all the
// busiest rank exceeds the average. That is about 0.9 sqrt(ln width) standard deviations.
double ExpectedImbalance(int routes, int width) {
  return std::min(1 - 1.0 / width, 0.9 * std::sqrt(std::log(width) / routes / width));
}

// How many times faster than other arithmetic the int8 product is. int8 runs at twice the rated
// figure, or four times on GeForce cards, which sum in F32 at half speed. GTX and MX cards have no
// tensor cores.
double Int8Gain(const Device& device) {
  if (device.kind == DeviceKind::kCpu) return 1;
  const GpuEfficiency& efficiency = ArchitectureOf(device.compute_capability).efficiency;
  const auto is_a = [&](const char* brand) { return device.name.find(brand) != std::string::npos; };
  if (efficiency.int8_arithmetic == 0 || is_a("GTX") || is_a(" MX")) return 1;
  return efficiency.int8_arithmetic * (is_a("GeForce") ? 4 : 2) / efficiency.arithmetic;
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

double LayerSeconds(const Device& device) {
  if (!device.rates.empty()) return device.rates.layer_seconds;
  return device.kind == DeviceKind::kCpu ? kCpuLayerSeconds : kGpuLayerSeconds;
}

bool AreGpus(const Cluster& cluster, int one, int other) {
  return cluster.devices[one].kind == DeviceKind::kCuda &&
         cluster.devices[other].kind == DeviceKind::kCuda;
}

// Of a value that goes from one device to another.
double ValueBytes(const Cluster& cluster, int from, int to) {
  return AreGpus(cluster, from, to) ? sizeof(uint16_t) : sizeof(float);
}

}  // namespace

Pace PaceOf(const Device& device, const ModelSpec& model) {
  return {RatesOf(device, model),
          device.kind == DeviceKind::kCpu ? &CpuNamed(device.name) : nullptr, device.rates,
          Int8Gain(device)};
}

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

double Overhead::Seconds(Range layers, int model_layers) const {
  const bool first = layers.begin == 0;
  const double at_end = layers.end == model_layers ? if_last + (first ? 0 : if_last_of_several) : 0;
  return layers.size() * (launches_per_layer + exchanges_per_layer + repeats_per_layer) +
         (first ? if_first : if_later) + at_end;
}

SpeedModel::SpeedModel(const ModelSpec& model, const Cluster& cluster, TensorType kv_type,
                       Workload workload)
    : model_(model),
      cluster_(cluster),
      granularity_(model),
      workload_(std::move(workload)),
      least_halved_tokens_(OverlapSizesOf(model).least_halved_tokens) {
  const std::vector<BlockCut>& cuts = granularity_.cuts();
  blocks_of_cut_.resize(cuts.size());
  for (const LayerSpec& layer : model.layers) {
    sums_per_layer_ += SumsOf(layer);
    for (const BlockSpec& block : layer.blocks) ++blocks_of_cut_[IndexOf(CutOf(block))];
  }
  sums_per_layer_ /= static_cast<double>(model.layers.size());
  for (const Device& device : cluster.devices) {
    for (const Pass& pass : workload_.passes) timings_.push_back(TimingOf(pass, device, kv_type));
  }
}

SpeedModel::Timing SpeedModel::TimingOf(const Pass& pass, const Device& device,
                                        TensorType kv_type) const {
  const Pace pace = PaceOf(device, model_);
  const Work rates = pace.usual;
  Work seconds_in_all;
  const auto seconds = [&](const Work& work) {
    const Work taken{work.bytes / rates.bytes, work.operations / rates.operations};
    seconds_in_all.bytes += taken.bytes;
    seconds_in_all.operations += taken.operations;
    return pass.steps * std::max(taken.bytes, taken.operations);
  };
  const std::vector<double> zeros(model_.layers.size() + 1);
  Timing timing{zeros, zeros, std::vector(blocks_of_cut_.size(), zeros),
                std::vector<int>(blocks_of_cut_.size())};
  const StepSize step{pass.tokens, pass.sequences, static_cast<double>(pass.context)};
  for (size_t end = 1; end < zeros.size(); ++end) {
    timing.heads[end] = timing.heads[end - 1];
    timing.columns[end] = timing.columns[end - 1];
    for (std::vector<double>& total : timing.by_cut) total[end] = total[end - 1];
    for (const BlockSpec& block : model_.layers[end - 1].blocks) {
      const BlockCut cut = CutOf(block);
      const BlockWork work = WorkOfBlock(pace, block, step, kv_type);
      for (const Work& phase : work.phases) {
        const double taken = seconds(phase);
        (cut.axis == CutAxis::kHeads ? timing.heads : timing.columns)[end] += taken;
        timing.by_cut[IndexOf(cut)][end] += taken;
      }
      timing.routes[IndexOf(cut)] = work.routes;
      timing.whole_per_layer +=
          pass.steps *
          std::max(work.repeated.bytes / rates.bytes, work.repeated.operations / rates.operations) /
          std::ssize(model_.layers);
    }
  }
  const Tensor& head = model_.head_or_embedding();
  const WeightUse whole_head{&head, WeightForm::kMatrix, {{0, head.rows}}, {{0, head.columns}}};
  timing.columns.back() += seconds(ProductWork(pace, whole_head, pass.sequences));
  timing.bound_by_arithmetic = seconds_in_all.operations > seconds_in_all.bytes;
  return timing;
}

size_t SpeedModel::IndexOf(const BlockCut& cut) const {
  return std::ranges::find(granularity_.cuts(), cut) - granularity_.cuts().begin();
}

double SpeedModel::HeadSeconds(int pass, int device, Range layers) const {
  return SecondsOver(timing(pass, device).heads, layers);
}

double SpeedModel::ColumnSeconds(int pass, int device, Range layers) const {
  return SecondsOver(timing(pass, device).columns, layers);
}

double SpeedModel::HeadFraction(int width, int rank, int units) const {
  if (granularity_.head_units(width) > width) return 1.0 * units / granularity_.head_units(width);
  // Ranks that share a KV head each compute all of it.
  int64_t own = 0;
  int64_t all = 0;
  for (size_t i = 0; i < blocks_of_cut_.size(); ++i) {
    const BlockCut& cut = granularity_.cuts()[i];
    if (cut.axis != CutAxis::kHeads) continue;
    const Range heads = granularity_.Items(cut, width, {rank, rank + 1});
    own += blocks_of_cut_[i] * (heads.size() + cut.KvHeadsOf(heads).size());
    all += blocks_of_cut_[i] * (cut.count + cut.kv_heads);
  }
  return all == 0 ? 1 : static_cast<double>(own) / all;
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
  return kNcclCallSeconds + kConversionSeconds +
         std::min(waiting + sending / kNcclLowLatencyBandwidthShare,
                  waiting * kNcclFullBandwidthLatencyFactor + sending);
}

double SpeedModel::ImbalancePerLayer(int pass, Group group) const {
  const int width = static_cast<int>(group.size());
  double seconds = 0;
  for (size_t i = 0; i < blocks_of_cut_.size(); ++i) {
    if (!granularity_.cuts()[i].DealsExperts(width)) continue;
    double slowest = 0;
    for (const int device : group)
      slowest = std::max(slowest, timing(pass, device).by_cut[i].back());
    seconds += slowest * ExpectedImbalance(timing(pass, group.front()).routes[i], width);
  }
  return seconds / static_cast<double>(model_.layers.size());
}

// What a layer's all-reduces add to its arithmetic.
double SpeedModel::SumsPerLayerSeconds(int pass, Group group, double bytes, bool offloads) const {
  const Pass& steps = workload_.passes[pass];
  if (cluster_.devices[group.front()].kind == DeviceKind::kCpu || offloads ||
      steps.tokens < least_halved_tokens_ || steps.tokens == steps.sequences) {
    return steps.steps * sums_per_layer_ * AllReduceSeconds(group, bytes);
  }
  const double sums = steps.steps * sums_per_layer_ * 2 * AllReduceSeconds(group, bytes / 2);
  const Range all{0, static_cast<int>(model_.layers.size())};
  double layers_per_second = 0;
  for (const int device : group) {
    layers_per_second +=
        all.size() / (HeadSeconds(pass, device, all) + ColumnSeconds(pass, device, all));
  }
  return sums - kOverlapShare * std::min(sums, 1 / layers_per_second);
}

Overhead SpeedModel::OverheadOf(Group group, bool offloads) const {
  double layer_seconds = 0;
  for (const int device : group) {
    layer_seconds = std::max(layer_seconds, LayerSeconds(cluster_.devices[device]));
  }
  const auto others = static_cast<double>(group.size() - 1);
  Overhead overhead;
  for (int index = 0; index < std::ssize(workload_.passes); ++index) {
    const Pass& pass = workload_.passes[index];
    overhead.launches_per_layer +=
        pass.steps * layer_seconds * model_.layer_kernels / cuda::kUsualLayerKernels;
    overhead.if_last_of_several += pass.steps * kPipelineTurnSeconds;
    if (group.size() == 1) continue;
    double whole = 0;
    for (const int device : group) whole = std::max(whole, timing(index, device).whole_per_layer);
    overhead.repeats_per_layer += whole * others / (others + 1) + ImbalancePerLayer(index, group);
    const Link& link = SlowestLink(group);
    const double bytes = ValueBytes(cluster_, group[0], group[1]) * pass.tokens * model_.hidden;
    const double logit_bytes = 1.0 * sizeof(float) * pass.sequences * model_.vocab;
    overhead.exchanges_per_layer += SumsPerLayerSeconds(index, group, bytes, offloads);
    overhead.if_first += pass.steps * AllReduceSeconds(group, bytes);
    overhead.if_later += pass.steps * TransferSeconds(link, others * bytes);
    overhead.if_last += pass.steps * TransferSeconds(link, logit_bytes * others / (others + 1));
  }
  return overhead;
}

double SpeedModel::HandoverSeconds(int from_device, int to_device) const {
  const Link& link = LinkBetween(cluster_, from_device, to_device);
  double seconds = 0;
  for (const Pass& pass : workload_.passes) {
    seconds += pass.steps * TransferSeconds(link, ValueBytes(cluster_, from_device, to_device) *
                                                      pass.tokens * model_.stream_width());
  }
  return seconds;
}

// An all-reduce ends each block, so each takes as long as its slowest rank.
double SpeedModel::WorkSeconds(Group group, Range layers, const std::vector<Share>& shares) const {
  const int width = static_cast<int>(group.size());
  const int all = granularity_.column_units(width);
  // The blocks that round a share to units of their own.
  std::vector<size_t> rounding;
  for (size_t i = 0; i < blocks_of_cut_.size() && width > 1; ++i) {
    const BlockCut& cut = granularity_.cuts()[i];
    if (cut.axis == CutAxis::kColumns && cut.ForWidth(width).units() != all) rounding.push_back(i);
  }
  double seconds = 0;
  for (int pass = 0; pass < std::ssize(workload_.passes); ++pass) {
    double heads = 0;
    double columns = 0;
    std::vector<double> rounded(rounding.size());
    Range units;
    for (int rank = 0; rank < width; ++rank) {
      heads = std::max(heads, HeadSeconds(pass, group[rank], layers) *
                                  HeadFraction(width, rank, shares[rank].head_units));
      units = {units.end, units.end + shares[rank].column_units};
      double exact = ColumnSeconds(pass, group[rank], layers);
      for (size_t i = 0; i < rounding.size(); ++i) {
        const BlockCut& cut = granularity_.cuts()[rounding[i]];
        const double whole = SecondsOver(timing(pass, group[rank]).by_cut[rounding[i]], layers);
        const int items = granularity_.Items(cut, width, units).size();
        rounded[i] = std::max(rounded[i], whole * items / cut.ForWidth(width).count);
        exact -= whole;
      }
      columns = std::max(columns, exact * units.size() / all);
    }
    seconds += heads + columns + std::reduce(rounded.begin(), rounded.end());
  }
  return seconds;
}

OffloadTime SpeedModel::OffloadTimeOf(const StageSplit& stage) const {
  OffloadTime all;
  if (stage.offloads.empty()) return all;
  const OffloadSpeed speed(model_, cluster_, granularity_, stage);
  for (int index = 0; index < std::ssize(workload_.passes); ++index) {
    const Pass& pass = workload_.passes[index];
    const double attention = HeadSeconds(index, stage.devices.front(), stage.layers) / pass.steps /
                             stage.layers.size() / static_cast<double>(stage.devices.size());
    const OffloadTime step = pass.tokens <= stage.offloads.front().most_cpu_tokens
                                 ? speed.OnCpu(pass.tokens, workload_.experts_recur)
                                 : speed.Streamed(pass.tokens, attention);
    all.waiting += pass.steps * step.waiting;
    all.turns += pass.steps * step.turns;
    all.on_cpu += pass.steps * step.on_cpu;
    for (const auto& [host, busy] : step.busy_by_host) all.busy_by_host[host] += pass.steps * busy;
    all.limit = step.limit;
  }
  return all;
}

double SpeedModel::BusiestHostSeconds(const Split& split) const {
  std::map<int, double> hosts;
  double busiest = 0;
  for (const StageSplit& stage : split) {
    for (const auto& [host, busy] : OffloadTimeOf(stage).busy_by_host) {
      busiest = std::max(busiest, hosts[host] += busy);
    }
  }
  return busiest;
}

std::vector<double> SpeedModel::StageSeconds(const Split& split) const {
  std::vector<double> seconds;
  for (size_t i = 0; i < split.size(); ++i) {
    const StageSplit& stage = split[i];
    seconds.push_back(
        WorkSeconds(stage.devices, stage.layers, stage.shares) + OffloadTimeOf(stage).added() +
        OverheadOf(stage.devices, !stage.offloads.empty())
            .Seconds(stage.layers, static_cast<int>(model_.layers.size())) +
        (i == 0 ? 0 : HandoverSeconds(split[i - 1].devices.front(), stage.devices.front())));
  }
  return seconds;
}

double SpeedModel::PromptPaceSeconds(const Split& split) const {
  std::vector<double> stages = StageSeconds(split);
  // The scheduler keeps one more step in flight than there are stages.
  double pace = std::reduce(stages.begin(), stages.end()) / static_cast<double>(split.size() + 1);
  for (size_t i = 0; i + 1 < split.size(); ++i) {
    const int from = split[i].devices.front(), to = split[i + 1].devices.front();
    const double handover = HandoverSeconds(from, to);
    if (AreGpus(cluster_, from, to) &&
        workload_.passes.front().tokens >= OverlapSizes().least_chunk_tokens) {
      stages[i + 1] -= handover;
      pace = std::max(pace, handover);
    } else {
      stages[i] += handover;
    }
  }
  return std::max({pace, std::ranges::max(stages), BusiestHostSeconds(split)});
}

double SpeedModel::Seconds(const Split& split) const {
  const std::vector<double> stages = StageSeconds(split);
  const double hosts = workload_.in_flight > 1 ? BusiestHostSeconds(split) : 0;
  return workload_.Seconds(std::reduce(stages.begin(), stages.end()),
                           std::max(hosts, std::ranges::max(stages)));
}

}  // namespace plimsoll
