#include "tests/kernels/cuda/intrinsics_model.h"

#include <numeric>

#include "base/half.h"

namespace plimsoll::cuda {
namespace model {
namespace {

constexpr int kLanes = 32;

float HalfOf(TensorType type, uint32_t pair, int half) {
  const auto bits = static_cast<uint16_t>(pair >> (16 * half));
  return type == TensorType::kBF16 ? Bf16ToFloat(bits) : F16ToFloat(bits);
}

struct ShuffleOperands {
  uint64_t in, out;
  int mask;
};

void RunShuffle(void* const* lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto& mine = *static_cast<ShuffleOperands*>(lanes[lane]);
    mine.out = static_cast<ShuffleOperands*>(lanes[lane ^ mine.mask])->in;
  }
}

struct MmaOperands {
  TensorType type;
  float* c;
  const uint32_t* a;
  uint32_t b[2];
};

// Element i of a lane's fragments, as the PTX ISA places them for mma.m16n8k16 on 16-bit floats.
void RunMma(void* const* lanes) {
  float a[16][16], b[16][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& mine = *static_cast<MmaOperands*>(lanes[lane]);
    const int group = lane / 4, in_group = lane % 4;
    for (int i = 0; i < 8; ++i) {
      const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
      a[row][in_group * 2 + i % 2 + (i >= 4 ? 8 : 0)] = HalfOf(mine.type, mine.a[i / 2], i % 2);
    }
    for (int i = 0; i < 4; ++i) {
      b[in_group * 2 + i % 2 + (i >= 2 ? 8 : 0)][group] = HalfOf(mine.type, mine.b[i / 2], i % 2);
    }
  }
  float product[16][8] = {};
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) product[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* c = static_cast<MmaOperands*>(lanes[lane])->c;
    for (int i = 0; i < 4; ++i) c[i] += product[lane / 4 + (i >= 2 ? 8 : 0)][lane % 4 * 2 + i % 2];
  }
}

// The same for mma.m16n8k8, which has one register of `b` and two of `a`.
void RunMmaK8(void* const* lanes) {
  float a[16][8], b[8][8];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& mine = *static_cast<MmaOperands*>(lanes[lane]);
    const int group = lane / 4, in_group = lane % 4;
    for (int i = 0; i < 4; ++i) {
      a[i < 2 ? group : group + 8][in_group * 2 + i % 2] = HalfOf(mine.type, mine.a[i / 2], i % 2);
    }
    for (int i = 0; i < 2; ++i) b[in_group * 2 + i][group] = HalfOf(mine.type, mine.b[0], i);
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    float* c = static_cast<MmaOperands*>(lanes[lane])->c;
    for (int i = 0; i < 4; ++i) {
      for (int k = 0; k < 8; ++k) {
        c[i] += a[lane / 4 + (i >= 2 ? 8 : 0)][k] * b[k][lane % 4 * 2 + i % 2];
      }
    }
  }
}

struct Int8Operands {
  int* c;
  int8_t a[16], b[8];  // A register's lowest byte is its first element.
};

// The same for mma.m16n8k16 and mma.m16n8k32 on signed bytes.
template <int kDepth>
void RunInt8Mma(void* const* lanes) {
  int16_t a[16][kDepth], b_columns[8][kDepth];
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& mine = *static_cast<Int8Operands*>(lanes[lane]);
    const int group = lane / 4, in_group = lane % 4;
#pragma GCC unroll 16
    for (int i = 0; i < kDepth / 2; ++i) {
      const int row = i < 4 || (i >= 8 && i < 12) ? group : group + 8;
      a[row][in_group * 4 + i % 4 + (i >= 8 ? 16 : 0)] = mine.a[i];
    }
#pragma GCC unroll 8
    for (int i = 0; i < kDepth / 4; ++i) {
      b_columns[group][in_group * 4 + i % 4 + (i >= 4 ? 16 : 0)] = mine.b[i];
    }
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    int* c = static_cast<Int8Operands*>(lanes[lane])->c;
    for (int i = 0; i < 4; ++i) {
      const int16_t* row = a[lane / 4 + (i >= 2 ? 8 : 0)];
      c[i] = std::inner_product(row, row + kDepth, b_columns[lane % 4 * 2 + i % 2], c[i]);
    }
  }
}

template <int kDepth>
void Int8Mma(int (&c)[4], const uint32_t (&a)[kDepth / 8], const uint32_t (&b)[kDepth / 16]) {
  if (Limits().architecture < 75) Fail("the card lacks its mma");
  Int8Operands operands{c};
  std::memcpy(operands.a, a, sizeof(a));
  std::memcpy(operands.b, b, sizeof(b));
  RunInWarp(RunInt8Mma<kDepth>, &operands);
}

struct MatrixOperands {
  bool transposed;
  uint32_t* out;
  const uint16_t* row;
};

void RunLoadMatrices(void* const* lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& mine = *static_cast<MatrixOperands*>(lanes[lane]);
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto at = [&](int row, int column) -> uint32_t {
        if (mine.transposed) std::swap(row, column);
        return static_cast<MatrixOperands*>(lanes[8 * matrix + row])->row[column];
      };
      mine.out[matrix] = at(lane / 4, lane % 4 * 2) | at(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

}  // namespace

uint32_t PackPair(TensorType type, float low, float high) {
  if (type == TensorType::kBF16) return FloatToBf16(low) | uint32_t{FloatToBf16(high)} << 16;
  return FloatToF16(low) | uint32_t{FloatToF16(high)} << 16;
}

void Mma(TensorType type, float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (Limits().architecture < (type == TensorType::kBF16 ? 80 : 75)) Fail("the card lacks its mma");
  MmaOperands operands{type, c, a, {b0, b1}};
  RunInWarp(RunMma, &operands);
}

void LoadMatrices(bool transposed, uint32_t (&out)[4], const void* shared_row) {
  if (Limits().architecture < 75) Fail("the card lacks ldmatrix");
  RequireAligned(shared_row, 16);
  RequireShared(shared_row, 16);
  MatrixOperands operands{transposed, out, static_cast<const uint16_t*>(shared_row)};
  RunInWarp(RunLoadMatrices, &operands);
}

uint64_t ShuffleXor(uint64_t bits, int mask) {
  ShuffleOperands operands{bits, 0, mask};
  RunInWarp(RunShuffle, &operands);
  return operands.out;
}

}  // namespace model

int Dp4a(uint32_t a, uint32_t b, int sum) {
  for (int i = 0; i < 4; ++i, a >>= 8, b >>= 8) {
    sum += static_cast<int8_t>(a) * static_cast<int8_t>(b);
  }
  return sum;
}

void MmaF16K8(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  if (model::Limits().architecture < 75) model::Fail("the card lacks its mma");
  const uint32_t a[] = {a0, a1};
  model::MmaOperands operands{TensorType::kF16, c, a, {b}};
  model::RunInWarp(model::RunMmaK8, &operands);
}

void MmaInt8(int (&c)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  model::Int8Mma<16>(c, {a0, a1}, {b});
}

void MmaInt8(int (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if (model::Limits().architecture >= 80) return model::Int8Mma<32>(c, a, {b0, b1});
  MmaInt8(c, a[0], a[1], b0);
  MmaInt8(c, a[2], a[3], b1);
}

uint32_t RescalePair(uint32_t pair, uint32_t zero, uint32_t scale, uint32_t offset) {
  const auto rescale = [&](int half) {
    const auto of = [=](uint32_t word) { return model::HalfOf(TensorType::kF16, word, half); };
    return F16ToFloat(FloatToF16(of(pair) - of(zero))) * of(scale) + of(offset);
  };
  return model::PackPair(TensorType::kF16, rescale(0), rescale(1));
}

}  // namespace plimsoll::cuda
