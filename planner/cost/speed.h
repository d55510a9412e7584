// The cost model: how long a split takes over a piece of work. docs/planning.md gives the formulas.
#ifndef PLIMSOLL_PLANNER_COST_SPEED_H_
#define PLIMSOLL_PLANNER_COST_SPEED_H_

#include <algorithm>
#include <vector>

#include "model/spec.h"
#include "planner/cost/offload_speed.h"
#include "planner/cost/split.h"
#include "planner/cost/split_granularity.h"
#include "planner/cost/step_work.h"
#include "planner/hardware/cluster.h"

namespace plimsoll {

// Steps of one shape.
struct Pass {
  int tokens = 1;
  int sequences = 1;  // Each is sampled once.
  int context = 0;    // The tokens that each token attends to, on average.
  int steps = 1;
};

struct Workload {
  std::vector<Pass> passes;
  int in_flight = 1;  // Independent copies of the passes, which keep different stages busy.
  bool experts_recur = false;  // As a cache of them assumes. Otherwise they are chosen at random.

  // For all copies, given the sum and the largest of the stages' times for one.
  double Seconds(double all_stages, double slowest_stage) const {
    return std::max(all_stages, in_flight * slowest_stage);
  }
};

// The context at which a report gives the speed of decoding, unless it names another.
inline constexpr int kShortDecodeContext = 128;

// One token of one stream.
Workload OneToken(int context);
// A prompt of 512 tokens and an answer of 256, alone.
Workload OneRequest();
// One token for each of `streams`, in this many batches.
Workload ManyStreams(int streams, int batches);

// Seconds that do not depend on how a stage's shares are assigned.
struct Overhead {
  double launches_per_layer = 0;
  double exchanges_per_layer = 0;
  // Beyond a rank's share: work that every rank does whole, and waiting for the one whose experts
  // were chosen most.
  double repeats_per_layer = 0;
  double if_first = 0;  // Summing the embedding.
  double if_later = 0;  // Passing on what rank 0 received.
  double if_last = 0;   // Gathering logits.
  double if_last_of_several = 0;

  double Seconds(Range layers, int model_layers) const;
};

// Keeps a reference to the device.
Pace PaceOf(const Device& device, const ModelSpec& model);

// Keeps references to the model and the cluster.
class SpeedModel {
 public:
  SpeedModel(const ModelSpec& model, const Cluster& cluster, TensorType kv_type, Workload workload);

  const Workload& workload() const { return workload_; }

  // What a device would take for one pass of the workload if it had all heads, or all columns with
  // the output head.
  double HeadSeconds(int pass, int device, Range layers) const;
  double ColumnSeconds(int pass, int device, Range layers) const;
  // The part of a layer's attention that `units` head units are, for this rank.
  double HeadFraction(int width, int rank, int units) const;
  bool BoundByArithmetic(int pass, int device) const;

  // These are for all passes.
  // A stage that offloads does not halve its steps.
  Overhead OverheadOf(Group group, bool offloads = false) const;
  OffloadTime OffloadTimeOf(const StageSplit& stage) const;
  double HandoverSeconds(int from_device, int to_device) const;
  double WorkSeconds(Group group, Range layers, const std::vector<Share>& shares) const;
  std::vector<double> StageSeconds(const Split& split) const;  // Each with its incoming handover.
  double Seconds(const Split& split) const;
  // Between one chunk of a long prompt and the next. Between GPUs a chunk crosses while both
  // stages compute. Otherwise both wait for it, since it is too large for a link's buffers.
  double PromptPaceSeconds(const Split& split) const;

  // The link that holds back a group's exchanges most.
  const Link& SlowestLink(Group group) const;

 private:
  // Running totals over the layers.
  struct Timing {
    std::vector<double> heads;
    std::vector<double> columns;
    std::vector<std::vector<double>> by_cut;  // The same, but for the output head.
    std::vector<int> routes;                  // By cut.
    double whole_per_layer = 0;               // The part of those that cannot be cut, on average.
    bool bound_by_arithmetic = false;
  };

  Timing TimingOf(const Pass& pass, const Device& device, TensorType kv_type) const;
  const Timing& timing(int pass, int device) const {
    return timings_[device * workload_.passes.size() + pass];
  }
  size_t IndexOf(const BlockCut& cut) const;
  double AllReduceSeconds(Group group, double bytes) const;
  double SumsPerLayerSeconds(int pass, Group group, double bytes, bool offloads) const;
  // Stages of one host share its CPU and its RAM, and so cannot overlap their use of them.
  double BusiestHostSeconds(const Split& split) const;
  double ImbalancePerLayer(int pass, Group group) const;

  const ModelSpec& model_;
  const Cluster& cluster_;
  SplitGranularity granularity_;
  Workload workload_;
  int least_halved_tokens_;
  std::vector<int64_t> blocks_of_cut_;  // By index into granularity_.cuts().
  double sums_per_layer_ = 0;
  std::vector<Timing> timings_;  // [devices, passes]
};

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_COST_SPEED_H_
