// The planner's answer: which device holds what, how fast it will be, and what to do if it does not
// fit.
#ifndef PLIMSOLL_PLANNER_PLAN_H_
#define PLIMSOLL_PLANNER_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/spec.h"
#include "planner/core/options.h"
#include "planner/cost/draft_costs.h"
#include "planner/cost/split.h"
#include "planner/hardware/cluster.h"
#include "shard/shard.h"

namespace plimsoll {

struct Placement {
  int device = 0;  // Index into Cluster::devices.
  Share share;
  Shard shard;
  // The first three are LayOutShard's, and their sum is the worker's one allocation.
  int64_t weight_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t runtime_bytes = 0;  // What libraries take.
  int64_t reserve_bytes = 0;  // Left to others; not in the total.
  // A GPU's second allocation, in host RAM, and the weights among it.
  int64_t host_bytes = 0;
  int64_t host_weight_bytes = 0;
  int64_t cached_bytes = 0;  // Of `weight_bytes`: copies of some of those.

  int64_t arena_bytes() const { return weight_bytes + kv_bytes + scratch_bytes; }
  int64_t total_bytes() const { return arena_bytes() + runtime_bytes; }
};

struct Stage {
  std::vector<Placement> ranks;
};

struct DecodeSpeed {
  int context = 0;
  double tokens_per_second = 0;
};

// Estimates, at a short context unless they name another.
struct Prediction {
  double decode_tokens_per_second = 0;  // One stream.
  // As that stream's context fills: first the figure above, and last that at the plan's context.
  std::vector<DecodeSpeed> decode_by_context;
  double prefill_tokens_per_second = 0;  // A long prompt, whose chunks keep every stage busy.
  double request_seconds = 0;            // One typical request: what `latency` minimises.
  double batch_tokens_per_second = 0;    // All streams together: what `throughput` maximises.
  int batch_streams = 0;
  std::string decode_bottleneck;
  std::string prefill_bottleneck;
  // One stream whose experts recur as the cache assumes; 0 if the plan has no cache.
  double cached_decode_tokens_per_second = 0;
};

struct SpeculationPlan {
  Speculation method = Speculation::kNone;  // Never kAuto.
  bool uses_ngrams = false;                 // Under `auto` it does beside a drafter too.
  std::optional<int> fixed_length;          // As PlanOptions::draft_tokens.
  DraftCosts costs;
  int64_t drafter_bytes = 0;
  std::string against_drafter;  // Why `auto` leaves out the one that the model has, if it does.
  double assumed_acceptance = 0;
  DraftCosts::Pace pace;  // Of one stream at that acceptance, and at a short context.
};

// A change that was planned and found to fit.
struct Advice {
  std::string text;
  std::vector<std::string> flags;  // To append to the same command, one argument each.
};

struct UnusedDevice {
  int device = 0;  // Index into Cluster::devices.
  std::string reason;
};

// What set a plan's context.
enum class ContextCause {
  kAsked,
  kTrained,
  kMemory,
  kHostRam,
  kSpeed,
  kSeveralRequests,
  kPromised
};

struct Plan {
  bool fits = false;
  PlanOptions options;
  Limits limits;
  std::vector<Stage> stages;  // When it does not fit: the split that comes nearest.
  std::vector<UnusedDevice> unused;
  std::vector<int64_t> host_memory_bytes;  // [hosts] RAM that the workers need.

  // The longest context that fits with the other options, even past the trained length; 0 if none.
  int max_context = 0;
  int max_unspilled_context = 0;  // The same, without the CPUs that are for spill only.
  // The most that would fit at this context, with no spill unless the plan has some; 0 if it does
  // not fit.
  int max_concurrency = 0;
  int spilled_layers = 0;  // On the CPUs that are for spill only.
  ContextCause context_cause = ContextCause::kAsked;
  std::string context_reason;
  Prediction predicted;         // Zeros when it does not fit.
  SpeculationPlan speculation;  // The same.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;  // What was assumed about the hardware.
  std::vector<Advice> faster;      // Changes that would make it much faster.

  // When it does not fit:
  std::string problem;  // What is too large, and by how much.
  int64_t shortfall_bytes = 0;
  std::vector<Advice> advice;
  std::vector<std::string> hints;  // What would help, but is no flag of this command.

  std::vector<const Placement*> Placements() const;  // By stage, then by rank.
  int64_t OffloadedBytes() const;                    // Weights that GPUs keep in host RAM.
  bool spills() const { return spilled_layers > 0 || OffloadedBytes() > 0; }
};

// Whether each host lends the RAM that its GPUs' shards take.
bool HostsHoldOffloads(const Cluster& cluster, const Plan& plan);

// [cluster.devices] That RAM, charged to the `cpu:spill` devices that lend it.
std::vector<int64_t> BorrowedBytes(const Cluster& cluster, const Plan& plan);

// The split that a plan was placed from.
Split SplitOf(const Plan& plan);

}  // namespace plimsoll

#endif  // PLIMSOLL_PLANNER_PLAN_H_
