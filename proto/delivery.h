// What both ends of plimsoll.v1.Delivery agree on.
#ifndef PLIMSOLL_PROTO_DELIVERY_H_
#define PLIMSOLL_PROTO_DELIVERY_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/arithmetic.h"
#include "model/model_headers.h"
#include "model/weights/tensor_reader.h"

namespace plimsoll {
namespace v1 {
class FileExtent;
}  // namespace v1

// A *chunk* is an extent that is sent, checked and cached as one. It spans at most this, and its
// stride is at least its `bytes`, even if it has one run.
inline constexpr int64_t kMaxChunkSpan = 4 * kMiB;

inline int64_t SpanOf(const Extent& extent) {
  return (extent.count - 1) * extent.stride + extent.bytes;
}
inline int64_t SizeOf(const Extent& extent) { return extent.count * extent.bytes; }

// Safe on any numbers.
bool IsChunk(const Extent& extent);
std::vector<Extent> ChunksOf(const Extent& extent);
// Its runs, without the gaps between them.
absl::Status ReadChunk(const File& file, const Extent& chunk, std::string& bytes);

void ToProto(const Extent& extent, v1::FileExtent* out);
Extent FromProto(const v1::FileExtent& extent);

// XXH3. It finds accidents; TLS is what stops an attacker.
uint64_t ChecksumOf(std::string_view bytes);
// Of File::Stamp for each of the model's files.
uint64_t StampOf(const Model& model);
bool IsOnDisk(const Model& model);
// Equal for two openings only if they give the same weights: of the same files, which nothing has
// touched in between, or of the same commit on the hub, downloaded or not. It reads no weight.
uint64_t ContentIdOf(const Model& model);

std::string EncodeModelHeaders(const ModelHeaders& model_headers);
using FileMaker = std::function<std::shared_ptr<const File>(int file, int64_t size)>;
absl::StatusOr<ModelHeaders> DecodeModelHeaders(const std::string& bytes,
                                                const FileMaker& make_file);

}  // namespace plimsoll

#endif  // PLIMSOLL_PROTO_DELIVERY_H_
