#include "model/weights/scaled_reader.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "base/arithmetic.h"
#include "base/half.h"
#include "base/status.h"
#include "kernels/minifloat_blocks.h"
#include "model/weights/conversion.h"
#include "model/weights/extent.h"

namespace plimsoll {
namespace {

constexpr int kZerosPerWord = 8;
constexpr uint8_t kE4m3Nan = 0x7f;

// From bytes that hold codes 2j and 2j + 1, to those that hold j and j + kCodes / 2.
template <int kCodes>
void DealNibbles(const uint8_t* codes, uint8_t* out) {
  std::array<uint8_t, kCodes / 2> dealt;
  for (int i = 0; i < kCodes / 4; ++i) {
    const uint8_t early = codes[i], late = codes[i + kCodes / 4];
    dealt[2 * i] = (early & 15) | late << 4;
    dealt[2 * i + 1] = early >> 4 | (late & 0xf0);
  }
  std::memcpy(out, dealt.data(), sizeof(dealt));
}

void PutHalf(float value, uint8_t* out) {
  const uint16_t half = FloatToF16(value);
  std::memcpy(out, &half, sizeof(half));
}

class ScaledPieceReader {
 public:
  ScaledPieceReader(const ScaledMatrix& matrix, const TensorPiece& piece)
      : matrix_(matrix),
        piece_(piece),
        rows_{matrix.first_row + piece.rows.begin, matrix.first_row + piece.rows.end},
        groups_(InUnits(piece.columns, matrix.group_columns)) {}

  // The codes, the scales and any zero points.
  std::vector<Extent> Extents() const {
    const int per_byte = 8 / matrix_.bits, columns = piece_.tensor->columns;
    const int groups = CeilDiv(columns, matrix_.group_columns);
    std::vector<Extent> extents = {Joined(Rectangle(matrix_.codes, 1, columns / per_byte, rows_,
                                                    InUnits(piece_.columns, per_byte))),
                                   Joined(Rectangle(matrix_.scales, matrix_.ScaleBytes(), groups,
                                                    InUnits(rows_, matrix_.group_rows), groups_))};
    if (matrix_.zeros) {
      extents.push_back(Joined(Rectangle(*matrix_.zeros, sizeof(uint32_t), groups,
                                         InUnits(rows_, kZerosPerWord), groups_)));
    }
    return extents;
  }

  absl::Status Read(const Model& model, std::span<std::byte> out) {
    const std::vector<Extent> extents = Extents();
    RETURN_IF_ERROR(ReadAll(model, extents[0], codes_));
    RETURN_IF_ERROR(ReadAll(model, extents[1], scale_bytes_));
    if (matrix_.zeros) RETURN_IF_ERROR(ReadAll(model, extents[2], zeros_));
    if (matrix_.scale_type) {
      scales_.resize(scale_bytes_.size() / matrix_.ScaleBytes());
      Widen(*matrix_.scale_type, std::as_bytes(std::span(scale_bytes_)), scales_);
    }
    RETURN_IF_ERROR(CheckNumbers());
    const TensorTypeInfo& type = InfoOf(piece_.tensor->type);
    if (matrix_.is_e4m3 && type.type != TensorType::kFP8) return Requantize(out);
    const uint8_t* codes = codes_.data();
    auto* block = reinterpret_cast<uint8_t*>(out.data());
    for (int row = rows_.begin; row < rows_.end; ++row) {
      for (int column = piece_.columns.begin; column < piece_.columns.end;
           column += type.block_values) {
        WriteBlock(row, column / matrix_.group_columns - groups_.begin, codes, block);
        codes += type.block_values * matrix_.bits / 8;
        block += type.block_bytes;
      }
    }
    return absl::OkStatus();
  }

 private:
  template <typename T>
  static absl::Status ReadAll(const Model& model, const Extent& extent, std::vector<T>& out) {
    out.resize(extent.count * extent.bytes / sizeof(T));
    return ReadExtent(model, extent, std::as_writable_bytes(std::span(out)));
  }

  // The kernels would take each of these for an ordinary number.
  absl::Status CheckNumbers() const {
    const TensorType type = piece_.tensor->type;
    if (matrix_.is_e4m3) {
      for (const int code : {int{kE4m3Nan}, 0x80 | kE4m3Nan}) {
        if (std::memchr(codes_.data(), code, codes_.size()) == nullptr) continue;
        return InvalidArgument("it has a weight that is not a number; the checkpoint is damaged");
      }
    }
    if (type == TensorType::kNVFP4 && std::ranges::max(scale_bytes_) >= kE4m3Nan) {
      return InvalidArgument(
          "it has a scale that is negative or not a number; the checkpoint is damaged");
    }
    return absl::OkStatus();
  }

  // Into a table of the piece's groups that has a line for every `rows_each` rows.
  size_t IndexOf(int row, int rows_each, int group) const {
    return static_cast<size_t>(row / rows_each - rows_.begin / rows_each) * groups_.size() + group;
  }

  float Fp8Factor(size_t scale) const {
    return matrix_.scale_type ? scales_[scale] : std::ldexp(1.0f, scale_bytes_[scale] - 127);
  }

  absl::Status Requantize(std::span<std::byte> out) const {
    const TensorType type = piece_.tensor->type;
    std::vector<float> values(piece_.columns.size());
    const int64_t row_bytes = RowBytes(type, std::ssize(values));
    const uint8_t* code = codes_.data();
    for (int row = rows_.begin; row < rows_.end; ++row, out = out.subspan(row_bytes)) {
      for (int i = 0; i < std::ssize(values); ++i) {
        const int group = (piece_.columns.begin + i) / matrix_.group_columns - groups_.begin;
        values[i] = E4m3ToFloat(*code++) * Fp8Factor(IndexOf(row, matrix_.group_rows, group));
      }
      RETURN_IF_ERROR(Narrow(type, values, out.first(row_bytes)));
    }
    return absl::OkStatus();
  }

  // kernels/blocks.h has the layouts.
  void WriteBlock(int row, int group, const uint8_t* codes, uint8_t* block) const {
    const size_t scale = IndexOf(row, matrix_.group_rows, group);
    switch (piece_.tensor->type) {
      case TensorType::kQ4_0:
        PutHalf(scales_[scale], block);
        return DealNibbles<32>(codes, block + 2);
      case TensorType::kQ4_1: {
        const uint32_t zero =
            zeros_[IndexOf(row, kZerosPerWord, group)] >> row % kZerosPerWord * 4 & 15;
        PutHalf(scales_[scale], block);
        PutHalf(-scales_[scale] * static_cast<float>(zero), block + 2);
        return DealNibbles<32>(codes, block + 4);
      }
      case TensorType::kQ8_0:
        PutHalf(scales_[scale], block);
        for (int i = 0; i < 32; ++i) block[2 + i] = codes[i] ^ 0x80;
        return;
      case TensorType::kMXFP4:
        block[0] = scale_bytes_[scale];
        return DealNibbles<32>(codes, block + 1);
      case TensorType::kNVFP4:
        std::memcpy(block, &scale_bytes_[scale], 4);
        for (size_t i = 0; i < 32; i += 8) DealNibbles<16>(codes + i, block + 4 + i);
        return;
      default: {
        const float factor = Fp8Factor(scale);
        std::memcpy(block, &factor, sizeof(factor));
        std::memcpy(block + sizeof(factor), codes, InfoOf(TensorType::kFP8).block_values);
      }
    }
  }

  const ScaledMatrix& matrix_;
  const TensorPiece& piece_;
  const Range rows_;  // Of the stored matrix.
  const Range groups_;
  std::vector<uint8_t> codes_, scale_bytes_;
  std::vector<float> scales_;  // If they are floats.
  std::vector<uint32_t> zeros_;
};

}  // namespace

absl::Status ReadScaledPiece(const Model& model, const ScaledMatrix& matrix,
                             const TensorPiece& piece, std::span<std::byte> out) {
  return ScaledPieceReader(matrix, piece).Read(model, out);
}

std::vector<Extent> ScaledExtents(const ScaledMatrix& matrix, const TensorPiece& piece) {
  return ScaledPieceReader(matrix, piece).Extents();
}

}  // namespace plimsoll
