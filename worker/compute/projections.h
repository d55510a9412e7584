// A block's matrix products, with those of their adapters.

#ifndef PLIMSOLL_WORKER_COMPUTE_PROJECTIONS_H_
#define PLIMSOLL_WORKER_COMPUTE_PROJECTIONS_H_

#include <initializer_list>
#include <optional>

#include "worker/compute/operators.h"

namespace plimsoll {

// A matrix of the block, and the buffer that gets its product.
struct BlockProduct {
  BlockProduct(const Tensor& weight, float* out) : weight(weight), out(out) {}
  BlockProduct(const Projection& projection, float* out)
      : weight(projection.weight), bias(&projection.bias), out(out) {}

  const Tensor& weight;
  const std::optional<Tensor>* bias = nullptr;
  float* out;
};

// Multiplies the block's normalised input by each matrix.
void ProjectIn(std::initializer_list<BlockProduct> outputs, const BlockCall& call);

// Makes the block's result from `x`.
void ProjectOut(const Projection& projection, const float* x, const BlockCall& call);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_PROJECTIONS_H_
