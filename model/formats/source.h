// From a MODEL argument to a folder and the file in it that stands for the weights.
#ifndef PLIMSOLL_MODEL_FORMATS_SOURCE_H_
#define PLIMSOLL_MODEL_FORMATS_SOURCE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/files/folder.h"

namespace plimsoll {

struct Source {
  std::unique_ptr<Folder> folder;
  // A GGUF or safetensors file, any part of a split one, or a safetensors index. An error when the
  // folder has no usable weights; its tokenizer may still be read.
  absl::StatusOr<std::string> weights;
  bool is_gguf = false;
  std::string canonical;  // See Model::source.
  std::string name;       // Overrides the name in the header, unless empty.
};

absl::StatusOr<Source> ResolveLocalSource(std::string_view argument);

// OpenModel, for an argument that is already resolved.
absl::StatusOr<Model> OpenResolved(const Source& resolved);

// The models among `paths` that end in `extension`, each as its first part, sorted. Leaves out the
// vision projectors and importance matrices that are published beside GGUF models.
std::vector<std::string> ModelsAmong(const std::vector<std::string>& paths, const char* extension);

// The entry for Source::weights among the `paths` of a folder without a GGUF model, or with
// safetensors as well.
absl::StatusOr<std::string> ChooseSafetensors(const std::string& folder,
                                              const std::vector<std::string>& paths);

// `paths` as a list for a message, cut short if it is long.
std::string ListOf(const std::vector<std::string>& paths);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_SOURCE_H_
