#ifndef PLIMSOLL_WORKER_COMPUTE_STEP_PADDING_H_
#define PLIMSOLL_WORKER_COMPUTE_STEP_PADDING_H_

#include <algorithm>
#include <optional>

#include "kernels/backend.h"
#include "kernels/cuda/graph_footprint.h"
#include "worker/compute/forward_pass.h"

namespace plimsoll {

// The largest step that may have a graph. The plan counts a layer's kernels as they are on tensor
// cores. Past that, weights are unpacked in slabs, with two kernels for each, or read again for
// every four tokens, and then padding costs time too.
inline int MostGraphRows(const DeviceInfo& card, const ProductThresholds& tiers,
                         const PathSwitches& paths) {
  // There the plan counts only matrix-vector products.
  if (cuda::HasCostlyGraphs(card.driver_cuda_version)) return std::max(1, tiers.most_matvec_tokens);
  if (card.compute_capability < 75) return 8;
  return std::max({1, std::min(tiers.most_matvec_tokens, 8),
                   paths.IsOn(KernelPath::kInt8Matmul) ? tiers.most_int8_tokens : 0,
                   paths.IsOn(KernelPath::kMatmul) ? tiers.most_f16_tokens : 0});
}

// The rows of the graph that serves a step, among the first `graphs`, if one is worth its padding.
// A graph has as many runs and samples as tokens, and learns how they are grouped on the device. So
// it serves decoding, and steps that verify several tokens of a sequence, alike.
constexpr std::optional<int> PaddedRows(const StepShape& shape, int graphs, bool is_mixture) {
  // Logits for every token would cost a prompt more than the graph saves.
  if (2 * shape.samples < shape.tokens) return std::nullopt;
  for (int graph = 0; graph < graphs; ++graph) {
    const int rows = cuda::GraphTokens(graph);
    if (rows < shape.tokens) continue;
    // Products work on 16 tokens at a time anyway. In a mixture, padding has experts to be read.
    const int most_padding = is_mixture && rows < 128 ? rows / 8 : 15;
    return rows - shape.tokens <= most_padding ? std::optional(rows) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_STEP_PADDING_H_
