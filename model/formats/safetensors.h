// The safetensors container.
#ifndef PLIMSOLL_MODEL_FORMATS_SAFETENSORS_H_
#define PLIMSOLL_MODEL_FORMATS_SAFETENSORS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/folder.h"
#include "model/formats/header.h"

namespace plimsoll {

absl::StatusOr<Header> ReadSafetensorsHeader(std::shared_ptr<const File> file);

// The files of the model that `path` stands for: an index, one shard, or the only file.
absl::StatusOr<std::vector<std::string>> SafetensorsPaths(const Folder& folder,
                                                          const std::string& path);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_SAFETENSORS_H_
