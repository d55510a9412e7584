// The settings of a quantised safetensors checkpoint. quantized_matrices.h finds its tensors.
#ifndef PLIMSOLL_MODEL_FAMILIES_QUANTIZATION_H_
#define PLIMSOLL_MODEL_FAMILIES_QUANTIZATION_H_

#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "model/formats/metadata.h"

namespace plimsoll {

// Layers may differ in their bits and groups. The settings name them by patterns, so this holds
// only the choices, and each matrix's shapes tell which is its own.
struct Quantization {
  std::string name;  // "GPTQ", "FP8"
  std::set<int> bits = {4};
  // How many columns, and how many rows, may share a scale, besides all of them.
  std::set<int> group_columns;
  std::set<int> group_rows = {1};

  // The rest are for matrices in a `qweight`.
  bool is_awq = false;
  bool act_order = false;  // Never set if each row is one group.
  bool symmetric = true;
  bool zeros_lack_one = false;  // GPTQ's first format stores each zero point less 1.
};

// From config.json's section `prefix`, or with no prefix from quantize_config.json. Refuses other
// methods, widths and layouts by name.
absl::StatusOr<Quantization> ReadQuantization(const Metadata& config, const std::string& prefix);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_QUANTIZATION_H_
