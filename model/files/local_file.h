#ifndef PLIMSOLL_MODEL_FILES_LOCAL_FILE_H_
#define PLIMSOLL_MODEL_FILES_LOCAL_FILE_H_

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "model/files/file.h"

namespace plimsoll {

// The file stays readable if it is renamed, replaced by another or deleted, but not if it is
// written to.
absl::StatusOr<std::shared_ptr<const File>> OpenLocalFile(const std::filesystem::path& path);

// An error if opening `file` by its name again might give other bytes. Ok unless it is on disk.
absl::Status CheckStillInPlace(const File& file);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_LOCAL_FILE_H_
