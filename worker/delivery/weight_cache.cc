#include "worker/delivery/weight_cache.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <sstream>
#include <utility>

#include "base/log.h"
#include "base/size.h"
#include "model/files/folder.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxOpenChunks = 64;
constexpr int64_t kDiskBlockBytes = 4 * kKiB;

int64_t TotalBytes(std::span<const Extent> extents) {
  int64_t total = 0;
  for (const Extent& extent : extents) total += SizeOf(extent);
  return total;
}

absl::Status Report(const SupplyProgress& progress, bool downloading, int64_t done_bytes,
                    int64_t total_bytes) {
  if (!progress || progress(downloading, done_bytes, total_bytes)) return absl::OkStatus();
  return Cancelled("the load was cancelled");
}

std::string Spell(const Extent& chunk) {
  return fmt::format("{}-{}-{}-{}-{}", chunk.file, chunk.offset, chunk.bytes, chunk.count,
                     chunk.stride);
}

std::string LinesFor(std::span<const Extent> extents) {
  std::string lines;
  for (const Extent& extent : extents) {
    for (const Extent& chunk : ChunksOf(extent)) lines += Spell(chunk) + "\n";
  }
  return lines;
}

struct ParsedName {
  Extent chunk;
  uint64_t checksum = 0;
  uint64_t stamp = 0;
};

// As far as it can: a claim's line ends after the extent, and a stray file's name gives no chunk.
ParsedName ParseName(const std::string& name) {
  ParsedName parsed;
  Extent& chunk = parsed.chunk;
  // NOLINTNEXTLINE(cert-err34-c): the widths rule out overflow.
  std::sscanf(name.c_str(),
              "%9d-%18" SCNd64 "-%9" SCNd64 "-%9" SCNd64 "-%9" SCNd64 "-%16" SCNx64 "-%16" SCNx64,
              &chunk.file, &chunk.offset, &chunk.bytes, &chunk.count, &chunk.stride,
              &parsed.checksum, &parsed.stamp);
  return parsed;
}

bool HasChecksum(const File& file, uint64_t checksum) {
  const absl::StatusOr<std::string> bytes = ReadWhole(file);
  return bytes.ok() && ChecksumOf(*bytes) == checksum;
}

}  // namespace

WeightCache::WeightCache(CacheFolder folder, DeliveryClient client)
    : folder_(std::move(folder)), client_(std::move(client)) {
  for (const std::string& name : folder_.List()) {
    const auto [chunk, checksum, stamp] = ParseName(name);
    const Entry entry{checksum, stamp};
    if (!IsChunk(chunk) || name != NameOf(chunk, entry)) continue;
    if (entry.stamp == client_.offer().stamp || !entries_.contains(chunk)) entries_[chunk] = entry;
  }
  for (const auto& [chunk, entry] : entries_) {
    (entry.stamp == client_.offer().stamp ? held_ : doubted_).Add(chunk);
  }
}

std::string WeightCache::NameOf(const Extent& chunk, const Entry& entry) {
  return fmt::format("{}-{:016x}-{:016x}", Spell(chunk), entry.checksum, entry.stamp);
}

absl::Status WeightCache::Fetch(std::span<const Extent> wanted, const SupplyProgress& progress) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(SettleDoubts(wanted, progress));
  std::optional<Descriptor> turn;
  if (auto taken = folder_.TakeTurn(); taken.ok()) turn.emplace(*std::move(taken));
  Claim(wanted);
  ChunkSet planned = held_;
  std::vector<Extent> missing;
  for (const Extent& extent : wanted) {
    std::ranges::copy(planned.Complete(extent), std::back_inserter(missing));
  }
  const int64_t total_bytes = TotalBytes(wanted);
  const int64_t missing_bytes = TotalBytes(missing);
  if (progress) {
    LogInfo("its shard is {}, of which {} is to be fetched into {}", FormatSize(total_bytes),
            FormatSize(missing_bytes), folder_.path().native());
  }
  if (missing.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(DiskReservation room,
                   folder_.Reserve(missing_bytes + std::ssize(missing) * kDiskBlockBytes,
                                   [&] { return UnclaimedChunks(wanted); }));
  turn.reset();
  int64_t done_bytes = total_bytes - missing_bytes;
  return client_.Read(missing, DeliveryClient::Want::kBytes,
                      [&](const Extent& chunk, uint64_t checksum, std::string_view bytes) {
                        room.Release(SizeOf(chunk) + kDiskBlockBytes);
                        RETURN_IF_ERROR(Store(chunk, checksum, bytes));
                        done_bytes += SizeOf(chunk);
                        return Report(progress, /*downloading=*/true, done_bytes, total_bytes);
                      });
}

// From now on no other process evicts what is wanted, so what is left of it can be counted on.
void WeightCache::Claim(std::span<const Extent> wanted) {
  if (auto claim = folder_.Claim(LinesFor(wanted)); claim.ok())
    claims_.push_back(*std::move(claim));
  const std::vector<std::string> listed = folder_.List();
  const std::set<std::string_view> names(listed.begin(), listed.end());
  for (const auto& [chunk, entry] : entries_) {
    if (!names.contains(NameOf(chunk, entry))) held_.Remove(chunk);
  }
}

// With `wanted` again, since a full disk may not have taken the claim to it.
std::vector<std::string> WeightCache::UnclaimedChunks(std::span<const Extent> wanted) const {
  ChunkSet claimed;
  std::istringstream lines(LinesFor(wanted) + folder_.LiveClaims());
  for (std::string line; std::getline(lines, line);) {
    if (const Extent chunk = ParseName(line).chunk; IsChunk(chunk)) claimed.Add(chunk);
  }
  std::vector<std::string> names = folder_.List();
  std::erase_if(names, [&claimed](const std::string& name) {
    const Extent chunk = ParseName(name).chunk;
    return !IsChunk(chunk) || claimed.Overlaps(chunk);
  });
  return names;
}

// The coordinator's files were copied or touched, or they are another model's with the same id.
absl::Status WeightCache::SettleDoubts(std::span<const Extent> wanted,
                                       const SupplyProgress& progress) {
  std::vector<Extent> chunks;
  for (const Extent& extent : wanted) {
    for (const Extent& chunk : doubted_.Near(extent)) {
      doubted_.Remove(chunk);
      chunks.push_back(chunk);
    }
  }
  const int64_t total_bytes = TotalBytes(chunks);
  int64_t done_bytes = 0;
  const auto settle = [&](const Extent& chunk, uint64_t checksum, std::string_view /*bytes*/) {
    Entry& entry = entries_.at(chunk);
    const fs::path old_path = folder_.path() / NameOf(chunk, entry);
    std::error_code ignored;  // Another process may have been quicker.
    if (entry.checksum == checksum) {
      entry.stamp = client_.offer().stamp;
      fs::rename(old_path, folder_.path() / NameOf(chunk, entry), ignored);
      held_.Add(chunk);
    } else {
      fs::remove(old_path, ignored);
    }
    done_bytes += SizeOf(chunk);
    return Report(progress, /*downloading=*/false, done_bytes, total_bytes);
  };
  return client_.Read(chunks, DeliveryClient::Want::kChecksums, settle);
}

absl::Status WeightCache::Store(const Extent& chunk, uint64_t checksum, std::string_view bytes) {
  const Entry entry{checksum, client_.offer().stamp, /*is_intact=*/true};
  RETURN_IF_ERROR(folder_.Write(NameOf(chunk, entry), bytes));
  entries_[chunk] = entry;
  held_.Add(chunk);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const File>> WeightCache::OpenIntact(const Extent& chunk) {
  Entry& entry = entries_.at(chunk);
  auto file = OpenLocalFile(folder_.path() / NameOf(chunk, entry));
  if (file.ok() && (entry.is_intact || HasChecksum(**file, entry.checksum))) {
    entry.is_intact = true;
    return file;
  }
  if (file.ok()) LogWarning("{} is damaged; fetching it again", (*file)->name());
  RETURN_IF_ERROR(client_.Read({&chunk, 1}, DeliveryClient::Want::kBytes,
                               std::bind_front(&WeightCache::Store, this)));
  return OpenLocalFile(folder_.path() / NameOf(chunk, entry));
}

absl::Status WeightCache::Read(int file, int64_t offset, std::span<std::byte> out) {
  const std::lock_guard lock(mutex_);
  while (!out.empty()) {
    const std::optional<ChunkSet::Place> place = held_.Find(file, offset);
    if (!place) {
      const Extent rest{file, offset, std::ssize(out)};
      RETURN_IF_ERROR(Fetch({&rest, 1}, /*progress=*/{}));
      continue;
    }
    if (!open_.contains(place->chunk)) {
      ASSIGN_OR_RETURN(std::shared_ptr<const File> opened, OpenIntact(place->chunk));
      if (open_.size() == kMaxOpenChunks) open_.clear();
      open_[place->chunk] = std::move(opened);
    }
    const int64_t count = std::min<int64_t>(place->bytes, std::ssize(out));
    RETURN_IF_ERROR(open_[place->chunk]->Read(place->offset, out.first(count)));
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
