// How the tiled attention deals its work to blocks, at the sizes of real cards. A kernel that only
// lists its pieces runs on the host model.
#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <tuple>
#include <vector>

#include "gtest/gtest.h"
#include "tests/kernels/cuda/intrinsics_model.h"
// Only after the model.
#include "kernels/cuda/attention/tile_work.cuh"

namespace plimsoll::cuda {
namespace {

constexpr int kSide = 64;

struct Sequence {
  int context;  // With the step's tokens.
  int tokens = 1;
};

struct Dealt {
  TileGrid grid;
  std::vector<std::vector<TilePiece>> by_block;
};

struct Listing {
  AttendArgs args;
  Dealt* dealt;
};

void ListPieces(const Listing& p) {
  auto work = TileWork<kSide>::Of(p.args, static_cast<int>(blockIdx.x), p.dealt->grid.sharers);
  for (TilePiece piece; Lane() == 0 && work.Next(p.args, piece);) {
    p.dealt->by_block[blockIdx.x].push_back(piece);
  }
}

Dealt Deal(const std::vector<Sequence>& streams, AttendArgs args, int most_sharers) {
  std::vector<plimsoll::Run> runs;
  Batch& batch = args.batch;
  for (const auto [context, tokens] : streams) {
    runs.push_back({batch.num_tokens, tokens, context - tokens, batch.num_runs++});
    batch.num_tokens += tokens;
    batch.pages_per_slot = std::max(batch.pages_per_slot, CeilDiv(context, kPageTokens));
  }
  batch.runs = runs.data();
  Dealt dealt{TileGridFor(args, kSide, most_sharers)};
  dealt.by_block.resize(dealt.grid.blocks);
  const Listing listing{args, &dealt};
  model::RunGrid({}, {EntryOf<ListPieces, Listing>(), "listing"},
                 {{dealt.grid.blocks}, kWarpLanes, 0, /*may_overlap=*/false}, &listing);
  return dealt;
}

// The most steps of any block, over the mean of all those that the card runs at once.
double Imbalance(const Dealt& dealt) {
  std::vector<int> steps;
  for (const std::vector<TilePiece>& pieces : dealt.by_block) {
    int& sum = steps.emplace_back();
    for (const TilePiece& piece : pieces) sum += piece.end_step - piece.first_step;
  }
  return 1.0 * std::ranges::max(steps) * dealt.grid.sharers /
         std::accumulate(steps.begin(), steps.end(), 0);
}

constexpr AttendArgs kLlamaHeads{.group_size = 4, .cache = {.kv_heads = 8}};
// Of a T4, a 3090, a 4090, an H100 and a 5090.
constexpr int kSharersOfCards[] = {40, 164, 256, 264, 340};

TEST(TileWork, OneLongStreamAmongShortOnesIsSharedEvenly) {
  for (const int sharers : kSharersOfCards) {
    for (const int short_context : {100, 512, 1000}) {
      std::vector<Sequence> streams(64, {short_context});
      streams[40] = {16384};
      EXPECT_LE(Imbalance(Deal(streams, kLlamaHeads, sharers)), 1.3)
          << sharers << " sharers, and streams of " << short_context;
    }
  }
}

TEST(TileWork, AShortRunAtALongContextFillsTheCard) {
  for (const int sharers : kSharersOfCards) {
    for (const int tokens : {1, 2, 16, 17, 64}) {
      EXPECT_LE(Imbalance(Deal({{32000, tokens}}, kLlamaHeads, sharers)), 1.3)
          << sharers << " sharers, and " << tokens << " tokens";
    }
  }
}

TEST(TileWork, ALongPromptsTilesStayWhole) {
  for (const std::vector<TilePiece>& pieces : Deal({{8192, 512}}, kLlamaHeads, 164).by_block) {
    ASSERT_LE(pieces.size(), 1);
    for (const TilePiece& piece : pieces) EXPECT_EQ(piece.pieces, 1);
  }
}

TEST(TileWork, EveryKeyOfEveryTileIsDealtOnce) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int round = 0; round < 200; ++round) {
    SCOPED_TRACE(round);
    const AttendArgs args{.group_size = up_to(round % 10 == 0 ? 80 : 8),
                          .window = round % 3 == 0 ? up_to(900) : 0,
                          .cache = {.kv_heads = up_to(3)}};
    std::vector<Sequence> streams(up_to(round % 4 == 0 ? 70 : 3));
    for (Sequence& stream : streams) {
      stream.tokens = up_to(3) == 1 ? up_to(40) : 1;
      stream.context = stream.tokens + up_to(up_to(4) == 1 ? 9000 : 200) - 1;
    }
    streams.resize(streams.size() + round % 2 * 5, {0, 0});
    const Dealt dealt = Deal(streams, args, up_to(round % 5 == 0 ? 3 : 100));

    // By slot, KV head and first row: the tile's pieces so far, and the last of them.
    std::map<std::tuple<int, int, int>, TilePiece> tiles;
    std::set<int> slots, counters;
    for (int block = 0; block < dealt.grid.blocks; ++block) {
      for (const TilePiece& piece : dealt.by_block[block]) {
        const auto [last, is_first] =
            tiles.try_emplace({piece.run.slot, piece.kv_head, piece.first_row}, piece);
        ASSERT_EQ(piece.index, is_first ? 0 : last->second.index + 1);
        ASSERT_EQ(piece.first_step, is_first ? 0 : last->second.end_step);
        ASSERT_LT(piece.first_step, piece.end_step);
        ASSERT_EQ(piece.pieces, last->second.pieces);
        ASSERT_EQ(piece.first_block + piece.index, block);
        last->second = piece;
        if (piece.pieces == 1) continue;
        ASSERT_LT(block, dealt.grid.sharers);
        ASSERT_TRUE(slots.insert(piece.Slot(piece.index)).second);
        ASSERT_EQ(counters.insert(piece.first_block).second, is_first);
      }
    }
    int rows = 0;
    for (const auto& [name, last] : tiles) {
      rows += last.rows;
      const int first_position = last.run.first_position + last.first_row / args.group_size;
      const int end =
          last.run.first_position + CeilDiv(last.first_row + last.rows, args.group_size);
      ASSERT_EQ(last.keys.begin,
                args.window > 0 ? std::max(first_position + 1 - args.window, 0) : 0);
      ASSERT_EQ(last.keys.end, end);
      ASSERT_EQ(last.end_step, CeilDiv(end - last.keys.FirstPageStart(), kSide));
      ASSERT_EQ(last.index, last.pieces - 1);
    }
    for (const Sequence& stream : streams)
      rows -= stream.tokens * args.group_size * args.cache.kv_heads;
    ASSERT_EQ(rows, 0);
  }
}

}  // namespace
}  // namespace plimsoll::cuda
