#ifndef PLIMSOLL_WORKER_COMPUTE_SHARD_LOADER_H_
#define PLIMSOLL_WORKER_COMPUTE_SHARD_LOADER_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "model/model.h"
#include "model/weights/tensor_reader.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// Returning false cancels the load.
using LoadProgress = std::function<bool(int64_t done_bytes, int64_t total_bytes)>;

// All that LoadWeights reads. They point into `model`, as `layout` does.
std::vector<TensorPiece> PiecesOf(const ModelSpec& model, const ShardLayout& layout,
                                  const Limits& limits);

// Reads the shard's own byte ranges into its arena, through one small staging buffer.
absl::Status LoadWeights(const Model& model, const ShardContext& context,
                         const LoadProgress& progress);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_SHARD_LOADER_H_
