// The feed-forwards of DeepSeek V3, which GLM-4.5 and Kimi K2 took over: a few dense layers, and
// then experts that are chosen by sigmoids, beside a shared one.

#ifndef PLIMSOLL_MODEL_FAMILIES_SIGMOID_MIXTURE_H_
#define PLIMSOLL_MODEL_FAMILIES_SIGMOID_MIXTURE_H_

#include "model/families/binder.h"
#include "model/formats/config_reader.h"

namespace plimsoll {

void ReadSigmoidMixtureJson(ConfigReader& settings, ModelConfig& model_config);
void ReadSigmoidMixtureGguf(ConfigReader& settings, ModelConfig& model_config);

// A whole layer, of which the caller has bound the attention.
LayerSpec BindSigmoidMixtureLayer(Binder& binder, const LayerConfig& shape, Operator attention);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_SIGMOID_MIXTURE_H_
