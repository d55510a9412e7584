#include "kernels/check/random_weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/blocks.h"

namespace plimsoll {
namespace {

template <typename Block>
void SetFactor(Block& block, uint16_t factor) {
  if constexpr (Block::kType == TensorType::kIQ1_M) {
    for (int i = 0; i < 4; ++i) block.codes[i] = (block.codes[i] & 0xfff) | factor >> 4 * i << 12;
  } else {
    block.scale = factor;
  }
}

// Gives a block of random bits the scales for values of at most about `size`, which has a sign.
template <typename Block>
void SetScales(Random& random, float size, Block& block) {
  if constexpr (Block::kKind == BlockKind::kCodebook) {
    constexpr CodebookFormat kFormat = Block::kFormat;
    const int top_level = kFormat.Level(kFormat.entry_values == 4 ? 7 : 2, false);
    SetFactor(block, FloatToF16(size / kFormat.unit /
                                static_cast<float>(top_level << kFormat.scale_bits) / 1.5f));
  } else if constexpr (Block::kType == TensorType::kMXFP4) {
    block.exponent = static_cast<uint8_t>(BitCast<uint32_t>(size / 6) >> 23);
  } else if constexpr (Block::kType == TensorType::kNVFP4) {
    const int most = (FloatToF16(std::abs(size) / 6 / kE4m3OverF16) >> 7) + 2;
    for (uint8_t& scale : block.scales) scale = std::max(0, most - scale % 4);
  } else if constexpr (Block::kKind == BlockKind::kFp8) {
    block.factor = size / 256;
  } else {
    constexpr float kMiddle = Block::kHasLevels ? 128 : 1 << (Block::kBits - 1);
    constexpr float kTypicalGroupScale = std::min(64, 1 << Block::kGroupBits);
    const float scale = size / (kMiddle * kTypicalGroupScale);
    const float offset =
        scale * kMiddle * (1 + std::uniform_real_distribution<float>(-1, 1)(random) / 4);
    block.scale = FloatToF16(scale);
    if constexpr (requires { block.offset; }) block.offset = FloatToF16(-offset);
    if constexpr (requires { block.minimum; }) block.minimum = FloatToF16(offset);
  }
}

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
    SetScales(random, value + std::copysign(rms, value), block);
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

float MatrixScaleFor(TensorType type, int number) {
  constexpr float kScales[] = {0.75f, 1.25f, 0.5f};
  return HasMatrixScale(type) ? kScales[number % 3] : 1;
}

}  // namespace plimsoll
