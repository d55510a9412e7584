#include "planner/replicas/auto_replicas.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "planner/core/binary_search.h"
#include "planner/cost/speed.h"
#include "planner/search/search.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

constexpr int kAmpleReplicaContext = 32768;
constexpr int kStreamTokens = 768;  // The speed model's typical request.
constexpr size_t kMostSampledKinds = 4;
// Under the latency objective, a replica may take this many times as long as the fastest split.
constexpr double kAboutAsQuick = 1.1;
// Under throughput, one that decodes this many times slower than another is not worth a request.
constexpr double kMuchSlowerReplica = 4;
// Replicas survive a loss, so fewer and wider ones must be this much better.
constexpr double kWorthWiderReplicas = 1.02;
// Parts grow by this factor, until they are so many times as large as the best so far.
constexpr double kPartGrowth = 1.1;
constexpr double kPartPatience = 2.1;
// Past this, a larger part is a longer pipeline: slow to plan, and no better than two replicas.
constexpr size_t kWidestUsefulPart = 16;

class ReplicaWeigher {
 public:
  ReplicaWeigher(const ModelSpec& model, const Plan* single, PartPlanner& planner)
      : model_(model), single_(single), planner_(planner) {}

  // Replicas under the latency objective, and otherwise tokens a second. All of `sorted` fit.
  absl::StatusOr<double> Worth(const std::vector<AlikeParts>& sorted) {
    const std::vector<const AlikeParts*> sample = SampleOfParts(sorted);
    ASSIGN_OR_RETURN(const double fastest, FastestDecode(sample));
    double worth = 0;
    size_t sampled = 0;
    for (const AlikeParts* parts : sample) {
      ASSIGN_OR_RETURN(const Plan* plan, planner_.PlanOf(*parts));
      sampled += parts->members.size();
      if (!IsFastEnough(*plan, fastest)) continue;
      worth += static_cast<double>(parts->members.size()) *
               (single_ != nullptr ? 1 : ReplicaThroughput(model_, parts->least, *plan));
    }
    size_t all = 0;
    for (const AlikeParts& parts : sorted) all += parts.members.size();
    return worth * static_cast<double>(all) / static_cast<double>(std::max<size_t>(sampled, 1));
  }

  absl::StatusOr<std::vector<AlikeParts>> WithoutSlowOnes(std::vector<AlikeParts> sorted) {
    ASSIGN_OR_RETURN(const double fastest, FastestDecode(SampleOfParts(sorted)));
    std::vector<AlikeParts> kept;
    for (AlikeParts& parts : sorted) {
      ASSIGN_OR_RETURN(const Plan* plan, planner_.PlanOf(parts));
      if (IsFastEnough(*plan, fastest)) kept.push_back(std::move(parts));
    }
    return kept;
  }

 private:
  absl::StatusOr<double> FastestDecode(const std::vector<const AlikeParts*>& sample) {
    double fastest = 0;
    for (const AlikeParts* parts : sample) {
      ASSIGN_OR_RETURN(const Plan* plan, planner_.PlanOf(*parts));
      fastest = std::max(fastest, plan->predicted.decode_tokens_per_second);
    }
    return fastest;
  }

  bool IsFastEnough(const Plan& plan, double fastest_decode) const {
    return single_ != nullptr
               ? plan.predicted.request_seconds <=
                     kAboutAsQuick * single_->predicted.request_seconds
               : kMuchSlowerReplica * plan.predicted.decode_tokens_per_second >= fastest_decode;
  }

  const ModelSpec& model_;
  const Plan* single_;
  PartPlanner& planner_;
};

}  // namespace

int ReplicaContext(const ModelSpec& model, const PlanOptions& options) {
  return options.context.value_or(
      std::min({std::max(kAmpleReplicaContext, options.promised_context), model.trained_context,
                ContextLimit(options.concurrency)}));
}

int StreamsHeld(const Limits& limits, int tokens) {
  Limits shorter = limits;
  shorter.context = std::min(tokens, limits.context);
  return Largest(1, std::min(limits.slots, limits.kv_pages() / shorter.pages_per_slot()),
                 [&](int streams) {
                   return std::ranges::none_of(kEveryStateKind, [&](StateKind kind) {
                     return HasBoundedPool(limits, kind) &&
                            EntriesFor(kind, shorter, streams) > limits.pools[kind].entries;
                   });
                 });
}

double ReplicaThroughput(const ModelSpec& model, const Cluster& cluster, const Plan& plan) {
  const Limits& limits = plan.limits;
  const int held = StreamsHeld(limits, kStreamTokens);
  if (held >= plan.predicted.batch_streams) return plan.predicted.batch_tokens_per_second;
  const auto rate = [&](int batches) {
    return held / SpeedModel(model, cluster, limits.kv_type, ManyStreams(held, batches))
                      .Seconds(SplitOf(plan));
  };
  return std::max(rate(1), rate(std::min(held, static_cast<int>(plan.stages.size()))));
}

std::vector<const AlikeParts*> SampleOfParts(const std::vector<AlikeParts>& sorted) {
  const size_t count = std::min(sorted.size(), kMostSampledKinds);
  std::vector<const AlikeParts*> sample;
  for (size_t i = 0; i < count; ++i) {
    sample.push_back(&sorted[(2 * i + 1) * sorted.size() / (2 * count)]);
  }
  return sample;
}

absl::StatusOr<std::vector<AlikeParts>> ChooseParts(const ModelSpec& model, const Cluster& cluster,
                                                    const PlanOptions& options, const Plan* single,
                                                    PartPlanner& planner) {
  int context = ReplicaContext(model, options);
  if (single != nullptr) context = std::min(context, single->limits.context);
  const Divider divider(cluster, options);
  ReplicaWeigher weigher(model, single, planner);
  std::vector<AlikeParts> best;
  double best_worth = 0;
  double best_bytes = 0;
  Division last;
  bool last_is_best = false;
  // A part may hold less than the weights if a CPU takes the rest.
  for (double bytes = std::max(1.0, static_cast<double>(model.weight_bytes) / 2);
       best.empty() || bytes <= kPartPatience * best_bytes; bytes *= kPartGrowth) {
    Division division = divider.BySize(static_cast<int64_t>(bytes));
    if (division.empty()) break;
    if (division != last) {
      const size_t width = std::ranges::min(division, {}, &ClusterPart::size).size();
      if (width > kWidestUsefulPart && !best.empty()) break;
      // A part that is several times as wide as the fastest split will be no quicker.
      if (single != nullptr && width > kWidestUsefulPart + 2 * single->Placements().size()) break;
      std::vector<AlikeParts> sorted = planner.Sort(division, context);
      std::erase_if(sorted, [](const AlikeParts& parts) { return !parts.fits; });
      ASSIGN_OR_RETURN(const double worth, weigher.Worth(sorted));
      last_is_best = worth > kWorthWiderReplicas * best_worth;
      if (last_is_best) {
        best = std::move(sorted);
        best_worth = worth;
      }
      last = std::move(division);
    }
    if (last_is_best) best_bytes = bytes;
  }
  return weigher.WithoutSlowOnes(std::move(best));
}

}  // namespace plimsoll
