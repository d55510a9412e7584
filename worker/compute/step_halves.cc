#include "worker/compute/step_halves.h"

#include <algorithm>

namespace plimsoll {

StepCut CutRuns(std::span<const Run> runs, const OverlapSizes& sizes, std::vector<Run>& halves) {
  const auto end_of = [](const Run& run) { return run.first_token + run.num_tokens; };
  const auto is_chunk = [&](const Run& run) { return run.num_tokens >= sizes.least_chunk_tokens; };
  const int tokens = end_of(runs.back());
  if (tokens < sizes.least_halved_tokens || std::ranges::none_of(runs, is_chunk)) return {};

  // The nearest to the middle that fills the first half's tiles.
  const int tile = std::min(64, sizes.least_halved_tokens / 4);
  StepCut cut{.token = (tokens + tile) / (2 * tile) * tile};
  const Run& middle =
      *std::ranges::find_if(runs, [&](const Run& run) { return end_of(run) > cut.token; });
  if (!is_chunk(middle)) cut.token = middle.first_token;
  if (cut.token == 0) return {};

  halves.clear();
  for (const Run& run : runs) {
    const int before = std::clamp(cut.token - run.first_token, 0, run.num_tokens);
    if (before > 0) {
      halves.push_back({run.first_token, before, run.first_position, run.slot});
      ++cut.runs_before;
    }
    if (before < run.num_tokens) {
      halves.push_back({run.first_token + before - cut.token, run.num_tokens - before,
                        run.first_position + before, run.slot});
      ++cut.runs_after;
    }
  }
  return cut;
}

void StepHalves::NoteStates(int slot, int first_column, std::span<const int32_t> entries) {
  std::ranges::copy(entries, states_[slot].begin() + first_column);
}

StepCut StepHalves::Upload(std::span<const Run> runs) {
  const ShardLayout& layout = context_.layout;
  // Each half would stream the weights in host RAM again.
  if (layout.half_runs.bytes == 0 || !context_.shard.offload.empty()) return {};
  const StepCut cut = CutRuns(runs, sizes_, halves_);
  if (cut.token == 0) return cut;
  context_.backend.CopyIn(context_.arena.At<Run>(layout.half_runs), halves_.data(),
                          std::span(halves_).size_bytes());
  if (context_.limits.pools[StateKind::kRecurrent].entries == 0) return cut;

  // The second half's table. A run that was cut goes on from the state that its first part left.
  std::vector<std::array<int32_t, 2>> table = states_;
  if (halves_.size() > runs.size()) {
    std::array<int32_t, 2>& entries = table[halves_[cut.runs_before].slot];
    entries[0] = entries[1];
  }
  context_.backend.CopyIn(context_.arena.At<int32_t>(layout.half_states), table.data(),
                          std::span(table).size_bytes());
  return cut;
}

}  // namespace plimsoll
