#include "shard/pool_sizes.h"

#include <algorithm>

namespace plimsoll {

namespace {

// A conversation wants a snapshot near the end of its prompt, and one of its answer.
int SnapshotsFor(int sequences) { return std::clamp(sequences + 1, 2, 8); }

int SequencesWithSnapshots(int entries) {
  int sequences = std::max(1, entries);
  while (sequences > 1 && sequences + SnapshotsFor(sequences) > entries) --sequences;
  return sequences;
}

// A run with drafts writes another state than it reads. It finds one among the snapshots if there
// are many, but a plan that pays for a drafter must be sure of it.
int StatesForDrafts(const Limits& limits) { return limits.has_drafter ? 1 : 0; }

}  // namespace

PoolRules RulesOf(StateKind kind, const Limits& limits) {
  const int pages = limits.pages_per_slot();
  const int entries = limits.pools[kind].entries;
  switch (kind) {
    case StateKind::kPaged:
      return {.entry_name = "KV page",
              .states_per_entry = kPageTokens,
              .table_columns = pages,
              .least_entries = pages,
              .most_slots = entries};
    case StateKind::kWindowed: {
      constexpr int kWindowsPerRequest = 8;  // How long a request is taken to be, at most.
      const int window = limits.pools[kind].window;
      const int64_t one_window = WindowPages(window, 1, 0);
      const int64_t least = std::min<int64_t>(pages, WindowPages(window, 1, limits.step_tokens));
      return {.entry_name = "window page",
              .states_per_entry = kPageTokens,
              .table_columns = pages,
              .least_entries = static_cast<int>(least),
              .most_slots = entries,
              .entries_per_request = one_window,
              .pages_per_request = std::min<int64_t>(pages, kWindowsPerRequest * one_window)};
    }
    case StateKind::kRecurrent: {
      // At 27B parameters, a state weighs as much as the keys and values of 2,400 tokens. So at
      // this rate, states take about a quarter of the memory that is to spare.
      constexpr int kTokensPerState = 8192;
      return {.entry_name = "recurrent state",
              .table_columns = 2,  // A run reads one entry, and writes another or the same.
              .least_entries = limits.slots,
              .most_slots = SequencesWithSnapshots(entries - StatesForDrafts(limits)),
              .pages_per_request = kTokensPerState / kPageTokens};
    }
    case StateKind::kCount:
      break;
  }
  return {};
}

int EntriesFor(StateKind kind, const Limits& limits, int sequences) {
  switch (kind) {
    case StateKind::kPaged:
      return sequences * limits.pages_per_slot();
    case StateKind::kWindowed:
      return static_cast<int>(
          std::min<int64_t>(limits.kv_pages(),
                            WindowPages(limits.pools[kind].window, sequences, limits.step_tokens)));
    case StateKind::kRecurrent:
      return sequences + SnapshotsFor(sequences) + StatesForDrafts(limits);
    case StateKind::kCount:
      break;
  }
  return 0;
}

Limits WithBoundedPools(Limits limits, int sequences) {
  for (const StateKind kind : kEveryStateKind) {
    if (!HasBoundedPool(limits, kind)) continue;
    limits.pools[kind].entries = EntriesFor(kind, limits, sequences);
  }
  return WithSlotsForPools(limits);
}

Limits WithSlotsForPools(Limits limits) {
  const int wanted = std::max(limits.slots, std::min(limits.sampled_rows, limits.kv_pages()));
  int allowed = kMaxKvPages + 1;
  for (const StateKind kind : kEveryStateKind) {
    if (HasBoundedPool(limits, kind)) allowed = std::min(allowed, RulesOf(kind, limits).most_slots);
  }
  if (allowed <= kMaxKvPages) limits.slots = std::min(wanted, allowed);
  return limits;
}

PerState<PoolSpec> PoolsOf(const ModelSpec& model) {
  PerState<PoolSpec> pools;
  pools[StateKind::kPaged].entries = 1;
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& block : layer.blocks) {
      const StateNeed need = StateOf(block, WholeOf(block), TensorType::kF16);
      if (need.bytes > 0) pools[need.kind] = {1, std::max(pools[need.kind].window, need.window)};
    }
  }
  return pools;
}

int64_t BytesOfState(StateKind kind, const ModelSpec& model, TensorType kv_type) {
  int64_t bytes = 0;
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& block : layer.blocks) {
      const StateNeed need = StateOf(block, WholeOf(block), kv_type);
      if (need.kind == kind) bytes += need.bytes;
    }
  }
  return bytes;
}

int LatestCut(const ModelSpec& model) {
  int latest = static_cast<int>(model.layers.size()) - 1;
  for (const LayerSpec& layer : model.layers) {
    for (const BlockSpec& block : layer.blocks) {
      latest =
          std::min(latest, StateOf(block, WholeOf(block), TensorType::kF16).owner.value_or(latest));
    }
  }
  return latest;
}

int LayersWith(StateKind kind, const ModelSpec& model) {
  const auto keeps_it = [&](const BlockSpec& block) {
    const StateNeed need = StateOf(block, WholeOf(block), TensorType::kF16);
    return need.bytes > 0 && need.kind == kind;
  };
  return static_cast<int>(std::ranges::count_if(model.layers, [&](const LayerSpec& layer) {
    return std::ranges::any_of(layer.blocks, keeps_it);
  }));
}

}  // namespace plimsoll
