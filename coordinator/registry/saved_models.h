// What `plimsoll load` and `unload` have changed, in a file that a restarted coordinator reads.
#ifndef PLIMSOLL_COORDINATOR_REGISTRY_SAVED_MODELS_H_
#define PLIMSOLL_COORDINATOR_REGISTRY_SAVED_MODELS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plimsoll/v1/cluster.pb.h"

namespace plimsoll {

// A model of the command line or of its list, as it was typed there.
struct ConfiguredModel {
  std::string source;
  std::string name;  // May be empty.

  bool operator==(const ConfiguredModel&) const = default;
};

struct SavedModels {
  // The file's changes apply only to a command that has a model in common with the one that wrote
  // it, so that `serve` with another model starts afresh. They never leave it with no model at all.
  // Those of a command that had no model apply to any. An empty path, or a file that is not there,
  // has none.
  static absl::StatusOr<SavedModels> Read(const std::filesystem::path& path,
                                          std::vector<ConfiguredModel> configured);
  // Replaces the file in one step. Does nothing if the path is empty.
  absl::Status Write() const;

  bool IsUnloaded(const ConfiguredModel& model) const;
  // Whether there was one of that name.
  bool ForgetLoaded(const std::string& name);

  std::filesystem::path path;
  std::vector<ConfiguredModel> configured;
  std::vector<ConfiguredModel> unloaded;     // Of those.
  std::vector<v1::LoadModelRequest> loaded;  // Each has its name.
  bool is_out_of_date = false;  // The file applies, but names other `configured` models.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_REGISTRY_SAVED_MODELS_H_
