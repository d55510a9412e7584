// The GGUF container, versions 2 and 3.
#ifndef PLIMSOLL_MODEL_FORMATS_GGUF_H_
#define PLIMSOLL_MODEL_FORMATS_GGUF_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/folder.h"
#include "model/formats/header.h"

namespace plimsoll {

// Time and memory are bounded whatever the file claims.
absl::StatusOr<Header> ReadGgufHeader(std::shared_ptr<const File> file);

struct GgufParts {
  std::vector<std::string> paths;
  std::vector<Header> headers;  // The first holds the model's metadata.
};

// All parts of the model that `path` is, or is a part of.
absl::StatusOr<GgufParts> ReadGgufParts(const Folder& folder, const std::string& path);

// The header with that model's metadata. The other parts need not exist.
absl::StatusOr<Header> ReadFirstGgufPart(const Folder& folder, const std::string& path);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_GGUF_H_
