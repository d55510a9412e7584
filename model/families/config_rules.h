// What the settings of both file formats must obey.
#ifndef PLIMSOLL_MODEL_FAMILIES_CONFIG_RULES_H_
#define PLIMSOLL_MODEL_FAMILIES_CONFIG_RULES_H_

#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "model/families/model_config.h"
#include "model/formats/config_reader.h"

namespace plimsoll {

inline constexpr int kMaxLayers = 1024;
inline constexpr int kMaxHeads = 1024;
inline constexpr int kMaxWidth = 1 << 20;
inline constexpr int kMaxContext = 1 << 27;

absl::Status UnsupportedArchitecture(std::string_view name, std::vector<std::string_view> known);

// Both formats call it the same. Refuses a cap on attention's scores.
void ReadSoftCapping(ConfigReader& settings, ModelSpec& spec);

absl::Status CheckShapes(const ModelConfig& model_config);

// The last blocks of a GGUF may be for predicting further tokens, and are then no layers.
void SetAsidePredictionBlocks(ConfigReader& settings, ModelConfig& model_config);

// Gives `window` to the layers that are marked.
void SetWindows(int window, const std::vector<bool>& marked, ModelConfig& model_config);

// Marks all but the last of every `period` layers.
std::vector<bool> WindowPattern(int layers, int period);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_CONFIG_RULES_H_
