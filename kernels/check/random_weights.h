#ifndef PLIMSOLL_KERNELS_CHECK_RANDOM_WEIGHTS_H_
#define PLIMSOLL_KERNELS_CHECK_RANDOM_WEIGHTS_H_

#include <cstddef>
#include <random>
#include <vector>

#include "model/tensor_type.h"

namespace plimsoll {

using Random = std::mt19937_64;

// Uniform, with a mean of 0 and this root mean square.
std::vector<float> RandomFloats(Random& random, size_t count, float rms = 1);

// A matrix in the file's format. Every bit of the quants and group scales is random, and inputs of
// size 1 give products of about size 1.
std::vector<std::byte> RandomWeights(Random& random, TensorType type, int rows, int columns);

// A Matrix::scale for matrix `number` of a stack. It changes no weight's precision.
float MatrixScaleFor(TensorType type, int number);

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_RANDOM_WEIGHTS_H_
