// From a MODEL argument to a folder and the file in it that stands for the weights.
#ifndef PLIMSOLL_MODEL_FORMATS_SOURCE_H_
#define PLIMSOLL_MODEL_FORMATS_SOURCE_H_

#include <filesystem>
#include <map>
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
  // Files in the folder that say more about a GGUF's text, by their keys in TextAssets::files.
  std::map<std::string, std::string> text_paths;
  std::string adapter;  // The path of a LoRA adapter for it; may be empty.
};

// Of any MODEL argument. A name can be moved to other files at any time, so whoever needs both the
// weights and the text resolves it once.
absl::StatusOr<Source> ResolveSource(std::string_view argument);
absl::StatusOr<Source> ResolveLocalSource(std::string_view argument);

// NotFound, saying so, if `path` is a symbolic link to nothing.
absl::Status CheckLinkLeadsSomewhere(const std::filesystem::path& path);

// OpenModel and ReadTextAssets, for an argument that is already resolved.
absl::StatusOr<Model> OpenResolved(const Source& resolved, std::string_view adapter = {},
                                   std::string_view draft = {});
absl::StatusOr<TextAssets> ReadResolvedText(const Source& resolved);

// The path of the `mtp-*.gguf` that lies beside a local GGUF and is named after it. Empty if there
// is none.
std::string PredictionFileBeside(const Source& resolved);

// The entry for Source::weights among the `paths` of a folder without a GGUF model, or with
// safetensors as well.
absl::StatusOr<std::string> ChooseSafetensors(const std::string& folder,
                                              const std::vector<std::string>& paths);

// `paths` as a list for a message, cut short if it is long.
std::string ListOf(const std::vector<std::string>& paths);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_SOURCE_H_
