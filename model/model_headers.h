#ifndef PLIMSOLL_MODEL_MODEL_HEADERS_H_
#define PLIMSOLL_MODEL_MODEL_HEADERS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/formats/header.h"
#include "model/model.h"

namespace plimsoll {

enum class AdapterFormat { kNone, kGguf, kPeft };

// What goes in front of the keys of a LoRA adapter's settings.
inline constexpr char kAdapterSettings[] = "--lora ";

// All that a ModelSpec is made from, and nothing about text. A worker with no copy of the model is
// sent this: see proto/delivery.h.
struct ModelHeaders {
  bool is_gguf = false;
  std::string settings_file;                     // For messages.
  Metadata settings;                             // A GGUF's metadata, or config.json.
  std::vector<Header> headers;                   // Without their metadata.
  AdapterFormat adapter = AdapterFormat::kNone;  // If there is one, its header is the last.
};

// Checks all of it. Leaves Model::source empty, and the name too unless the settings give one.
absl::StatusOr<Model> BindModel(ModelHeaders model_headers);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_MODEL_HEADERS_H_
