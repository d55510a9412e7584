// The CPU's order of bytes in a KV page: for each KV head, its values and then its keys.
#ifndef PLIMSOLL_KERNELS_CPU_KV_PAGE_H_
#define PLIMSOLL_KERNELS_CPU_KV_PAGE_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cpu/kernel_table.h"
#include "kernels/operations.h"

namespace plimsoll::cpu {

// One block of each key of a page, turned so that a vector runs across positions.
template <typename Block, bool kQuantized = Block::kQuantized>
struct KeyBlocks {
  Block positions[kPageTokens];
};

template <typename Block>
struct KeyBlocks<Block, true> {
  static constexpr int kBytes = sizeof(Block) - sizeof(uint16_t);

  uint16_t scales[kPageTokens];
  uint8_t bytes[kBytes][kPageTokens];  // What follows the scale in each block.
};

// One KV head's part of a page.
template <typename Block>
struct HeadPage {
  [[gnu::always_inline]] HeadPage(const KvCache& cache, int64_t page, int kv_head)
      : blocks(cache.head_dim / Block::kValues),
        values(reinterpret_cast<Block*>(cache.pages) +
               (page * cache.kv_heads + kv_head) * 2 * kPageTokens * blocks),
        keys(reinterpret_cast<KeyBlocks<Block>*>(values + kPageTokens * blocks)) {}

  int blocks;              // In one key or value.
  Block* values;           // [kPageTokens, blocks]. Reading a little past them is safe.
  KeyBlocks<Block>* keys;  // [blocks]
};

// Applies RoPE to a token's queries and keys, and writes its keys and values into the cache.
void RotateAndStore(const KernelTable& kernels, const QkvArgs& args, int token);

}  // namespace plimsoll::cpu

#endif  // PLIMSOLL_KERNELS_CPU_KV_PAGE_H_
