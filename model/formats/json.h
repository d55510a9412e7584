#ifndef PLIMSOLL_MODEL_FORMATS_JSON_H_
#define PLIMSOLL_MODEL_FORMATS_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "model/formats/metadata.h"
#include "nlohmann/json_fwd.hpp"

namespace plimsoll {

// Errors call the text `name`. Bounds the nesting and the number of values.
absl::StatusOr<nlohmann::json> ParseJson(std::string_view name, std::string_view text);

// A JSON object as keys like GGUF's: {"a": {"b": 1}} gives "a.b". A null becomes an empty list of
// strings, so that it can override a default. Arrays of anything but strings or numbers are left
// out.
absl::StatusOr<Metadata> FlattenJson(std::string_view name, std::string_view text);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FORMATS_JSON_H_
