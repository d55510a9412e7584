// Models that Ollama has pulled or created on this host, by the names that `ollama list` shows.
#ifndef PLIMSOLL_MODEL_FORMATS_OLLAMA_STORE_H_
#define PLIMSOLL_MODEL_FORMATS_OLLAMA_STORE_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/formats/source.h"

namespace plimsoll {

// The layers that a Modelfile adds, as keys of TextAssets::files.
inline constexpr char kOllamaParameters[] = "application/vnd.ollama.image.params";
inline constexpr char kOllamaSystem[] = "application/vnd.ollama.image.system";
inline constexpr char kOllamaMessages[] = "application/vnd.ollama.image.messages";

// `name` is [[HOST/]NAMESPACE/]MODEL[:TAG], in any letter case. Empty if no store has it.
absl::StatusOr<std::optional<Source>> FindOllamaModel(std::string_view name);

// For a name that no store has: what they do have, or why one cannot be read. Empty if `name`
// cannot be Ollama's or this host has no store.
std::string DescribeOllamaStores(std::string_view name);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_OLLAMA_STORE_H_
