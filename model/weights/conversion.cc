#include "model/weights/conversion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "base/half.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr int kBlock = 32;
constexpr float kLargestF16 = 65504;

using Block = std::array<float, kBlock>;

template <float (*kWiden)(uint16_t)>
void WidenHalves(std::span<const std::byte> stored, std::span<float> values) {
  for (size_t first = 0; first < values.size(); first += kBlock) {
    // Loops of a fixed length over local arrays are compiled to vector code, here and below.
    std::array<uint16_t, kBlock> halves{};
    Block block;
    const size_t count = std::min<size_t>(kBlock, values.size() - first);
    std::memcpy(halves.data(), &stored[2 * first], 2 * count);
    for (int i = 0; i < kBlock; ++i) block[i] = kWiden(halves[i]);
    std::memcpy(&values[first], block.data(), sizeof(float) * count);
  }
}

// Compared as integers, which vectorises and lets a NaN win.
float LargestMagnitude(const Block& values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, BitCast<int32_t>(std::abs(value)));
  return BitCast<float>(largest);
}

// Writes the scale, and returns what turns a value into steps of it.
float WriteScale(float scale, std::byte* block) {
  const uint16_t half = FloatToF16(scale);
  std::memcpy(block, &half, sizeof(half));
  return std::abs(scale) < std::numeric_limits<float>::min() ? 0 : 1 / scale;
}

void WriteQ8Block(const Block& values, float magnitude, std::byte* block) {
  const float inverse = WriteScale(magnitude / 127, block);
  std::array<int8_t, kBlock> codes;
  for (int i = 0; i < kBlock; ++i) {
    // Halves round away from zero. std::round would be a call for each value.
    const float steps = values[i] * inverse;
    codes[i] = static_cast<int8_t>(static_cast<int>(2 * steps) - static_cast<int>(steps));
  }
  std::memcpy(block + 2, codes.data(), sizeof(codes));
}

void WriteQ4Block(const Block& values, float magnitude, std::byte* block) {
  const float extreme =
      *std::ranges::find(values, magnitude, [](float value) { return std::abs(value); });
  const float inverse = WriteScale(extreme / -8, block);
  const auto code = [&](int i) {
    return std::min(15, static_cast<int>(values[i] * inverse + 8.5f));
  };
  std::array<uint8_t, kBlock / 2> codes;
  for (int i = 0; i < kBlock / 2; ++i) codes[i] = code(i) | code(i + kBlock / 2) << 4;
  std::memcpy(block + 2, codes.data(), sizeof(codes));
}

}  // namespace

void Widen(TensorType type, std::span<const std::byte> stored, std::span<float> values) {
  if (type == TensorType::kF32) {
    std::memcpy(values.data(), stored.data(), values.size_bytes());
  } else if (type == TensorType::kF16) {
    WidenHalves<F16ToFloat>(stored, values);
  } else {
    WidenHalves<Bf16ToFloat>(stored, values);
  }
}

absl::Status Narrow(TensorType type, std::span<const float> values, std::span<std::byte> stored) {
  if (type == TensorType::kF32) {
    std::memcpy(stored.data(), values.data(), values.size_bytes());
    return absl::OkStatus();
  }
  if (InfoOf(type).block_values == 1) {
    for (size_t i = 0; i < values.size(); ++i) {
      const uint16_t half =
          type == TensorType::kF16 ? FloatToF16(values[i]) : FloatToBf16(values[i]);
      std::memcpy(&stored[2 * i], &half, sizeof(half));
    }
    return absl::OkStatus();
  }
  const bool is_q8 = type == TensorType::kQ8_0;
  const float limit = kLargestF16 * (is_q8 ? 127.0f : 8.0f);
  const int block_bytes = InfoOf(type).block_bytes;
  for (size_t i = 0; i < values.size() / kBlock; ++i) {
    Block block;
    std::copy_n(&values[i * kBlock], kBlock, block.begin());
    const float magnitude = LargestMagnitude(block);
    if (std::isnan(magnitude) || magnitude > limit) {
      return InvalidArgument("it has a weight of size {}, which {} cannot hold", magnitude,
                             InfoOf(type).name);
    }
    (is_q8 ? WriteQ8Block : WriteQ4Block)(block, magnitude, &stored[i * block_bytes]);
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
