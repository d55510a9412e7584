#ifndef PLIMSOLL_KERNELS_CPU_SIMD_MAKE_TABLE_H_
#define PLIMSOLL_KERNELS_CPU_SIMD_MAKE_TABLE_H_

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/attention.h"
#include "kernels/cpu/simd/delta_net.h"
#include "kernels/cpu/simd/expanded_product.h"
#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/integer_product.h"
#include "kernels/cpu/simd/row_attention.h"
#include "kernels/cpu/simd/rows.h"

namespace plimsoll::cpu {

template <typename V>
void Multiply(const Matrix& matrix, int panel, const Activations& x, int first_token,
              int num_tokens, float* sums) {
  VisitBlock(matrix.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    const Packed<Block>* blocks = PanelOf<Block>(matrix, panel);
    if constexpr (Block::kKind == BlockKind::kQuants) {
      MultiplyIntegerPanel<V>(blocks, x, first_token, num_tokens, sums);
    } else if constexpr (Block::kKind == BlockKind::kFp8) {
      MultiplyFp8Panel<V>(blocks, x, first_token, num_tokens, sums);
    } else if constexpr (Block::kQuantized) {
      MultiplyExpandedPanel<V>(blocks, x, first_token, num_tokens, sums);
    } else {
      MultiplyFloatPanel<V>(reinterpret_cast<const Block*>(blocks), x, first_token, num_tokens,
                            sums);
    }
  });
}

// Every kernel over the vector layer V, which kernels/cpu/simd/vector.h describes.
template <typename V>
consteval KernelTable MakeKernelTable(const char* name) {
  return {name,         Prepare<V>,        Multiply<V>, Activate<V>,  ActivateClamped<V>,
          GateToken<V>, SoftCap<V>,        DeltaNet<V>, DotFloats<V>, NormFactor<V>,
          Attend<V>,    MergeAttention<V>, FindPeak<V>, SumExp<V>,    AttendRows<V>,
          WidenRow<V>};
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_SIMD_MAKE_TABLE_H_
