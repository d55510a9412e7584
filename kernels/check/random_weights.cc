#include "kernels/check/random_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/blocks.h"

namespace plimsoll {
namespace {

template <typename Block>
Block RandomBlock(Random& random, float rms) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  const float value = uniform(random) * std::sqrt(3.0f) * rms;
  if constexpr (Block::kType == TensorType::kF32) {
    return {{}, value};
  } else if constexpr (!Block::kQuantized) {
    return Block::From(&value);
  } else {
    uint64_t bits[CeilDiv(sizeof(Block), sizeof(uint64_t))];
    for (uint64_t& word : bits) word = random();
    Block block;
    std::memcpy(static_cast<void*>(&block), bits, sizeof(block));
    constexpr float kMiddle = Block::kHasLevels ? 128 : 1 << (Block::kBits - 1);
    constexpr float kTypicalGroupScale = std::min(64, 1 << Block::kGroupBits);
    const float scale = (value + std::copysign(rms, value)) / (kMiddle * kTypicalGroupScale);
    const float offset = scale * kMiddle * (1 + uniform(random) / 4);
    block.scale = FloatToF16(scale);
    if constexpr (requires { block.offset; }) block.offset = FloatToF16(-offset);
    if constexpr (requires { block.minimum; }) block.minimum = FloatToF16(offset);
    return block;
  }
}

}  // namespace

std::vector<float> RandomFloats(Random& random, size_t count, float rms) {
  std::vector<float> values(count);
  for (float& value : values) value = RandomBlock<BlockF32>(random, rms).value;
  return values;
}

std::vector<std::byte> RandomWeights(Random& random, TensorType type, int rows, int columns) {
  std::vector<std::byte> bytes(rows * RowBytes(type, columns));
  const float rms = 1 / std::sqrt(static_cast<float>(columns));
  VisitBlock(type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Block)) {
      const auto block = RandomBlock<Block>(random, rms);
      std::memcpy(&bytes[offset], &block, sizeof(block));
    }
  });
  return bytes;
}

}  // namespace plimsoll
