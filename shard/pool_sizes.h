// How large the pool of each kind of state, and its table, must be and may usefully be.
#ifndef PLIMSOLL_SHARD_POOL_SIZES_H_
#define PLIMSOLL_SHARD_POOL_SIZES_H_

#include <cstdint>
#include <string_view>

#include "model/spec.h"
#include "shard/shard.h"

namespace plimsoll {

// The pages with which so many sequences each keep their window, wherever it starts in a page,
// while a step adds its tokens.
constexpr int64_t WindowPages(int window, int sequences, int step_tokens) {
  return int64_t{sequences} * (CeilDiv(window, kPageTokens) + 1) +
         CeilDiv(step_tokens, kPageTokens);
}

// All that the layout, the planner and the workers know of a kind of state.
struct PoolRules {
  std::string_view entry_name;  // For messages: "KV page".
  int states_per_entry = 1;     // An entry holds this many times StateNeed::bytes.
  int table_columns = 0;        // Entries in one slot's row of the table.
  // Fewer cannot hold one sequence of the full context while a step is added to it.
  int least_entries = 0;
  int most_slots = 0;  // That the pool serves well at its present size.
  // When memory is to spare, it gains `entries_per_request` for each `pages_per_request` that the
  // paged pool gains.
  int64_t entries_per_request = 1;
  int64_t pages_per_request = 1;
};

PoolRules RulesOf(StateKind kind, const Limits& limits);

// With this many entries, so many sequences run at once and none is preempted for this pool's sake.
int EntriesFor(StateKind kind, const Limits& limits, int sequences);

// Whether the model has this pool, and it is not the paged one. A sequence's need of such a pool
// stops growing with its length, so the pool is sized by a number of sequences.
inline bool HasBoundedPool(const Limits& limits, StateKind kind) {
  return kind != StateKind::kPaged && limits.pools[kind].entries > 0;
}

// With each bounded pool sized for this many sequences, and slots to match.
Limits WithBoundedPools(Limits limits, int sequences);
// With a slot for each row that a step can sample, as far as the bounded pools allow.
Limits WithSlotsForPools(Limits limits);

// One entry for each kind of state that the model has.
PerState<PoolSpec> PoolsOf(const ModelSpec& model);

// StateNeed::bytes of the whole model.
int64_t BytesOfState(StateKind kind, const ModelSpec& model, TensorType kv_type);

// The last layer at which a stage may begin. Later ones read the state of that layer or of one
// after it, so they must be in its stage.
int LatestCut(const ModelSpec& model);

// How many of the model's layers keep this kind of state.
int LayersWith(StateKind kind, const ModelSpec& model);

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_POOL_SIZES_H_
