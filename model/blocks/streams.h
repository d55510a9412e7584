// What belongs to a model with several residual streams.

#ifndef PLIMSOLL_MODEL_BLOCKS_STREAMS_H_
#define PLIMSOLL_MODEL_BLOCKS_STREAMS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "model/blocks/description.h"

namespace plimsoll {

// Makes a block's input from the streams, and says how much of its result goes to each. With n the
// streams, each normalised by itself and divided by their number:
//   input = the sum over the streams of n * sigmoid(up silu(down n))
//   each stream += 2 * sigmoid(inject n) * result
// Every rank has all of it, so that the ranks add up only a result of the usual width.
struct StreamMixer {
  enum Buffer { kNormed, kGates, kLow };

  int streams = 0;
  Tensor norm;                   // [streams * hidden]
  Projection down;               // [any, streams * hidden]
  Projection up;                 // [streams * hidden, down's rows]
  std::optional<Tensor> inject;  // [streams, streams * hidden]; absent after the last layer

  void ListWeights(WeightList& weights) const {
    weights.AddFloats(norm);
    weights.AddRepeated(down);
    weights.AddRepeated(up);
    if (inject) weights.AddSensitiveRows(*inject, {{0, streams}});
  }

  ScratchNeed scratch() const {
    const int most = std::max(norm.columns, down.weight.rows);
    return {.buffers = {norm.columns, norm.columns, down.weight.rows},
            .matrix_rows = most,
            .matrix_columns = most};
  }
};

// Embeddings of the n-grams that end at a token, found by hashing. The table is far larger than any
// card and a token reads a few rows of it, so it stays in its files and no device holds any of it.
struct NgramTable {
  int order = 0;  // The n-grams have 2 to so many tokens.
  int heads_per_order = 0;
  int row_width = 0;
  int32_t boundary = 0;  // The token that ends a text, and stands for all that came before it.
  std::vector<int64_t> multipliers;  // [order]
  std::vector<Range> heads;          // The rows of each, shortest n-grams first.
  std::vector<Tensor> parts;         // Their rows follow one another.

  // Tensor has no type for these two, so they are described as F32 of as many bytes.
  std::optional<Tensor> stored_multipliers;  // int64 [order], which count if the files have them
  bool is_e4m3 = false;                      // Of the parts.
  std::optional<Tensor> scale;               // [1], which multiplies all values

  int width() const { return row_width * static_cast<int>(heads.size()); }
  int64_t bytes() const {
    int64_t total = 0;
    for (const Tensor& part : parts) total += part.bytes();
    return total;
  }
};

// Adds those embeddings to the streams; see NgramArgs (kernels/stream_operations.h). Rank 0 does
// all of it, so that only one host needs the table, and then hands the streams to the others.
struct NgramSpec {
  enum Buffer { kKeys, kValues };

  NgramTable table;
  int taps = 0;
  Projection key;                            // [streams * hidden, table.width()]
  Projection value;                          // [hidden, table.width()]
  Tensor key_norm, query_norm, filter_norm;  // [streams * hidden]
  Tensor filter;                             // [streams * hidden, taps]

  BlockCut cut() const { return {.item = "n-gram table"}; }

  void ListWeights(const BlockSlice& /*slice*/, WeightList& weights) const {
    weights.AddRepeated(key);
    weights.AddRepeated(value);
    for (const Tensor* tensor : {&key_norm, &query_norm, &filter_norm, &filter})
      weights.AddFloats(*tensor);
  }

  StateNeed state(const BlockSlice& /*slice*/, TensorType /*kv_type*/) const {
    return {StateKind::kRecurrent,
            RowBytes(TensorType::kF32, key.weight.rows) * (taps - 1) * table.order};
  }

  ScratchNeed scratch(const BlockSlice& /*slice*/) const {
    return {.buffers = {key.weight.rows, value.weight.rows},
            .matrix_rows = key.weight.rows,
            .matrix_columns = table.width(),
            .ngram_width = table.width()};
  }

  StateWork work(const BlockSlice& slice, const StepSize& step, TensorType kv_type) const {
    return {2.0 * static_cast<double>(state(slice, kv_type).bytes) * step.sequences};
  }
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_STREAMS_H_
