#ifndef PLIMSOLL_MODEL_FAMILIES_OLLAMA_KEYS_H_
#define PLIMSOLL_MODEL_FAMILIES_OLLAMA_KEYS_H_

#include "model/formats/header.h"

namespace plimsoll {

// Ollama has a converter of its own, which leaves out keys that its engine assumes and names others
// differently. This gives such a GGUF the keys and tensor names that llama.cpp's converter would
// have written, and changes no other.
void TranslateOllamaHeader(Header& header);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_OLLAMA_KEYS_H_
