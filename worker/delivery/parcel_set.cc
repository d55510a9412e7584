#include "worker/delivery/parcel_set.h"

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

// The first run of `parcel` that ends after `offset`.
std::optional<Stretch> RunAfter(const Extent& parcel, int64_t offset) {
  const int64_t past_first = offset - parcel.offset - parcel.bytes;
  const int64_t run = past_first < 0 ? 0 : past_first / parcel.stride + 1;
  if (run >= parcel.count) return std::nullopt;
  const int64_t begin = parcel.offset + run * parcel.stride;
  return Stretch{begin, begin + parcel.bytes};
}

// In order.
std::vector<Stretch> GapsIn(const Extent& wanted, const std::vector<Extent>& held) {
  std::vector<Stretch> gaps;
  for (int64_t run = 0; run < wanted.count; ++run) {
    int64_t offset = wanted.offset + run * wanted.stride;
    const int64_t end = offset + wanted.bytes;
    while (offset < end) {
      Stretch next{end, end};
      for (const Extent& parcel : held) {
        const std::optional<Stretch> found = RunAfter(parcel, offset);
        if (found && found->begin < next.begin) next = *found;
      }
      if (next.begin > offset) gaps.push_back({offset, next.begin});
      offset = next.end;
    }
  }
  return gaps;
}

// Gaps of one length that lie `stride` apart, as those in a matrix's rows do, make one parcel.
std::vector<Extent> Gather(int file, const std::vector<Stretch>& gaps, int64_t stride) {
  std::vector<Extent> parcels;
  std::map<std::pair<int64_t, int64_t>, size_t> awaited;  // The next run, and whose it would be.
  for (const Stretch& gap : gaps) {
    const int64_t bytes = gap.end - gap.begin;
    const auto continued = awaited.extract({gap.begin, bytes});
    const size_t index = continued ? continued.mapped() : parcels.size();
    if (!continued) parcels.push_back({file, gap.begin, bytes, 0, std::max(stride, bytes)});
    ++parcels[index].count;
    awaited[{gap.begin + parcels[index].stride, bytes}] = index;
  }
  return parcels;
}

}  // namespace

std::optional<ParcelSet::Place> ParcelSet::Find(int file, int64_t offset) const {
  // Backwards, because the nearest start is nearly always the one.
  for (auto after = parcels_.lower_bound({.file = file, .offset = offset + 1});
       after != parcels_.begin();) {
    const Extent& parcel = *--after;
    const int64_t distance = offset - parcel.offset;
    if (parcel.file != file || distance >= kMaxParcelSpan) break;
    const int64_t run = distance / parcel.stride;
    const int64_t within = distance % parcel.stride;
    if (run < parcel.count && within < parcel.bytes) {
      return Place{parcel, run * parcel.bytes + within, parcel.bytes - within};
    }
  }
  return std::nullopt;
}

std::vector<Extent> ParcelSet::Near(const Extent& extent) const {
  std::vector<Extent> near;
  std::copy_if(
      parcels_.lower_bound({extent.file, extent.offset - kMaxParcelSpan}),
      parcels_.lower_bound({extent.file, extent.offset + SpanOf(extent)}), std::back_inserter(near),
      [&](const Extent& parcel) { return parcel.offset + SpanOf(parcel) > extent.offset; });
  return near;
}

bool ParcelSet::Overlaps(const Extent& parcel) const {
  int64_t uncovered = 0;
  for (const Stretch& gap : GapsIn(parcel, Near(parcel))) uncovered += gap.end - gap.begin;
  return uncovered < SizeOf(parcel);
}

std::vector<Extent> ParcelSet::Complete(const Extent& wanted) {
  std::vector<Extent> added;
  for (const Extent& part : ParcelsOf(wanted)) {
    if (parcels_.contains(part)) continue;
    const std::vector<Extent> held = Near(part);
    if (held.empty()) {
      Add(added.emplace_back(part));
      continue;
    }
    // Whole rows have no stride of their own, but a cut of the same matrix tells it.
    const auto cut = std::ranges::find_if(held, [](const Extent& any) { return any.count > 1; });
    const int64_t stride = part.count == 1 && cut != held.end() ? cut->stride : part.stride;
    for (const Extent& parcel : Gather(part.file, GapsIn(part, held), stride)) {
      Add(parcel);
      added.push_back(parcel);
    }
  }
  return added;
}

}  // namespace plimsoll
