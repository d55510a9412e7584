#include "worker/delivery/weight_cache.h"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "base/log.h"
#include "base/size.h"
#include "model/folder.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxOpenParcels = 64;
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

bool HasChecksum(const File& file, uint64_t checksum) {
  const absl::StatusOr<std::string> bytes = ReadWhole(file);
  return bytes.ok() && ChecksumOf(*bytes) == checksum;
}

}  // namespace

WeightCache::WeightCache(CacheFolder folder, Courier courier)
    : folder_(std::move(folder)), courier_(std::move(courier)) {
  for (const std::string& name : folder_.List()) {
    Extent parcel;
    Entry entry;
    // The name is compared with what was read from it, which finds any failure.
    // NOLINTNEXTLINE(cert-err34-c)
    std::sscanf(name.c_str(),
                "%9d-%18" SCNd64 "-%9" SCNd64 "-%9" SCNd64 "-%9" SCNd64 "-%16" SCNx64 "-%16" SCNx64,
                &parcel.file, &parcel.offset, &parcel.bytes, &parcel.count, &parcel.stride,
                &entry.checksum, &entry.stamp);
    if (!IsParcel(parcel) || name != NameOf(parcel, entry)) continue;
    if (entry.stamp == courier_.offer().stamp || !entries_.contains(parcel))
      entries_[parcel] = entry;
  }
  for (const auto& [parcel, entry] : entries_) {
    (entry.stamp == courier_.offer().stamp ? held_ : doubted_).Add(parcel);
  }
}

std::string WeightCache::NameOf(const Extent& parcel, const Entry& entry) {
  return fmt::format("{}-{}-{}-{}-{}-{:016x}-{:016x}", parcel.file, parcel.offset, parcel.bytes,
                     parcel.count, parcel.stride, entry.checksum, entry.stamp);
}

absl::Status WeightCache::Fetch(std::span<const Extent> wanted, const SupplyProgress& progress) {
  const std::lock_guard lock(mutex_);
  RETURN_IF_ERROR(SettleDoubts(wanted, progress));
  ParcelSet planned = held_;
  std::vector<Extent> missing;
  for (const Extent& extent : wanted) {
    std::ranges::copy(planned.Complete(extent), std::back_inserter(missing));
  }
  const int64_t total_bytes = TotalBytes(wanted);
  const int64_t missing_bytes = TotalBytes(missing);
  RETURN_IF_ERROR(folder_.MakeRoom(missing_bytes + std::ssize(missing) * kDiskBlockBytes));
  if (progress) {
    LogInfo("its shard is {}, of which {} is to be fetched into {}", FormatSize(total_bytes),
            FormatSize(missing_bytes), folder_.path().native());
  }
  int64_t done_bytes = total_bytes - missing_bytes;
  return courier_.Read(missing, Courier::Want::kBytes,
                       [&](const Extent& parcel, uint64_t checksum, std::string_view bytes) {
                         RETURN_IF_ERROR(Store(parcel, checksum, bytes));
                         done_bytes += SizeOf(parcel);
                         return Report(progress, /*downloading=*/true, done_bytes, total_bytes);
                       });
}

// The coordinator's files were copied or touched, or they are another model's with the same id.
absl::Status WeightCache::SettleDoubts(std::span<const Extent> wanted,
                                       const SupplyProgress& progress) {
  std::vector<Extent> parcels;
  for (const Extent& extent : wanted) {
    for (const Extent& parcel : doubted_.Near(extent)) {
      doubted_.Remove(parcel);
      parcels.push_back(parcel);
    }
  }
  const int64_t total_bytes = TotalBytes(parcels);
  int64_t done_bytes = 0;
  const auto settle = [&](const Extent& parcel, uint64_t checksum, std::string_view /*bytes*/) {
    Entry& entry = entries_.at(parcel);
    const fs::path old_path = folder_.path() / NameOf(parcel, entry);
    std::error_code ignored;  // Another process may have been quicker.
    if (entry.checksum == checksum) {
      entry.stamp = courier_.offer().stamp;
      fs::rename(old_path, folder_.path() / NameOf(parcel, entry), ignored);
      held_.Add(parcel);
    } else {
      fs::remove(old_path, ignored);
    }
    done_bytes += SizeOf(parcel);
    return Report(progress, /*downloading=*/false, done_bytes, total_bytes);
  };
  return courier_.Read(parcels, Courier::Want::kChecksums, settle);
}

absl::Status WeightCache::Store(const Extent& parcel, uint64_t checksum, std::string_view bytes) {
  const Entry entry{checksum, courier_.offer().stamp, /*is_intact=*/true};
  RETURN_IF_ERROR(folder_.Write(NameOf(parcel, entry), bytes));
  entries_[parcel] = entry;
  held_.Add(parcel);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const File>> WeightCache::OpenIntact(const Extent& parcel) {
  Entry& entry = entries_.at(parcel);
  auto file = OpenLocalFile(folder_.path() / NameOf(parcel, entry));
  if (file.ok() && (entry.is_intact || HasChecksum(**file, entry.checksum))) {
    entry.is_intact = true;
    return file;
  }
  if (file.ok()) LogWarning("{} is damaged; fetching it again", (*file)->name());
  RETURN_IF_ERROR(courier_.Read({&parcel, 1}, Courier::Want::kBytes,
                                std::bind_front(&WeightCache::Store, this)));
  return OpenLocalFile(folder_.path() / NameOf(parcel, entry));
}

absl::Status WeightCache::Read(int file, int64_t offset, std::span<std::byte> out) {
  const std::lock_guard lock(mutex_);
  while (!out.empty()) {
    const std::optional<ParcelSet::Place> place = held_.Find(file, offset);
    if (!place) {
      const Extent rest{file, offset, std::ssize(out)};
      RETURN_IF_ERROR(Fetch({&rest, 1}, /*progress=*/{}));
      continue;
    }
    if (!open_.contains(place->parcel)) {
      ASSIGN_OR_RETURN(std::shared_ptr<const File> opened, OpenIntact(place->parcel));
      if (open_.size() == kMaxOpenParcels) open_.clear();
      open_[place->parcel] = std::move(opened);
    }
    const int64_t count = std::min<int64_t>(place->bytes, std::ssize(out));
    RETURN_IF_ERROR(open_[place->parcel]->Read(place->offset, out.first(count)));
    offset += count;
    out = out.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
