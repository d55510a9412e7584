#include "kernels/cpu/kv_page.h"

#include <cmath>

#include "kernels/blocks.h"
#include "kernels/kv_block.h"

namespace plimsoll::cpu {
namespace {

struct Rotation {
  float cosines[kMaxHeadDim / 2];
  float sines[kMaxHeadDim / 2];
};

void NormalizeHeads(const KernelTable& kernels, const QkvArgs& args, const float* gain,
                    float* heads, int width) {
  const int dim = args.cache.head_dim;
  for (float* head = heads; gain != nullptr && head < heads + width; head += dim) {
    const float factor = kernels.norm_factor(head, dim, args.norm.epsilon);
    for (int i = 0; i < dim; ++i) head[i] = head[i] * factor * gain[i];
  }
}

void RotateHeads(const QkvArgs& args, const Rotation& rotation, float* heads, int width) {
  const int pairs = args.rope_dims / 2;
  const bool adjacent = args.rope_pairs == RopePairs::kAdjacent;
  const int stride = adjacent ? 2 : 1;
  const int partner = adjacent ? 1 : pairs;
  for (float* head = heads; head < heads + width; head += args.cache.head_dim) {
    for (int i = 0; i < pairs; ++i) {
      const float first = head[i * stride];
      const float second = head[i * stride + partner];
      head[i * stride] = first * rotation.cosines[i] - second * rotation.sines[i];
      head[i * stride + partner] = first * rotation.sines[i] + second * rotation.cosines[i];
    }
  }
}

template <typename Block>
void Store(const HeadPage<Block>& page, int offset, const float* key, const float* value) {
  for (int index = 0; index < page.blocks; ++index) {
    page.values[offset * page.blocks + index] = KvBlockFrom<Block>(value + index * Block::kValues);
    const Block block = KvBlockFrom<Block>(key + index * Block::kValues);
    KeyBlocks<Block>& keys = page.keys[index];
    if constexpr (Block::kQuantized) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(&block) + sizeof(block.scale);
      keys.scales[offset] = block.scale;
      for (int i = 0; i < keys.kBytes; ++i) keys.bytes[i][offset] = bytes[i];
    } else {
      keys.positions[offset] = block;
    }
  }
}

}  // namespace

void RotateAndStore(const KernelTable& kernels, const QkvArgs& args, int token) {
  const Batch& batch = args.batch;
  const int position = batch.positions[token];
  Rotation rotation;
  for (int i = 0; i < args.rope_dims / 2; ++i) {
    // The angle is rounded to a float, as it was when the model was trained.
    const float angle = static_cast<float>(position) * args.rope_frequencies[i];
    rotation.cosines[i] = std::cos(angle) * args.rope_magnitude;
    rotation.sines[i] = std::sin(angle) * args.rope_magnitude;
  }
  float* queries = args.queries + int64_t{token} * args.query.rows;
  float* keys = args.keys + int64_t{token} * args.key.rows;
  float* values = args.values + int64_t{token} * args.value.rows;
  NormalizeHeads(kernels, args, args.query_gain, queries, args.query.rows);
  NormalizeHeads(kernels, args, args.key_gain, keys, args.key.rows);
  for (int first = 0; args.normalises_values && first < args.value.rows;
       first += args.cache.head_dim) {
    const float factor =
        kernels.norm_factor(values + first, args.cache.head_dim, args.norm.epsilon);
    for (int i = 0; i < args.cache.head_dim; ++i) values[first + i] *= factor;
  }
  RotateHeads(args, rotation, queries, args.query.rows);
  RotateHeads(args, rotation, keys, args.key.rows);

  const int32_t* pages = batch.page_table + int64_t{batch.slots[token]} * batch.pages_per_slot;
  VisitKvBlock(args.cache.type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    for (int head = 0; head < args.cache.kv_heads; ++head) {
      const int first = head * args.cache.head_dim;
      Store(HeadPage<Block>(args.cache, pages[position / kPageTokens], head),
            position % kPageTokens, keys + first, values + first);
    }
  });
}

}  // namespace plimsoll::cpu
