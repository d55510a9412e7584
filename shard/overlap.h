// When a GPU transfers beside its arithmetic. Workers do it, and the planner predicts with it.
#ifndef PLIMSOLL_SHARD_OVERLAP_H_
#define PLIMSOLL_SHARD_OVERLAP_H_

#include <algorithm>

#include "kernels/shapes.h"
#include "model/spec.h"

namespace plimsoll {

// While it decodes, a card takes at most one expert into its cache for so many that the CPU has had
// to compute. Each costs a read of host RAM, which is what the CPU is short of.
inline constexpr int kMissesPerAdmission = 8;

struct OverlapSizes {
  static constexpr int kUsualStepTokens = 512;

  // A step with fewer tokens is bound by reading the weights, which its halves would do twice.
  int least_halved_tokens = 256;
  // Fewer tokens than this are taken for decoding, and not for a chunk of a prompt. Decoding's
  // kernels need every multiprocessor at once, and a transfer that waits for its peer holds some.
  int least_chunk_tokens = 64;
};

// A plan has shorter steps than usual only for a tiny model or pool, and these shrink with them.
inline OverlapSizes OverlapSizesOf(const ModelSpec& model,
                                   int step_tokens = OverlapSizes::kUsualStepTokens) {
  constexpr int kTokensForEachExpert = 32;
  OverlapSizes sizes;
  for (const LayerSpec& layer : model.layers) {
    const auto* experts = layer.Find<ExpertsSpec>();
    if (experts == nullptr) continue;
    sizes.least_halved_tokens = std::max(sizes.least_halved_tokens,
                                         kTokensForEachExpert * experts->count / experts->active);
  }
  const auto scaled = [&](int tokens) {
    constexpr int kUsual = OverlapSizes::kUsualStepTokens;
    return std::max(kPageTokens, tokens * std::min(step_tokens, kUsual) / kUsual);
  };
  return {scaled(sizes.least_halved_tokens), scaled(sizes.least_chunk_tokens)};
}

}  // namespace plimsoll

#endif  // PLIMSOLL_SHARD_OVERLAP_H_
