#include "worker/delivery/own_copy.h"

#include <algorithm>
#include <set>

#include "model/files/digest.h"
#include "proto/delivery.h"
#include "worker/delivery/cache_folder.h"
#include "worker/delivery/chunk_set.h"

namespace plimsoll {
namespace {

// Copies are compared in fixed blocks, so that the findings hold when a cut moves.
constexpr int64_t kBlockBytes = kMaxChunkSpan;

// Which blocks two copies are known to share. For each file, a file of one byte for each block,
// which processes set without a lock.
class MatchRecord {
 public:
  MatchRecord(const Model& own, const DeliveryClient::Offer& offer, const std::string& cache_dir)
      : folder_(CacheFolder::Open(cache_dir, offer.id)),
        name_(fmt::format("same-{:016x}-{:016x}", StampOf(own), offer.stamp)) {}

  bool Has(const Extent& block) const {
    const absl::StatusOr<Descriptor> file = Open(block, O_RDONLY);
    char mark = 0;
    return file.ok() && pread(file->get(), &mark, 1, block.offset / kBlockBytes) == 1 &&
           mark == kMark;
  }

  // False if it could not be noted.
  bool Add(const Extent& block) const {
    const absl::StatusOr<Descriptor> file = Open(block, O_WRONLY | O_CREAT);
    return file.ok() && pwrite(file->get(), &kMark, 1, block.offset / kBlockBytes) == 1;
  }

 private:
  static constexpr char kMark = '=';

  absl::StatusOr<Descriptor> Open(const Extent& block, int flags) const {
    RETURN_IF_ERROR(folder_.status());
    return Descriptor::Open(folder_->path() / fmt::format("{}-{}", name_, block.file), flags);
  }

  const absl::StatusOr<CacheFolder> folder_;
  const std::string name_;
};

std::vector<Extent> BlocksOf(const Model& model, std::span<const Extent> extents) {
  std::set<Extent, ExtentOrder> blocks;
  for (const Extent& extent : extents) {
    for (int64_t offset = extent.offset / kBlockBytes * kBlockBytes;
         offset < extent.offset + SpanOf(extent); offset += kBlockBytes) {
      const int64_t bytes = std::min(kBlockBytes, model.files[extent.file]->size() - offset);
      blocks.insert({extent.file, offset, bytes, 1, bytes});
    }
  }
  return {blocks.begin(), blocks.end()};
}

absl::StatusOr<bool> HasSha256(const File& file, const std::string& sha256,
                               const SupplyProgress& progress) {
  Digest digest;
  std::string bytes;
  for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
    bytes.resize(std::min(kBlockBytes, file.size() - offset));
    if (!file.Read(offset, std::as_writable_bytes(std::span(bytes))).ok()) return false;
    digest.Add(bytes);
    if (!progress(/*downloading=*/false, offset, file.size())) {
      return Cancelled("the load was cancelled");
    }
  }
  return digest.Finish() == sha256;
}

}  // namespace

absl::StatusOr<std::optional<std::string>> FindDifference(const Model& own,
                                                          std::span<const Extent> wanted,
                                                          const DeliveryClient& client,
                                                          const std::string& cache_dir,
                                                          const SupplyProgress& progress) {
  const MatchRecord record(own, client.offer(), cache_dir);
  std::vector<Extent> blocks = BlocksOf(own, wanted);
  std::erase_if(blocks, [&record](const Extent& block) { return record.Has(block); });

  const std::vector<std::string>& hub_sha256 = client.offer().hub_sha256;
  for (int index = 0; index < std::ssize(hub_sha256); ++index) {
    const auto is_in_file = [index](const Extent& block) { return block.file == index; };
    if (hub_sha256[index].empty() || std::erase_if(blocks, is_in_file) == 0) continue;
    const File& file = *own.files[index];
    ASSIGN_OR_RETURN(const bool is_equal, HasSha256(file, hub_sha256[index], progress));
    if (!is_equal) return fmt::format("in the checksum of {}", file.name());
    for (int64_t offset = 0; offset < file.size(); offset += kBlockBytes) {
      record.Add({.file = index, .offset = offset});
    }
  }

  std::optional<std::string> difference;
  std::string bytes;
  int64_t done_bytes = 0;
  const auto compare = [&](const Extent& block, uint64_t checksum, std::string_view /*none*/) {
    const File& file = *own.files[block.file];
    if (!ReadChunk(file, block, bytes).ok() || ChecksumOf(bytes) != checksum) {
      difference = fmt::format("in bytes {} to {} of {}", block.offset, block.offset + block.bytes,
                               file.name());
      return Cancelled("there is no need to compare the rest");
    }
    record.Add(block);
    done_bytes += kBlockBytes;
    return progress(/*downloading=*/false, done_bytes, std::ssize(blocks) * kBlockBytes)
               ? absl::OkStatus()
               : Cancelled("the load was cancelled");
  };
  const absl::Status compared = client.Read(blocks, DeliveryClient::Want::kChecksums, compare);
  if (!difference) RETURN_IF_ERROR(compared);
  return difference;
}

}  // namespace plimsoll
