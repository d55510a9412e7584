// Finds the network that guesses a model's next tokens.
#ifndef PLIMSOLL_MODEL_FAMILIES_DRAFTERS_H_
#define PLIMSOLL_MODEL_FAMILIES_DRAFTERS_H_

#include "absl/status/status.h"
#include "model/families/model_config.h"
#include "model/model_headers.h"
#include "model/spec.h"

namespace plimsoll {

// Gives `model` the drafter of --draft, or else the prediction layer in its own files. The model
// runs as well without the latter, so what is wrong with that only becomes its `drafter_problem`.
absl::Status BindDrafter(const ModelConfig& model_config, const ModelHeaders& model_headers,
                         ModelSpec& model);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_DRAFTERS_H_
