#ifndef PLIMSOLL_MODEL_BLUEPRINT_H_
#define PLIMSOLL_MODEL_BLUEPRINT_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/header.h"
#include "model/model.h"

namespace plimsoll {

// All that a ModelSpec is made from, and nothing about text. A worker with no copy of the model is
// sent this: see proto/delivery.h.
struct Blueprint {
  bool is_gguf = false;
  std::string settings_file;    // For messages.
  Metadata settings;            // A GGUF's metadata, or config.json.
  std::vector<Header> headers;  // Without their metadata.
};

// Checks all of it. Leaves Model::source empty, and the name too unless the settings give one.
absl::StatusOr<Model> BindModel(Blueprint blueprint);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLUEPRINT_H_
