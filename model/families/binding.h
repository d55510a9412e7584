#ifndef PLIMSOLL_MODEL_FAMILIES_BINDING_H_
#define PLIMSOLL_MODEL_FAMILIES_BINDING_H_

#include <vector>

#include "absl/status/statusor.h"
#include "model/families/model_config.h"
#include "model/formats/header.h"
#include "model/spec.h"

namespace plimsoll {

// Gives each place in `model_config` its tensor. Every tensor must have a supported type and the
// shape that the config implies, lie inside its file apart from the others, and have a place.
absl::StatusOr<ModelSpec> BindTensors(ModelConfig model_config, const std::vector<Header>& headers);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_BINDING_H_
