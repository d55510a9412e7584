// MODEL arguments of the form hf:ORG/REPO[@REVISION][:QUANT]. In place of "hf:" may stand "hf.co/"
// or "huggingface.co/", and the address of a repository's page or of a file in it does too.
#ifndef PLIMSOLL_MODEL_HUB_HUB_H_
#define PLIMSOLL_MODEL_HUB_HUB_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/formats/source.h"

namespace plimsoll {

bool IsHubSource(std::string_view argument);

// Pins the revision to a commit. Makes no request for a commit whose files are cached, and falls
// back on the cache, with a warning, when the hub cannot be asked.
absl::StatusOr<Source> ResolveHubSource(std::string_view argument);

struct HubModel {
  Source source;
  int64_t file_bytes = 0;  // Of all its parts.
};

// Each GGUF model of the repository, and its safetensors, smallest first. Any :QUANT is ignored.
// When the hub cannot be asked, these are the models that are cached.
absl::StatusOr<std::vector<HubModel>> ResolveEveryHubSource(std::string_view argument);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_HUB_H_
