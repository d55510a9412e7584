#ifndef PLIMSOLL_TEXT_POOLING_H_
#define PLIMSOLL_TEXT_POOLING_H_

#include "absl/status/statusor.h"
#include "model/model.h"

namespace plimsoll {

// How a model's final hidden states, one for each token, become one vector.
enum class Pooling {
  kUnstated,  // The model does not say that it was trained to embed.
  kLastToken,
  kMean,
};

// From a GGUF's pooling_type, or the files of sentence-transformers. An error says why this model's
// embeddings cannot be made; it may still generate text.
absl::StatusOr<Pooling> ReadPooling(const TextAssets& assets);

}  // namespace plimsoll

#endif  // PLIMSOLL_TEXT_POOLING_H_
