#include "planner/prediction.h"

#include <algorithm>
#include <map>
#include <utility>

#include "fmt/core.h"
#include "planner/cost/speed.h"
#include "planner/hardware/link_types.h"
#include "planner/search/search.h"

namespace plimsoll {
namespace {

// Decode is predicted at each of this many equal parts of the context.
constexpr int kContextParts = 4;

// The rank that the others wait for over the feed-forward, which is most of the work.
int PaceSetter(const SpeedModel& speed, const StageSplit& stage) {
  size_t slowest = 0;
  const auto seconds = [&](size_t rank) {
    return speed.ColumnSeconds(0, stage.devices[rank], stage.layers) *
           stage.shares[rank].column_units;
  };
  for (size_t rank = 1; rank < stage.devices.size(); ++rank) {
    if (seconds(rank) > seconds(slowest)) slowest = rank;
  }
  return stage.devices[slowest];
}

bool HasCaches(const Split& split) {
  for (const StageSplit& stage : split) {
    for (const Offload& offload : stage.offloads) {
      if (std::ranges::max(offload.layers, {}, &LayerOffload::cached_parts).cached_parts > 0)
        return true;
    }
  }
  return false;
}

// What most of the time of a workload of one pass goes on.
std::string Bottleneck(const ModelSpec& model, const Cluster& cluster, const SpeedModel& speed,
                       const Split& split) {
  const auto link_name = [](const Link& link) { return fmt::format("the {} link", link.name); };
  std::map<std::string, double> causes;
  for (size_t i = 0; i < split.size(); ++i) {
    const StageSplit& stage = split[i];
    const int slowest = PaceSetter(speed, stage);
    const Device& device = cluster.devices[slowest];
    const std::string work = speed.BoundByArithmetic(0, slowest) ? "arithmetic on " + device.name
                             : device.kind == DeviceKind::kCpu
                                 ? "host memory bandwidth"
                                 : "memory bandwidth of " + device.name;
    const OffloadTime offload = speed.OffloadTimeOf(stage);
    causes[offload.limit] += offload.waiting;
    causes["the fixed cost of each layer"] += offload.turns;
    Overhead overhead = speed.OverheadOf(stage.devices, !stage.offloads.empty());
    causes[work] += speed.WorkSeconds(stage.devices, stage.layers, stage.shares) +
                    stage.layers.size() * std::exchange(overhead.repeats_per_layer, 0);
    causes["the fixed cost of each layer"] +=
        stage.layers.size() * std::exchange(overhead.launches_per_layer, 0);
    causes["the round trip to the coordinator"] += i == 1 ? overhead.if_last_of_several : 0;
    overhead.if_last_of_several = 0;
    causes[link_name(speed.SlowestLink(stage.devices))] +=
        overhead.Seconds(stage.layers, static_cast<int>(model.layers.size()));
    if (i == 0) continue;
    const int from = split[i - 1].devices.front();
    causes[link_name(LinkBetween(cluster, from, stage.devices.front()))] +=
        speed.HandoverSeconds(from, stage.devices.front());
  }
  const auto largest =
      std::ranges::max_element(causes, {}, [](const auto& cause) { return cause.second; });
  return fmt::format("{} ({:.0f}% of the time)", largest->first,
                     100 * largest->second / speed.Seconds(split));
}

}  // namespace

Prediction Predict(const ModelSpec& model, const Cluster& cluster, const PlanOptions& options,
                   const Limits& limits, const Split& split, Lengths lengths) {
  const auto speed_at = [&](Workload workload) {
    return SpeedModel(model, cluster, limits.kv_type, std::move(workload));
  };
  Prediction predicted;
  predicted.request_seconds = speed_at(OneRequest()).Seconds(split);

  const int short_context = std::min(lengths.decode_context, limits.context);
  const SpeedModel decode = speed_at(OneToken(short_context));
  predicted.decode_tokens_per_second = 1 / decode.Seconds(split);
  predicted.decode_bottleneck = Bottleneck(model, cluster, decode, split);
  if (HasCaches(split)) {
    Workload recurring = decode.workload();
    recurring.experts_recur = true;
    predicted.cached_decode_tokens_per_second = 1 / speed_at(recurring).Seconds(split);
  }
  predicted.decode_by_context = {{short_context, predicted.decode_tokens_per_second}};
  for (int part = 1; part <= kContextParts; ++part) {
    const int context = limits.context * part / kContextParts;
    if (context <= predicted.decode_by_context.back().context) continue;
    predicted.decode_by_context.push_back(
        {context, 1 / speed_at(OneToken(context)).Seconds(split)});
  }

  // The first chunk crosses every stage, and the others follow at the slowest stage's pace.
  const int prompt = std::min(lengths.prompt, limits.context);
  const int chunks = CeilDiv(prompt, limits.step_tokens);
  const SpeedModel prefill =
      speed_at({{{.tokens = CeilDiv(prompt, chunks), .context = lengths.cached + prompt / 2}}});
  predicted.prefill_tokens_per_second =
      prompt / (prefill.Seconds(split) + (chunks - 1) * prefill.PromptPaceSeconds(split));
  predicted.prefill_bottleneck = Bottleneck(model, cluster, prefill, split);

  const int streams = predicted.batch_streams = BatchStreams(limits, options);
  for (int batches = 1; batches <= std::min<int>(streams, split.size()); ++batches) {
    predicted.batch_tokens_per_second =
        std::max(predicted.batch_tokens_per_second,
                 streams / speed_at(ManyStreams(streams, batches)).Seconds(split));
  }
  return predicted;
}

}  // namespace plimsoll
