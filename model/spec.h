// A model's shape and where its tensors lie, whatever file format it came from. Plain data.
#ifndef PLIMSOLL_MODEL_SPEC_H_
#define PLIMSOLL_MODEL_SPEC_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/blocks/layer.h"
#include "model/operator_options.h"
#include "model/tensor.h"

namespace plimsoll {

struct RopeRates {
  // [dims / 2] radians per position, with any scaling that the header describes. The first `dims`
  // values of a head turn.
  std::vector<float> frequencies;
  // [dims / 2], which divide `frequencies`. This is how a GGUF carries Llama 3 scaling.
  std::optional<Tensor> divisors;
  float magnitude = 1;  // Multiplies the values that turn, in queries and keys.
};

struct RopeSpec {
  RopePairs pairs = RopePairs::kAdjacent;
  RopeRates rates;
  // LongRoPE has other rates, as many, for a context of up to `short_context`. The planned context
  // chooses, and not a sequence's length, because cached keys cannot be turned again.
  int short_context = 0;
  RopeRates short_rates;

  const RopeRates& RatesFor(int context) const {
    return context <= short_context ? short_rates : rates;
  }
  int dims() const { return 2 * static_cast<int>(rates.frequencies.size()); }
};

// A second embedding of each token, with a part of `width` for every layer. With x its first, it is
//   (sqrt(width) * table[token] + norm(projection x / sqrt(hidden))) / sqrt(2)
// where each layer's part is normalised by itself. It goes through a pipeline beside the residual
// stream.
struct LayerInputs {
  int width = 0;
  Tensor table;       // [vocab, layers * width]
  Tensor projection;  // [layers * width, hidden]
  Tensor norm;        // [width]
};

struct DrafterSpec;

struct ModelSpec {
  std::string name;          // For people and for the API's model list.
  std::string family;        // "llama", "qwen2"
  std::string quantisation;  // "Q4_K_M", "BF16"
  int hidden = 0;            // A multiple of 8.
  int vocab = 0;
  int trained_context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float logit_cap = 0;    // If set, each logit x becomes logit_cap * tanh(x / logit_cap).
  int layer_kernels = 6;  // What a GPU launches for an average layer of a decode step.
  std::vector<RopeSpec> ropes;

  Tensor embedding;  // [vocab, hidden]
  std::optional<LayerInputs> layer_inputs;
  std::vector<LayerSpec> layers;
  Tensor final_norm;                       // [hidden]
  std::optional<StreamMixer> final_mixer;  // In its place, if there are several residual streams.
  std::optional<Tensor> head;              // [vocab, hidden]; absent when tied to `embedding`.
  // [2, hidden]. A reranker's GGUF keeps only the head's rows for "yes" and "no".
  std::optional<Tensor> classifier;
  // False if it was saved without its head. `embedding` then stands in, and its samples mean
  // nothing.
  bool generates = true;

  int adapter_rank = 0;      // The highest in its LoRA adapter; 0 if it has none.
  int64_t weight_bytes = 0;  // Of all tensors in the files.
  int64_t parameters = 0;
  std::optional<TensorType> quantised_on_load;  // See model/weights/quantize.h.

  // Null if it has none. Otherwise it is held only by a plan with Limits::has_drafter.
  std::shared_ptr<const DrafterSpec> drafter;
  std::string drafter_problem;  // Why a prediction layer that its files have cannot be used.

  const Tensor& head_or_embedding() const { return head ? *head : embedding; }
  int layer_input_width() const { return layer_inputs ? layer_inputs->table.columns : 0; }
  // Floats of one token that go from stage to stage.
  int stream_width() const { return streams() * hidden + layer_input_width(); }
  int streams() const { return final_mixer ? final_mixer->streams : 1; }

  // Its first operator of this kind; null if it has none.
  template <typename Kind>
  const Kind* Find() const {
    for (const LayerSpec& layer : layers) {
      if (const Kind* op = layer.Find<Kind>()) return op;
    }
    return nullptr;
  }
};

// What makes a prediction layer's input from a token's embedding e, and from the normalised result
// h of the token before it:
//   projection [embedding_norm(e) | hidden_norm(h)]
struct PredictionInput {
  Tensor embedding_norm, hidden_norm;  // [hidden]
  // Both are the whole projection, [hidden, 2 * hidden]. A device holds its halves apart.
  Tensor embedding_half, hidden_half;
};

// A small network that guesses a model's next tokens: its prediction layer (MTP), or a draft model.
// Its tensors lie in the model's files. It is no wider than the model, has no more tokens, and
// keeps no recurrent state.
struct DrafterSpec {
  ModelSpec model;
  // Only for a prediction layer, whose embedding and head are those of the model that it serves.
  std::optional<PredictionInput> input;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_SPEC_H_
