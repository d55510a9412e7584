// What GGUF and safetensors files have in common.
#ifndef PLIMSOLL_MODEL_FORMATS_HEADER_H_
#define PLIMSOLL_MODEL_FORMATS_HEADER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/file.h"
#include "model/files/folder.h"
#include "model/formats/metadata.h"
#include "model/tensor_type.h"

namespace plimsoll {

inline constexpr int64_t kMaxTensors = 500'000;
inline constexpr int kMaxParts = 512;

// A tensor as its file describes it. Nothing in it has been checked.
struct StoredTensor {
  std::string name;
  std::string type_name;             // As in kTensorTypes, if it is supported.
  std::vector<int64_t> shape;        // Outermost first.
  int64_t offset = 0;                // From the start of the file; not negative.
  std::optional<int64_t> byte_size;  // Where the format states it.
};

struct Header {
  std::shared_ptr<const File> file;
  Metadata metadata;
  std::vector<StoredTensor> tensors;
  std::string digest;  // Of the header's bytes.
};

using HeaderReader = absl::StatusOr<Header> (*)(std::shared_ptr<const File>);

// The headers of a model's parts, read several at a time because each may be a round trip away.
absl::StatusOr<std::vector<Header>> ReadHeaders(const Folder& folder,
                                                const std::vector<std::string>& paths,
                                                HeaderReader reader);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_HEADER_H_
