// The operations in plain double precision, as kernels/operations.h words them.
#ifndef PLIMSOLL_TESTS_KERNELS_REFERENCE_H_
#define PLIMSOLL_TESTS_KERNELS_REFERENCE_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/shapes.h"
#include "model/operator_options.h"

namespace plimsoll::reference {

using Vector = std::vector<double>;
using Rows = std::vector<Vector>;

Rows ToRows(std::span<const float> values, int width);
std::vector<float> Flatten(const Rows& rows);

// The largest difference; infinite if the shapes differ or there is a NaN.
double Distance(const Rows& actual, const Rows& expected);

Rows Normalize(Rows x, std::span<const float> gain, double epsilon);
// `bias` may be empty.
Rows Multiply(const Rows& weights, std::span<const float> bias, const Rows& x);
Rows Add(Rows a, const Rows& b);
Rows Gate(Rows gate, const Rows& up, Activation activation = Activation::kSilu);
Rows NormalizeHeads(Rows x, std::span<const float> gain, double epsilon);

void Rotate(Vector& heads, int head_dim, RopePairs pairs, std::span<const float> frequencies,
            int position, double magnitude = 1);

struct Heads {
  int heads;
  int head_dim;
  int group_size = 1;
  int group_offset = 0;

  constexpr int kv_heads() const { return (heads + group_offset + group_size - 1) / group_size; }
  constexpr int width() const { return heads * head_dim; }
  constexpr int kv_width() const { return kv_heads() * head_dim; }
};

// One token's attention over all of `keys` and `values`, a row for each position.
Vector Attend(const Heads& shape, double scale, const Vector& query, std::span<const Vector> keys,
              std::span<const Vector> values);

Vector LogSoftmax(Vector logits);
// Steps 2 and 3 of SampleArgs. A token that is filtered out gets minus infinity. `history` may be
// empty.
Vector Adjust(Vector logits, const SampleSettings& settings, std::span<const uint16_t> history,
              std::span<const LogitBias> biases);
// Step 4.
int Sample(const Vector& adjusted, const SampleSettings& settings);
// Tokens from the largest logit down, the lowest id first among equals.
std::vector<int> Ranking(const Vector& logits);

}  // namespace plimsoll::reference

#endif  // PLIMSOLL_TESTS_KERNELS_REFERENCE_H_
