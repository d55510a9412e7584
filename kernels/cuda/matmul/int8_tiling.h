// How an int8 product is divided among thread blocks. A tile is 128 rows of weights by up to 128
// tokens, and a multiprocessor works on one at a time. So that the last wave fills the card too,
// its tiles are cut along their columns into parts.
#ifndef PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_TILING_H_
#define PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_TILING_H_

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/cuda/footprint.h"

namespace plimsoll::cuda {

inline constexpr int kInt8TileRows = 128;
inline constexpr int kInt8TileTokens = 128;
// Tokens are multiplied in chunks of this many. Those that hold no token are skipped.
inline constexpr int kInt8ChunkTokens = 16;

// What one block multiplies.
struct Int8Share {
  int row_tile, token_tile;
  int first_step, end_step;  // Of kInt8StepColumns each.
  int cut_tile;              // Its tile's number among those that are cut; negative if it is whole.
  int part;
};

struct Int8Tiling {
  int row_tiles = 0, token_tiles = 0;
  int tile_tokens = kInt8TileTokens;
  int steps = 0;
  int cut_tiles = 0;  // The last ones.
  int parts = 1;      // Of each of those.
  // Blocks with neighbouring numbers run together, and share their reads through the L2 cache. They
  // have the same weights, or else the same tokens.
  bool neighbours_share_weights = true;

  PLIMSOLL_HOST_DEVICE constexpr int blocks() const {
    return row_tiles * token_tiles + cut_tiles * (parts - 1);
  }

  // Of one part's sums. A block's warps take two chunks at a time.
  PLIMSOLL_HOST_DEVICE constexpr int part_bytes() const {
    return 4 * kInt8TileRows * RoundUp(tile_tokens, 2 * kInt8ChunkTokens);
  }

  PLIMSOLL_HOST_DEVICE constexpr Int8Share ShareOf(int block) const {
    const int whole_tiles = row_tiles * token_tiles - cut_tiles;
    Int8Share share{0, 0, 0, steps, -1, 0};
    int tile = block;
    if (block >= whole_tiles) {
      share.cut_tile = (block - whole_tiles) % cut_tiles;
      share.part = (block - whole_tiles) / cut_tiles;
      share.first_step = share.part * steps / parts;
      share.end_step = (share.part + 1) * steps / parts;
      tile = whole_tiles + share.cut_tile;
    }
    share.row_tile = neighbours_share_weights ? tile / token_tiles : tile % row_tiles;
    share.token_tile = neighbours_share_weights ? tile % token_tiles : tile / row_tiles;
    return share;
  }
};

// For a dense product. The parts' sums must fit in `scratch_bytes`.
constexpr Int8Tiling TileInt8Product(int row_tiles, int tokens, int columns, int multiprocessors,
                                     int64_t scratch_bytes) {
  // Estimated times: of a step, of starting and ending a block, and of adding one part's sums.
  constexpr int kStepTime = 2, kBlockTime = 4, kPartTime = 1;
  Int8Tiling tiling{row_tiles, CeilDiv(tokens, kInt8TileTokens)};
  tiling.tile_tokens = RoundUp(CeilDiv(tokens, tiling.token_tiles), kInt8ChunkTokens);
  tiling.steps = CeilDiv(columns, kInt8StepColumns);

  const int last_wave = row_tiles * tiling.token_tiles % multiprocessors;
  if (last_wave == 0 || last_wave > kAttentionCounters) return tiling;
  const int64_t most_parts =
      std::min<int64_t>(tiling.steps, scratch_bytes / tiling.part_bytes() / last_wave);
  int least_time = tiling.steps * kStepTime + kBlockTime;
  for (int parts = 2; parts <= most_parts; ++parts) {
    const int waves = CeilDiv(last_wave * parts, multiprocessors);
    const int time =
        waves * (CeilDiv(tiling.steps, parts) * kStepTime + kBlockTime) + parts * kPartTime;
    if (time >= least_time) continue;
    least_time = time;
    tiling.cut_tiles = last_wave;
    tiling.parts = parts;
  }
  return tiling;
}

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_MATMUL_INT8_TILING_H_
