#include "worker/delivery/chunk_set.h"

#include <algorithm>
#include <map>
#include <utility>

#include "proto/delivery.h"

namespace plimsoll {
namespace {

struct Stretch {
  int64_t begin;
  int64_t end;
};

// The first run of `chunk` that ends after `offset`.
std::optional<Stretch> RunAfter(const Extent& chunk, int64_t offset) {
  const int64_t past_first = offset - chunk.offset - chunk.bytes;
  const int64_t run = past_first < 0 ? 0 : past_first / chunk.stride + 1;
  if (run >= chunk.count) return std::nullopt;
  const int64_t begin = chunk.offset + run * chunk.stride;
  return Stretch{begin, begin + chunk.bytes};
}

// In order.
std::vector<Stretch> GapsIn(const Extent& wanted, const std::vector<Extent>& held) {
  std::vector<Stretch> gaps;
  for (int64_t run = 0; run < wanted.count; ++run) {
    int64_t offset = wanted.offset + run * wanted.stride;
    const int64_t end = offset + wanted.bytes;
    while (offset < end) {
      Stretch next{end, end};
      for (const Extent& chunk : held) {
        const std::optional<Stretch> found = RunAfter(chunk, offset);
        if (found && found->begin < next.begin) next = *found;
      }
      if (next.begin > offset) gaps.push_back({offset, next.begin});
      offset = next.end;
    }
  }
  return gaps;
}

// Gaps of one length that lie `stride` apart, as those in a matrix's rows do, make one chunk.
std::vector<Extent> Gather(int file, const std::vector<Stretch>& gaps, int64_t stride) {
  std::vector<Extent> chunks;
  std::map<std::pair<int64_t, int64_t>, size_t> awaited;  // The next run, and whose it would be.
  for (const Stretch& gap : gaps) {
    const int64_t bytes = gap.end - gap.begin;
    const auto continued = awaited.extract({gap.begin, bytes});
    const size_t index = continued ? continued.mapped() : chunks.size();
    if (!continued) chunks.push_back({file, gap.begin, bytes, 0, std::max(stride, bytes)});
    ++chunks[index].count;
    awaited[{gap.begin + chunks[index].stride, bytes}] = index;
  }
  return chunks;
}

}  // namespace

std::optional<ChunkSet::Place> ChunkSet::Find(int file, int64_t offset) const {
  // Backwards, because the nearest start is nearly always the one.
  for (auto after = chunks_.lower_bound({.file = file, .offset = offset + 1});
       after != chunks_.begin();) {
    const Extent& chunk = *--after;
    const int64_t distance = offset - chunk.offset;
    if (chunk.file != file || distance >= kMaxChunkSpan) break;
    const int64_t run = distance / chunk.stride;
    const int64_t within = distance % chunk.stride;
    if (run < chunk.count && within < chunk.bytes) {
      return Place{chunk, run * chunk.bytes + within, chunk.bytes - within};
    }
  }
  return std::nullopt;
}

std::vector<Extent> ChunkSet::Near(const Extent& extent) const {
  std::vector<Extent> near;
  std::copy_if(chunks_.lower_bound({extent.file, extent.offset - kMaxChunkSpan}),
               chunks_.lower_bound({extent.file, extent.offset + SpanOf(extent)}),
               std::back_inserter(near),
               [&](const Extent& chunk) { return chunk.offset + SpanOf(chunk) > extent.offset; });
  return near;
}

bool ChunkSet::Overlaps(const Extent& chunk) const {
  int64_t uncovered = 0;
  for (const Stretch& gap : GapsIn(chunk, Near(chunk))) uncovered += gap.end - gap.begin;
  return uncovered < SizeOf(chunk);
}

std::vector<Extent> ChunkSet::Complete(const Extent& wanted) {
  std::vector<Extent> added;
  for (const Extent& part : ChunksOf(wanted)) {
    if (chunks_.contains(part)) continue;
    const std::vector<Extent> held = Near(part);
    if (held.empty()) {
      Add(added.emplace_back(part));
      continue;
    }
    // Whole rows have no stride of their own, but a cut of the same matrix tells it.
    const auto cut = std::ranges::find_if(held, [](const Extent& any) { return any.count > 1; });
    const int64_t stride = part.count == 1 && cut != held.end() ? cut->stride : part.stride;
    for (const Extent& chunk : Gather(part.file, GapsIn(part, held), stride)) {
      Add(chunk);
      added.push_back(chunk);
    }
  }
  return added;
}

}  // namespace plimsoll
