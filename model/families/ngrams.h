// The n-gram embeddings of Qwen3.8-Flash-Next.

#ifndef PLIMSOLL_MODEL_FAMILIES_NGRAMS_H_
#define PLIMSOLL_MODEL_FAMILIES_NGRAMS_H_

#include "model/families/binder.h"
#include "model/formats/config_reader.h"

namespace plimsoll {

void ReadNgramsJson(ConfigReader& settings, ModelConfig& model_config);
void ReadNgramsGguf(ConfigReader& settings, ModelConfig& model_config);

NgramSpec BindNgrams(Binder& binder);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_NGRAMS_H_
