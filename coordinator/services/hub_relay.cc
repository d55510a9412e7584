#include "coordinator/services/hub_relay.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <string>
#include <utility>

#include "base/status.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

// A read is widened to whole blocks. Their checksums take 1 MiB for 16 GiB of weights.
constexpr int64_t kRelayBlockBytes = 128 * kKiB;
// One request to the hub, which limits their rate.
constexpr int64_t kRelayPieceBytes = 32 * kMiB;
constexpr std::chrono::milliseconds kRelayReportPeriod{200};

void AppendBlockChecksums(std::string_view bytes, std::vector<uint64_t>& checksums) {
  for (size_t offset = 0; offset < bytes.size(); offset += kRelayBlockBytes) {
    checksums.push_back(ChecksumOf(bytes.substr(offset, kRelayBlockBytes)));
  }
}

class CheckedFile : public File {
 public:
  CheckedFile(std::shared_ptr<const File> remote, std::vector<uint64_t> checksums)
      : remote_(std::move(remote)), checksums_(std::move(checksums)) {}

  const std::string& name() const override { return remote_->name(); }
  int64_t size() const override { return remote_->size(); }
  std::string StatedSha256() const override { return remote_->StatedSha256(); }

  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    if (offset < 0 || offset + std::ssize(out) > size()) return remote_->Read(offset, out);
    const int64_t first_block = offset / kRelayBlockBytes;
    const int64_t begin = first_block * kRelayBlockBytes;
    const int64_t end = std::min(size(), RoundUp(offset + std::ssize(out), kRelayBlockBytes));
    std::string bytes(end - begin, '\0');
    RETURN_IF_ERROR(remote_->Read(begin, std::as_writable_bytes(std::span(bytes))));
    std::vector<uint64_t> found;
    AppendBlockChecksums(bytes, found);
    if (!std::ranges::equal(found, std::span(checksums_).subspan(first_block, found.size()))) {
      return Unavailable("bytes {} to {} of {} arrived damaged from the hub; try again", begin, end,
                         name());
    }
    std::memcpy(out.data(), bytes.data() + (offset - begin), out.size());
    return absl::OkStatus();
  }

 private:
  const std::shared_ptr<const File> remote_;
  const std::vector<uint64_t> checksums_;  // [blocks]
};

}  // namespace

HubRelay::HubRelay(Model model) : model_(std::move(model)) {
  for (const auto& file : model_.files) total_bytes_ += file->Stamp().empty() ? file->size() : 0;
}

absl::StatusOr<Model> HubRelay::Verify(const ProgressCallback& progress) {
  do {
    const std::unique_lock lock(mutex_, kRelayReportPeriod);
    if (!lock) continue;
    if (file_ == model_.files.size()) return model_;
    RETURN_IF_ERROR(ReadNextPiece());
  } while (progress({.done_bytes = done_bytes_, .total_bytes = total_bytes_}));
  return Cancelled("the download was cancelled; it resumes next time");
}

absl::Status HubRelay::ReadNextPiece() {
  std::shared_ptr<const File>& file = model_.files[file_];
  if (!file->Stamp().empty()) {  // It is in the cache.
    ++file_;
    return absl::OkStatus();
  }
  if (file->StatedSha256().empty()) {
    return FailedPrecondition(
        "the hub states no SHA-256 for {}, so it can be verified only in the coordinator's cache; "
        "make room there, or set HF_HOME to a folder that can be written",
        file->name());
  }
  std::string piece(std::min(kRelayPieceBytes, file->size() - offset_), '\0');
  RETURN_IF_ERROR(file->Read(offset_, std::as_writable_bytes(std::span(piece))));
  digest_.Add(piece);
  AppendBlockChecksums(piece, checksums_);
  offset_ += std::ssize(piece);
  done_bytes_ += std::ssize(piece);
  if (offset_ < file->size()) return absl::OkStatus();

  offset_ = 0;
  std::vector<uint64_t> checksums = std::exchange(checksums_, {});
  const std::string sha256 = std::exchange(digest_, Digest()).Finish();
  if (sha256 != file->StatedSha256()) {
    done_bytes_ -= file->size();
    return Unavailable("{} has checksum {}, not '{}' as the hub states; try again", file->name(),
                       sha256, file->StatedSha256());
  }
  file = std::make_shared<const CheckedFile>(file, std::move(checksums));
  ++file_;
  return absl::OkStatus();
}

}  // namespace plimsoll
