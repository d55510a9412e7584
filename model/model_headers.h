#ifndef PLIMSOLL_MODEL_MODEL_HEADERS_H_
#define PLIMSOLL_MODEL_MODEL_HEADERS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/range.h"
#include "model/formats/header.h"
#include "model/model.h"

namespace plimsoll {

enum class AdapterFormat { kNone, kGguf, kPeft };

// What goes in front of the keys of a LoRA adapter's settings.
inline constexpr char kAdapterSettings[] = "--lora ";
// The same for a draft model.
inline constexpr char kDraftSettings[] = "--draft ";

// All that a ModelSpec is made from, and nothing about text. A worker with no copy of the model is
// sent this: see proto/delivery.h.
struct ModelHeaders {
  bool is_gguf = false;
  std::string settings_file;                     // For messages.
  Metadata settings;                             // A GGUF's metadata, or config.json.
  std::vector<Header> headers;                   // Without their metadata.
  AdapterFormat adapter = AdapterFormat::kNone;  // If there is one, its header is the last.
  int draft_files = 0;  // The headers that follow the model's own, and are of --draft.
  bool draft_is_gguf = false;

  // The indices of the headers of --draft. The model's own end where those begin.
  Range DraftHeaders() const {
    const int end = static_cast<int>(headers.size()) -
                    (adapter != AdapterFormat::kNone && headers.size() > 1 ? 1 : 0);
    return {end - draft_files, end};
  }
};

// Checks all of it. Leaves Model::source empty, and the name too unless the settings give one.
absl::StatusOr<Model> BindModel(ModelHeaders model_headers);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_MODEL_HEADERS_H_
