// One warp's part of a tile: the queries and the online softmax of 16 rows, over kDims of the
// head's dimensions. Fragments are laid out as Mma says, so a lane works on two rows. Scores are in
// powers of two. `Half` is the type that the tensor cores see.
#ifndef PLIMSOLL_KERNELS_CUDA_ATTENTION_WARP_ROWS_CUH_
#define PLIMSOLL_KERNELS_CUDA_ATTENTION_WARP_ROWS_CUH_

#include "kernels/cuda/attention/kv_feed.cuh"
#include "kernels/cuda/attention/tile_work.cuh"

namespace plimsoll::cuda {

inline constexpr int kWarpRows = 16;

struct QueryRow {
  int token;
  int head;  // Negative for a row past the tile, or another rank's head.
  int position;
};

// `row` counts from the tile's first.
PLIMSOLL_DEVICE QueryRow FindRow(const AttendArgs& args, const TilePiece& piece, int row) {
  const int in_run = piece.first_row + min(row, piece.rows - 1);
  const int token = in_run / args.group_size;
  const int head = piece.kv_head * args.group_size + in_run % args.group_size - args.group_offset;
  return {piece.run.first_token + token, row < piece.rows && head < args.heads ? head : -1,
          piece.run.first_position + token};
}

// The sums of a warp's rows as it leaves them. The 8 after each row spread them over the banks.
template <int kDims>
using RowSums = float[kWarpRows][kDims + 8];

// The methods that take kPages work on so many pages of keys, whose slabs are kStride apart.
template <typename Half, int kDims, int kMostPages, int kStride>
class WarpRows {
 public:
  using Scores = float[2 * kMostPages][4];  // For each eight keys.

  PLIMSOLL_DEVICE WarpRows(const AttendArgs& args, const TilePiece& piece, int first_row,
                           int first_dim) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const QueryRow found = FindRow(args, piece, first_row + Lane() / 4 + 8 * row);
      positions_[row] = found.position;
      const int head_dim = args.cache.head_dim, dim = first_dim + Lane() % 4 * 2;
      const float* query =
          args.queries + (int64_t{found.token} * args.heads + max(found.head, 0)) * head_dim + dim;
      const int dims_left = found.head < 0 ? 0 : head_dim - dim;
      float2 pairs[kDims / 8];
#pragma unroll
      for (int i = 0; i < kDims / 8; ++i) {
        pairs[i] = 8 * i < dims_left ? Load<float2>(query + 8 * i) : float2{0, 0};
      }
#pragma unroll
      for (int i = 0; i < kDims / 8; ++i) {
        queries_[i / 2][i % 2 * 2 + row] = PackPair<Half>(InRange(pairs[i].x), InRange(pairs[i].y));
      }
    }
  }

  // Adds the products over this warp's dimensions.
  template <int kPages>
  PLIMSOLL_DEVICE void Score(const KvSlab<kDims>* keys, Scores& scores) const {
#pragma unroll
    for (int dim = 0; dim < kDims; dim += 16) {
#pragma unroll
      for (int page = 0; page < kPages; ++page) {
        uint32_t b[4];
        LoadMatrices<false>(
            b, &keys[page * kStride][Lane() / 16 * 8 + Lane() % 8][dim + Lane() / 8 % 2 * 8]);
        Mma<Half>(scores[2 * page], queries_[dim / 16], b[0], b[1]);
        Mma<Half>(scores[2 * page + 1], queries_[dim / 16], b[2], b[3]);
      }
    }
  }

  // Turns scores into weights, and rescales what has been summed so far to match.
  template <int kPages>
  PLIMSOLL_DEVICE void Weigh(const AttendArgs& args, int first_key, Scores& scores) {
    const float scale = args.scale * kLog2E;
    const uint32_t window = args.window > 0 ? args.window : INT32_MAX;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int last_seen = positions_[row] - first_key - Lane() % 4 * 2;
      float top = largest_[row];
#pragma unroll
      for (int i = 0; i < 4 * kPages; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        // A later key's age wraps round, to more than any window.
        const auto age = static_cast<uint32_t>(last_seen - (i / 2 * 8 + i % 2));
        score = age < window ? score * scale : -INFINITY;
        top = fmaxf(top, score);
      }
      top = WarpReduce<4>(top, Larger{});
      const float decay = Exp2(largest_[row] - top);
      largest_[row] = top;
      totals_[row] *= decay;
#pragma unroll
      for (int i = 0; i < kDims / 4; ++i) sums_[i / 2][2 * row + i % 2] *= decay;
#pragma unroll
      for (int i = 0; i < 4 * kPages; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = Exp2(score - top);
        totals_[row] += score;
      }
    }
  }

  template <int kPages>
  PLIMSOLL_DEVICE void Add(const Scores& weights, const KvSlab<kDims>* values) {
#pragma unroll
    for (int page = 0; page < kPages; ++page) {
      const auto &first = weights[2 * page], &second = weights[2 * page + 1];
      const uint32_t a[4] = {PackPair<Half>(first[0], first[1]), PackPair<Half>(first[2], first[3]),
                             PackPair<Half>(second[0], second[1]),
                             PackPair<Half>(second[2], second[3])};
#pragma unroll
      for (int dim = 0; dim < kDims; dim += 16) {
        uint32_t b[4];
        LoadMatrices<true>(b, &values[page * kStride][Lane() % 16][dim + Lane() / 16 * 8]);
        Mma<Half>(sums_[dim / 8], a, b[0], b[1]);
        Mma<Half>(sums_[dim / 8 + 1], a, b[2], b[3]);
      }
    }
  }

  // As the two fields of Partial.
  PLIMSOLL_DEVICE void Leave(RowSums<kDims>& sums, float2 (&scores)[kWarpRows]) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float total = WarpReduce<4>(totals_[row], Plus{});
      if (Lane() % 4 == 0) scores[Lane() / 4 + 8 * row] = {largest_[row], total};
#pragma unroll
      for (int i = 0; i < kDims / 8; ++i) {
        Store(&sums[Lane() / 4 + 8 * row][8 * i + Lane() % 4 * 2],
              float2{sums_[i][2 * row], sums_[i][2 * row + 1]});
      }
    }
  }

 private:
  // NaN stays NaN.
  PLIMSOLL_DEVICE static float InRange(float query) {
    constexpr float kLargest = 65504;
    const bool overflows = Half::kType == TensorType::kF16 && fabsf(query) > kLargest;
    return overflows ? copysignf(kLargest, query) : query;
  }

  int positions_[2];
  uint32_t queries_[kDims / 16][4];
  float sums_[kDims / 8][4] = {};
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};  // This lane's share.
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ATTENTION_WARP_ROWS_CUH_
