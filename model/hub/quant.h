#ifndef PLIMSOLL_MODEL_HUB_QUANT_H_
#define PLIMSOLL_MODEL_HUB_QUANT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace plimsoll {

// The first part of the GGUF model among `paths` that `quant` names, in any letter case: by its
// quantisation (Q4_K_M), its file name or its path. An empty `quant` takes the usual choice.
absl::StatusOr<std::string> ChooseGguf(const std::vector<std::string>& paths,
                                       const std::string& quant);

// Whether the name of `path`, which `quant` chose, goes on after it: m-Q4_K_M-imat.gguf.
bool IsLooseMatch(const std::string& path, const std::string& quant);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_HUB_QUANT_H_
