// RoPE's rates, with their scaling, from the settings of each file format.
#ifndef PLIMSOLL_MODEL_FAMILIES_ROPE_H_
#define PLIMSOLL_MODEL_FAMILIES_ROPE_H_

#include "absl/status/status.h"
#include "model/families/model_config.h"
#include "model/formats/metadata.h"

namespace plimsoll {

// Both need the config's layers and trained context. They set its ropes: one, and a second if the
// family has one for windowed layers. YaRN may lengthen the trained context, because models are
// switched to it by adding the scaling alone.
absl::Status AddRopesFromGguf(const Metadata& metadata, ModelConfig& model_config);
absl::Status AddRopesFromConfig(const Metadata& config, ModelConfig& model_config);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_ROPE_H_
