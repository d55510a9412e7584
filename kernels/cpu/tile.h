// What the operations with matrix products are built from.
#ifndef PLIMSOLL_KERNELS_CPU_TILE_H_
#define PLIMSOLL_KERNELS_CPU_TILE_H_

#include <algorithm>
#include <cstring>

#include "absl/types/span.h"
#include "kernels/cpu/footprint.h"
#include "kernels/cpu/operations.h"

namespace plimsoll::cpu {

// A panel is unpacked once for this many tokens, whose sums fill half of a first-level cache.
inline constexpr int kTaskTokens = 128;

inline int PanelsOf(const Matrix& matrix) { return CeilDiv(matrix.rows, kPanelRows); }

// Puts rows of `x` into the workspace, in the forms that these matrices read. They have the same
// columns in the same order. With `rows` null the rows are the first `count`.
inline Activations Prepare(const Context& context, const float* x, const int32_t* rows, int count,
                           const RmsNorm& norm, absl::Span<const Matrix* const> matrices) {
  const Matrix& first = *matrices.front();
  const int columns = first.columns;
  Activations out = {.num_tokens = count, .columns = columns};
  auto* floats = reinterpret_cast<float*>(context.workspace);
  for (const Matrix* matrix : matrices) {
    if (!TakesInt8Inputs(matrix->type)) {
      out.floats = floats;
    } else {
      out.slices = reinterpret_cast<QuantizedSlice*>(floats + ActivationFloats(count, columns));
    }
  }
  context.pool.Run(count, [&](int token) {
    const int64_t row = rows != nullptr ? rows[token] : token;
    context.kernels.prepare(x + row * columns, norm, first.column_order, out, token);
  });
  return out;
}

struct TokenRange {
  int first;
  int count;
};

// Calls task(panel, tokens) for each panel and each block of tokens. A thread moves along the
// panels, so its weights are one stream and its tokens stay in the cache.
template <typename Task>
void ForEachTile(const Context& context, int panels, int num_tokens, const Task& task) {
  context.pool.Run(CeilDiv(num_tokens, kTaskTokens) * panels, [&](int index) {
    const int first = index / panels * kTaskTokens;
    task(index % panels, TokenRange{first, std::min(kTaskTokens, num_tokens - first)});
  });
}

// The products of one panel with a block of tokens, bias included.
class Tile {
 public:
  Tile(const KernelTable& kernels, const Matrix& matrix, int panel, const Activations& x,
       TokenRange tokens)
      : tokens_(tokens),
        first_row_(panel * kPanelRows),
        rows_(std::min(kPanelRows, matrix.rows - first_row_)) {
    std::fill_n(sums_, tokens.count * kPanelRows, 0.0f);
    kernels.multiply(matrix, panel, x, tokens.first, tokens.count, sums_);
    if (matrix.bias == nullptr) return;
    for (int token = 0; token < tokens.count; ++token) {
      Add(matrix.bias + first_row_, sums_ + token * kPanelRows);
    }
  }

  // What WriteTo wrote.
  Tile(const float* from, int rows, int panel, TokenRange tokens)
      : tokens_(tokens),
        first_row_(panel * kPanelRows),
        rows_(std::min(kPanelRows, rows - first_row_)) {
    std::fill_n(sums_, tokens.count * kPanelRows, 0.0f);
    for (int token = 0; token < tokens.count; ++token) {
      Add(from + int64_t{tokens.first + token} * rows + first_row_, sums_ + token * kPanelRows);
    }
  }

  // Becomes activation(this) * up.
  void Gate(const KernelTable& kernels, Activation activation, const Tile& up,
            Clamping clamping = {}) {
    const int count = tokens_.count * kPanelRows;
    if (clamping.limit > 0) return kernels.activate_clamped(clamping, sums_, up.sums_, count);
    kernels.activate(activation, sums_, up.sums_, count);
  }

  void SoftCap(const KernelTable& kernels, float cap) {
    kernels.soft_cap(cap, sums_, tokens_.count * kPanelRows);
  }

  // `out` is the whole result, with tokens `stride` floats apart.
  void WriteTo(float* out, int64_t stride, bool accumulate = false) const {
    for (int token = 0; token < tokens_.count; ++token) {
      float* to = out + (tokens_.first + token) * stride + first_row_;
      if (accumulate) {
        Add(sums_ + token * kPanelRows, to);
      } else if (rows_ == kPanelRows) {  // A copy of a fixed size needs no call.
        std::memcpy(to, sums_ + token * kPanelRows, sizeof(float) * kPanelRows);
      } else {
        std::copy_n(sums_ + token * kPanelRows, rows_, to);
      }
    }
  }

 private:
  void Add(const float* from, float* to) const {
    for (int row = 0; row < rows_; ++row) to[row] += from[row];
  }

  alignas(64) float sums_[kTaskTokens * kPanelRows];
  TokenRange tokens_;
  int first_row_;
  int rows_;
};

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_TILE_H_
