#ifndef PLIMSOLL_KERNELS_BLOCK_KIND_H_
#define PLIMSOLL_KERNELS_BLOCK_KIND_H_

namespace plimsoll {

// Types of one kind are packed and multiplied by the same code.
enum class BlockKind {
  kFloat,     // kernels/blocks.h
  kQuants,    // The same
  kCodebook,  // kernels/codebook_blocks.h
  kFp4,       // kernels/minifloat_blocks.h
  kFp8,       // The same
};

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_BLOCK_KIND_H_
