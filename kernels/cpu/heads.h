// On the CPU a strip of a RowCache is its rows one after another, each as whole blocks.

#ifndef PLIMSOLL_KERNELS_CPU_HEADS_H_
#define PLIMSOLL_KERNELS_CPU_HEADS_H_

#include "kernels/cpu/kernel_table.h"
#include "kernels/row_operations.h"

namespace plimsoll::cpu {

// Normalises a head in place, unless the gain is null, and turns it unless `rope` is null.
void FinishHead(const KernelTable& kernels, const RmsNorm& norm, const Turning* rope, int position,
                int dim, float* head);

// Encodes values as one of kKvTypes.
void NarrowRow(TensorType type, const float* values, int count, std::byte* row);

inline int PageAt(const Batch& batch, int token, int position) {
  return batch
      .page_table[int64_t{batch.slots[token]} * batch.pages_per_slot + position / kPageTokens];
}

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_HEADS_H_
