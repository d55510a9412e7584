#ifndef PLIMSOLL_WORKER_COMPUTE_STEP_PADDING_H_
#define PLIMSOLL_WORKER_COMPUTE_STEP_PADDING_H_

#include <optional>

#include "kernels/cuda/graph_footprint.h"
#include "worker/compute/forward_pass.h"

namespace plimsoll {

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
