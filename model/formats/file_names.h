// What publishers' names for files say: which are models, which are parts of one, and which are
// pieces that are of no use until they are joined.
#ifndef PLIMSOLL_MODEL_FORMATS_FILE_NAMES_H_
#define PLIMSOLL_MODEL_FORMATS_FILE_NAMES_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace plimsoll {

// Every part of the set that `path` belongs to by its name (x-00002-of-00003.gguf), in order. Just
// `path` if it has no such name.
std::vector<std::string> PartPaths(const std::string& path);

// `path` as the model would be called in one file: x.gguf.
std::string WithoutPartNumber(const std::string& path);

// The models among `paths` that end in `extension`, each as its first part, sorted. Leaves out the
// vision projectors, importance matrices and draft models that are published beside GGUF models.
std::vector<std::string> ModelsAmong(const std::vector<std::string>& paths, const char* extension);

// If `path` is named as a run of bytes cut from a GGUF file (x.gguf.part1of2, x.gguf-split-a,
// x.gguf.001, x.gguf.aa), the name of that file.
std::optional<std::string> WholeOfPiece(const std::string& path);

// The pieces of `whole` among `paths`, in order.
std::vector<std::string> PiecesOf(const std::string& whole, const std::vector<std::string>& paths);

// Says how to join `pieces`.
absl::Status MustBeJoined(const std::string& whole, const std::vector<std::string>& pieces);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_FILE_NAMES_H_
