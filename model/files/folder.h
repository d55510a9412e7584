#ifndef PLIMSOLL_MODEL_FILES_FOLDER_H_
#define PLIMSOLL_MODEL_FILES_FOLDER_H_

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/file.h"
#include "model/files/local_file.h"
#include "model/model.h"

namespace plimsoll {

// Where a model's files lie: a directory, or one commit of a hub repository. Paths are relative to
// it. Safe to use from several threads.
class Folder {
 public:
  virtual ~Folder() = default;

  virtual const std::string& name() const = 0;
  // NotFound means that the folder has no such file.
  virtual absl::StatusOr<std::shared_ptr<const File>> Open(const std::string& path) const = 0;
  // Brings those of `paths` that exist onto this host's disk.
  virtual absl::Status Fetch(const std::vector<std::string>& paths,
                             const ProgressCallback& progress) const = 0;
};

std::unique_ptr<Folder> LocalFolder(std::filesystem::path directory);

// For configuration and tokenizer files; refuses one that is too large to be either.
absl::StatusOr<std::string> ReadWhole(const File& file);

// Replaces a leading "~/", which no shell has expanded in a configuration file or in --flag=~/path.
std::filesystem::path ExpandHome(std::string_view path);

// Whether a path that a file or a server supplied stays inside the folder it is joined to.
bool StaysInside(const std::string& path);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FILES_FOLDER_H_
