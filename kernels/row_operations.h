// Attention over cached rows, from which both keys and values are cut. It serves latent attention,
// where all heads read one row of each token, and sparse attention, where a token reads only some.
// kernels/operations.h has the conventions.

#ifndef PLIMSOLL_KERNELS_ROW_OPERATIONS_H_
#define PLIMSOLL_KERNELS_ROW_OPERATIONS_H_

#include "base/half.h"
#include "kernels/operations.h"

namespace plimsoll {

// For each of `heads`, a page holds kPageTokens rows, in an order of bytes that is the back end's
// own. Several such caches may share their pages.
struct RowCache {
  std::byte* pages = nullptr;
  int64_t page_bytes = 0;
  TensorType type = TensorType::kF16;
  int heads = 1;
  int width = 0;  // A multiple of 8 and of the type's block, at most kMaxRowWidth.
  int row_bytes = 0;

  static RowCache Of(std::byte* pages, int64_t page_bytes, TensorType type, int heads, int width) {
    return {pages, page_bytes, type, heads, width, static_cast<int>(RowBytes(type, width))};
  }
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE std::byte* StripOf(int page, int head) const {
    return pages + page * page_bytes + head * kPageTokens * row_bytes;
  }
};

// [tokens, heads, values] within a wider buffer. Every head starts at a multiple of 16 bytes.
struct HeadsView {
  float* data = nullptr;
  int token_stride = 0;
  int head_stride = 0;

  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE float* At(int token, int head) const {
    return data + int64_t{token} * token_stride + head * head_stride;
  }
};

// Each head has its own run of the matrix's rows: out[t, h] = those rows times x[t, h].
struct ProjectHeadsArgs {
  static constexpr char kName[] = "project heads";

  int num_tokens = 0;
  int heads = 0;
  Matrix weight;  // At most kMaxHeadDim columns, and neither a bias nor a column order.
  HeadsView x, out;
};

// As in QkvArgs.
struct Turning {
  RopePairs pairs = RopePairs::kAdjacent;
  int dims = 0;
  const float* frequencies = nullptr;
  float magnitude = 1;
};

// Normalises heads, applies RoPE to them, and writes them to a buffer or into a cache.
struct FinishHeadsArgs {
  static constexpr char kName[] = "norm, RoPE, cache";
  static constexpr int kMostParts = 5;

  struct Part {
    HeadsView x;
    int heads = 1;
    int dim = 0;   // At most kMaxHeadDim.
    RmsNorm norm;  // None if its gain is null.
    bool turns = false;
    HeadsView out;  // May be x. If it is null, the heads go into the cache.
    RowCache cache;
    int first_column = 0;  // Of the cache's rows. It and `dim` are whole blocks.
  };

  Batch batch;
  Turning rope;
  int count = 0;
  Part parts[kMostParts];
};

// The positions that a token attends to. They are all those up to its own, unless there are more
// than `budget` whole groups of them. Then they are the chosen groups, and what follows the last
// whole one.
struct KeyChoice {
  int group = 1;              // Divides kPageTokens.
  int budget = 0;             // 0 for no limit.
  int32_t* chosen = nullptr;  // [num_tokens, budget]; only read for tokens that have to choose
};

class KeyList {
 public:
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE KeyList(const KeyChoice& choice, int token,
                                                      int position)
      : group_(choice.group), size_(position + 1) {
    if (choice.budget == 0 || size_ / group_ <= choice.budget) return;
    chosen_ = choice.chosen + int64_t{token} * choice.budget;
    listed_ = choice.budget * group_;
    left_out_ = size_ / group_ * group_ - listed_;
    size_ -= left_out_;
  }

  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int size() const { return size_; }
  [[gnu::always_inline]] PLIMSOLL_HOST_DEVICE int operator[](int index) const {
    return index < listed_ ? chosen_[index / group_] * group_ + index % group_ : index + left_out_;
  }

 private:
  int group_, size_;
  int listed_ = 0, left_out_ = 0;
  const int32_t* chosen_ = nullptr;
};

// Causal attention over the cache, which already holds this step's tokens. A row's first `key_dim`
// values are its key, and `value_dim` from `first_value` on are its value.
struct AttendRowsArgs {
  static constexpr char kName[] = "attention";

  Batch batch;
  HeadsView queries;
  int heads = 0;
  // Head h reads the cache's head (h + group_offset) / group_size.
  int group_size = 1;
  int group_offset = 0;
  float scale = 1;
  RowCache cache;
  int key_dim = 0;  // All three are multiples of 8.
  int first_value = 0;
  int value_dim = 0;  // At most kMaxHeadDim.
  KeyChoice choice;
  HeadsView out;  // May be the queries.

  // The heads of one head of the cache are cut into tiles of `size`. A tile may be empty.
  PLIMSOLL_HOST_DEVICE int TilesPerGroup(int size) const {
    return CeilDiv(group_size < heads ? group_size : heads, size);
  }
  PLIMSOLL_HOST_DEVICE Range HeadsOfTile(int tile, int size) const {
    const int start = tile / TilesPerGroup(size) * group_size - group_offset;
    const int first = (start > 0 ? start : 0) + tile % TilesPerGroup(size) * size;
    const int end = start + group_size < heads ? start + group_size : heads;
    return {first, end < first ? first : end < first + size ? end : first + size};
  }
};

// Sparse attention's index. Each group of positions that this step completes gets a key: the mean
// of its tokens' index keys, normalised, and turned as at its first position. A token's score for a
// whole group is the sum over its heads of max(0, query . key), and those of the highest scores are
// chosen, the earliest first among equals. Their order is the back end's own.
struct ChooseKeysArgs {
  static constexpr char kName[] = "choose keys";

  Batch batch;
  HeadsView queries;
  int heads = 0;    // At most kMaxIndexHeads.
  RowCache tokens;  // F16, at most kMaxIndexDim wide. It already holds this step's tokens.
  RowCache groups;  // The same, but a strip has only kPageTokens / choice.group rows.
  RmsNorm norm;
  Turning rope;
  KeyChoice choice;  // A budget of at most kMaxChosenGroups.

  // Both back ends keep F16 rows one after another.
  PLIMSOLL_HOST_DEVICE std::byte* RowOf(const RowCache& cache, int slot, int position,
                                        int each) const {
    const int page =
        batch.page_table[int64_t{slot} * batch.pages_per_slot + position / kPageTokens];
    return cache.StripOf(page, 0) + position % kPageTokens / each * cache.row_bytes;
  }
  PLIMSOLL_HOST_DEVICE std::byte* KeyOfToken(int slot, int position) const {
    return RowOf(tokens, slot, position, 1);
  }
  PLIMSOLL_HOST_DEVICE std::byte* KeyOfGroup(int slot, int group) const {
    return RowOf(groups, slot, group * choice.group, choice.group);
  }
};

// Different for each group, never 0, and larger for the one to choose. A score is not negative.
PLIMSOLL_HOST_DEVICE inline uint64_t StandingOf(float score, int group) {
  return uint64_t{BitCast<uint32_t>(score) & 0x7fffffff} << 32 | ~static_cast<uint32_t>(group);
}
PLIMSOLL_HOST_DEVICE inline int GroupOf(uint64_t standing) {
  return static_cast<int>(~static_cast<uint32_t>(standing));
}

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_ROW_OPERATIONS_H_
