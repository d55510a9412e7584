// The settings of a 4-bit GPTQ checkpoint. model/weights/tensor_origin.h describes its tensors.
#ifndef PLIMSOLL_MODEL_FAMILIES_GPTQ_H_
#define PLIMSOLL_MODEL_FAMILIES_GPTQ_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/formats/metadata.h"

namespace plimsoll {

struct GptqSettings {
  int group_size = 0;  // A multiple of 32; 0 if each row is one group.
  bool act_order = false;
  bool symmetric = true;
  bool zeros_lack_one = true;  // The first format stores each zero point less 1.
};

// From config.json's section `prefix`, or with no prefix from quantize_config.json. Refuses other
// methods, widths and layouts by name.
absl::StatusOr<GptqSettings> ReadGptqSettings(const Metadata& config, const std::string& prefix);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_GPTQ_H_
