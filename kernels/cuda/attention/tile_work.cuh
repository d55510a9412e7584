// Which keys each block of the tiled kernel takes. Blocks work it out on the device from the runs'
// lengths, so one recorded launch serves any batch of its size.
//
// A row is a token and one head of a KV head's group. A tile is up to kSide rows of one run and one
// KV head, and goes through its keys in steps of kSide. A piece is the steps of a tile that one
// block takes. The share is the steps of all tiles, divided among the blocks that run at once.
//
// - A short run has one tile for each KV head. Those tiles' steps are laid end to end, and each of
//   the first blocks takes one share of that line: a piece of a long tile, or many short tiles.
// - The tiles of a longer run read the same keys. They are all cut at the same places, and each
//   piece has a block of its own, so that blocks pass the same keys together and find them in L2.
#ifndef PLIMSOLL_KERNELS_CUDA_ATTENTION_TILE_WORK_CUH_
#define PLIMSOLL_KERNELS_CUDA_ATTENTION_TILE_WORK_CUH_

#include <algorithm>

#include "base/arithmetic.h"
#include "kernels/cuda/common/kv_cache.cuh"

namespace plimsoll::cuda {

// One block merges a tile's pieces, so with many more it would be what the rest wait for.
inline constexpr int kMostTilePieces = 64;
// A full tile's merge takes about as long as this many steps.
inline constexpr int kLeastStepsOfFullPiece = 4;

// The keys that any of a tile's rows sees.
struct KeyRange {
  int begin, end;

  PLIMSOLL_DEVICE int FirstPageStart() const { return begin / kPageTokens * kPageTokens; }
};

struct TilePiece {
  Run run;
  int kv_head;
  int first_row, rows;  // Of the tile, among the run's.
  KeyRange keys;
  int first_step, end_step;  // Step 0 starts at the page of keys.begin.
  // The tile's pieces belong to the blocks from `first_block` on, and this is number `index`.
  int first_block, pieces, index;

  // Where a piece leaves its sums, if the tile has several. A block has two slots, since it may
  // end one tile and start another.
  PLIMSOLL_DEVICE int Slot(int piece) const { return 2 * (first_block + piece) + (piece == 0); }
};

struct TileGrid {
  // How many blocks the work is divided among. Tiles in several pieces lie within these.
  int sharers;
  int blocks;  // With one more for each tile that long runs could have.
};

// Holds for any runs of the batch's size. `most_sharers` is at least 1.
inline TileGrid TileGridFor(const AttendArgs& args, int side, int most_sharers) {
  const Batch& batch = args.batch;
  const int rows = batch.num_tokens * args.group_size;
  const int long_runs = std::min(batch.num_runs, rows / (side + 1));
  const int long_tiles = long_runs > 0 ? args.cache.kv_heads * (rows / side + long_runs) : 0;
  const int64_t most_steps = int64_t{args.cache.kv_heads * batch.num_runs + long_tiles} *
                             (CeilDiv(batch.pages_per_slot * kPageTokens, side) + 1);
  const auto sharers = static_cast<int>(std::min<int64_t>(most_sharers, most_steps));
  return {sharers, sharers + long_tiles};
}

// The pieces that one block has yet to do.
template <int kSide>
class TileWork {
 public:
  // A whole warp calls this, and each lane gets the same.
  PLIMSOLL_DEVICE static TileWork Of(const AttendArgs& args, int block, int sharers) {
    int64_t all_steps = 0;
    int line = 0, longest = 0;
    for (int i = Lane(); i < args.batch.num_runs; i += kWarpLanes) {
      const RunSize size = SizeOf(args, args.batch.runs[i]);
      all_steps += int64_t{size.tiles} * size.cost();
      line += size.OnLine();
      longest = max(longest, size.steps);
    }
    all_steps = WarpReduce(all_steps, Plus{});
    line = WarpReduce(line, Plus{});
    longest = WarpReduce(longest, [](int a, int b) { return max(a, b); });
    const int share = max(static_cast<int>(CeilDiv(all_steps, int64_t{sharers})),
                          max(CeilDiv(longest, kMostTilePieces), 1));

    TileWork work;
    work.block_ = block;
    work.share_ = share;
    const int line_blocks = CeilDiv(line, share);
    work.is_on_line_ = block < line_blocks;
    if (work.is_on_line_) {
      work.position_ = block * share;
      work.end_ = min(work.position_ + share, line);
      work.FindRun(args, [](const RunSize& size) { return size.OnLine(); });
      return work;
    }
    // The tiles in several pieces come first, since only the sharers have slots.
    work.position_ = block - line_blocks;
#pragma unroll 1
    for (int are_whole = 0; are_whole < 2; ++are_whole) {
      const bool is_found = work.FindRun(args, [=](const RunSize& size) {
        const int pieces = size.Pieces(share);
        return size.is_long && (pieces == 1) == (are_whole == 1) ? size.tiles * pieces : 0;
      });
      if (is_found) {
        work.end_ = work.position_ + 1;
        break;
      }
    }
    return work;
  }

  // For one thread. False when there is no more.
  PLIMSOLL_DEVICE bool Next(const AttendArgs& args, TilePiece& piece) {
    while (position_ < end_) {
      piece.run = args.batch.runs[run_];
      const RunSize size = SizeOf(args, piece.run);
      if (is_on_line_ ? TakeFromLine(args, size, piece) : TakeOwnPiece(args, size, piece)) {
        return true;
      }
    }
    return false;
  }

 private:
  struct RunSize {
    int tiles;  // Of all KV heads; 0 for an empty run.
    int steps;  // Of the last.
    bool is_long;

    // Starting and ending a tile counts as one more step.
    PLIMSOLL_DEVICE int cost() const { return steps + 1; }
    PLIMSOLL_DEVICE int OnLine() const { return is_long ? 0 : tiles * cost(); }
    // Rounded down, or the last few would run after all the others had ended.
    PLIMSOLL_DEVICE int Pieces(int share) const {
      return max(steps / max(share, kLeastStepsOfFullPiece), 1);
    }
  };

  PLIMSOLL_DEVICE static KeyRange KeysOf(const AttendArgs& args, const Run& run, int first_row) {
    const int last_token = min((first_row + kSide - 1) / args.group_size, run.num_tokens - 1);
    return {OldestKey(args, run.first_position + first_row / args.group_size),
            run.first_position + last_token + 1};
  }

  PLIMSOLL_DEVICE static int StepsOf(const KeyRange& keys) {
    return CeilDiv(keys.end - keys.FirstPageStart(), kSide);
  }

  PLIMSOLL_DEVICE static RunSize SizeOf(const AttendArgs& args, const Run& run) {
    const int tiles = CeilDiv(run.num_tokens * args.group_size, kSide);
    if (tiles == 0) return {0, 0, false};
    return {tiles * args.cache.kv_heads, StepsOf(KeysOf(args, run, (tiles - 1) * kSide)),
            tiles > 1};
  }

  PLIMSOLL_DEVICE static void SetTile(const AttendArgs& args, int kv_head, int tile,
                                      TilePiece& piece) {
    piece.kv_head = kv_head;
    piece.first_row = tile * kSide;
    piece.rows = min(piece.run.num_tokens * args.group_size - piece.first_row, kSide);
    piece.keys = KeysOf(args, piece.run, piece.first_row);
  }

  // Lays the runs end to end from run_start_, each as long as length_of(its size), and finds the
  // one at position_. If there is none, run_start_ ends up past them all. For a whole warp.
  template <typename Length>
  PLIMSOLL_DEVICE bool FindRun(const AttendArgs& args, Length length_of) {
#pragma unroll 1
    for (int first = 0; first < args.batch.num_runs; first += kWarpLanes) {
      const int index = first + Lane();
      const int length =
          index < args.batch.num_runs ? length_of(SizeOf(args, args.batch.runs[index])) : 0;
      const Scan<int> scan = WarpScan(length);
      // Counting the runs that end before the position gives its run, and where that starts.
      const bool is_passed = run_start_ + scan.before + length <= position_;
      const bool is_here = position_ < run_start_ + scan.total;
      if (!is_here) {
        run_start_ += scan.total;
        continue;
      }
      run_ = first + WarpReduce(is_passed ? 1 : 0, Plus{});
      run_start_ += WarpReduce(is_passed ? length : 0, Plus{});
      return true;
    }
    return false;
  }

  // Moves on by a tile or a run. False if that had no step of this block's.
  PLIMSOLL_DEVICE bool TakeFromLine(const AttendArgs& args, const RunSize& size, TilePiece& piece) {
    if (position_ >= run_start_ + size.OnLine()) {
      run_start_ += size.OnLine();
      ++run_;
      return false;
    }
    SetTile(args, (position_ - run_start_) / size.cost(), 0, piece);
    const int start = run_start_ + piece.kv_head * size.cost();
    piece.first_step = position_ - start;
    piece.end_step = min(end_ - start, size.steps);
    piece.first_block = start / share_;
    piece.pieces = (start + size.steps - 1) / share_ - piece.first_block + 1;
    piece.index = block_ - piece.first_block;
    position_ = start + size.cost();
    return piece.first_step < piece.end_step;
  }

  // The last tiles have the most keys, so they start first. An early one may have too few for all
  // its blocks.
  PLIMSOLL_DEVICE bool TakeOwnPiece(const AttendArgs& args, const RunSize& size, TilePiece& piece) {
    const int most_pieces = size.Pieces(share_), length = CeilDiv(size.steps, most_pieces);
    const int in_run = position_++ - run_start_;
    const int tile = size.tiles - 1 - in_run / most_pieces;
    SetTile(args, tile % args.cache.kv_heads, tile / args.cache.kv_heads, piece);
    const int steps = StepsOf(piece.keys);
    piece.index = in_run % most_pieces;
    piece.first_block = block_ - piece.index;
    piece.pieces = min(CeilDiv(steps, length), most_pieces);
    piece.first_step = piece.index * length;
    piece.end_step = piece.index == piece.pieces - 1 ? steps : piece.first_step + length;
    return piece.index < piece.pieces;
  }

  int block_ = 0, share_ = 0;
  // Positions count steps on the line, and otherwise the blocks that follow the line's.
  bool is_on_line_ = false;
  int position_ = 0, end_ = 0;
  int run_ = 0, run_start_ = 0;
};

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_ATTENTION_TILE_WORK_CUH_
