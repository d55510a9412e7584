#include "worker/delivery/chunk_set.h"

#include <algorithm>
#include <limits>
#include <random>

#include "gtest/gtest.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

// Rows and columns of a matrix of bytes.
Extent Cut(int64_t stride, Range rows, Range columns) {
  const int64_t offset = 100 + rows.begin * stride + columns.begin;
  if (columns.size() == stride) return {0, offset, rows.size() * stride};
  return {0, offset, columns.size(), rows.size(), stride};
}

std::vector<int64_t> BytesOf(const Extent& extent) {
  std::vector<int64_t> offsets;
  for (int64_t i = 0; i < SizeOf(extent); ++i) {
    offsets.push_back(extent.offset + i / extent.bytes * extent.stride + i % extent.bytes);
  }
  return offsets;
}

TEST(ChunkSetTest, AddsExactlyTheMissingBytesAndFindsEach) {
  constexpr int kSide = 12;
  std::mt19937 random(1);
  const auto any_range = [&random] {
    const int begin = static_cast<int>(random() % kSide);
    const int end = begin + 1 + static_cast<int>(random() % (kSide - begin));
    return random() % 3 == 0 ? Range{0, kSide} : Range{begin, end};
  };
  for (int round = 0; round < 200; ++round) {
    ChunkSet set;
    std::set<int64_t> held;
    for (int plan = 0; plan < 6; ++plan) {
      const Extent wanted = Cut(kSide, any_range(), any_range());
      std::multiset<int64_t> missing;
      for (const int64_t offset : BytesOf(wanted)) {
        if (held.insert(offset).second) missing.insert(offset);
      }
      ASSERT_EQ(set.Overlaps(ChunksOf(wanted).front()), std::ssize(missing) < SizeOf(wanted));
      std::multiset<int64_t> added;
      for (const Extent& chunk : set.Complete(wanted)) {
        ASSERT_TRUE(IsChunk(chunk));
        for (const int64_t offset : BytesOf(chunk)) added.insert(offset);
      }
      ASSERT_EQ(added, missing);
    }
    for (int64_t offset = 0; offset < 300; ++offset) {
      const std::optional<ChunkSet::Place> place = set.Find(0, offset);
      ASSERT_EQ(place.has_value(), held.contains(offset));
      EXPECT_FALSE(set.Find(1, offset));
      if (!place) continue;
      const std::vector<int64_t> bytes = BytesOf(place->chunk);
      ASSERT_EQ(bytes.at(place->offset), offset);
      ASSERT_EQ(bytes.at(place->offset + place->bytes - 1), offset + place->bytes - 1);
    }
  }
}

TEST(ChunkSetTest, AMovedCutOfALargeMatrixTakesFewChunks) {
  constexpr int kRows = 8192;
  constexpr int kStride = 6000;
  const int64_t spans = CeilDiv(int64_t{kRows} * kStride, kMaxChunkSpan);
  ChunkSet set;
  int held_columns = 0;
  for (const Range columns : {Range{2000, 4000}, Range{1000, 5000}, Range{0, kStride}}) {
    const std::vector<Extent> added = set.Complete(Cut(kStride, {0, kRows}, columns));
    int64_t bytes = 0;
    for (const Extent& chunk : added) bytes += SizeOf(chunk);
    EXPECT_EQ(bytes, int64_t{kRows} * (columns.size() - held_columns));
    EXPECT_TRUE(std::ranges::all_of(added, IsChunk));
    EXPECT_LE(std::ssize(added), 3 * spans);
    held_columns = columns.size();
  }
}

TEST(ChunkSetTest, AbsurdNumbersAreNoChunk) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(IsChunk({0, 0, 1, 1, 1}));
  for (const Extent& extent :
       {Extent{-1, 0, 1, 1, 1}, Extent{0, -1, 1, 1, 1}, Extent{0, kHuge, 1, 1, 1},
        Extent{0, 0, 0, 1, 1}, Extent{0, 0, 2, 2, 1}, Extent{0, 0, 1, kHuge, kHuge},
        Extent{0, 0, 1, 2, kMaxChunkSpan}}) {
    EXPECT_FALSE(IsChunk(extent));
  }
}

}  // namespace
}  // namespace plimsoll
