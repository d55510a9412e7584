#include "model/weights/gptq_reader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/half.h"
#include "base/status.h"
#include "model/weights/conversion.h"
#include "model/weights/extent.h"

namespace plimsoll {
namespace {

constexpr int kBlockValues = 32;
constexpr int64_t kWordBytes = 4;
constexpr size_t kTileRows = 64;

// One byte of a block, in neighbouring rows. Loops of a fixed length are compiled to vector code.
using Tile = std::array<uint8_t, kTileRows>;

// The part of a matrix that a piece draws on, in the file's own order.
struct Area {
  Range rows;
  Range words;  // Columns, by those that share a word.
  Range groups;
  Range zero_words;  // Rows, by those whose zero points share a word.
};

int CodesPerWord(const GptqMatrix& matrix) { return 32 / matrix.bits; }
int ColumnsPerWord(const GptqMatrix& matrix) { return matrix.is_awq ? 1 : CodesPerWord(matrix); }

constexpr int AwqShift(int row) { return row % 8 / 2 * 4 + row % 2 * 16; }

// Where a row's code lies in a word that it shares with its neighbours.
int ShiftOfRow(const GptqMatrix& matrix, int row) {
  return matrix.is_awq ? AwqShift(row) : row % CodesPerWord(matrix) * matrix.bits;
}

Area AreaOf(const GptqMatrix& matrix, const TensorPiece& piece) {
  const Range own = matrix.row_groups ? Range{0, piece.tensor->rows} : piece.rows;
  const Range rows{matrix.first_row + own.begin, matrix.first_row + own.end};
  const Range columns = matrix.groups.scattered ? Range{0, matrix.groups.columns} : piece.columns;
  return {.rows = rows,
          .words = InUnits(columns, ColumnsPerWord(matrix)),
          .groups = InUnits(piece.columns, matrix.groups.size),
          .zero_words = InUnits(rows, CodesPerWord(matrix))};
}

// Puts one of each word's codes into `bytes`, from bit `shift` up.
Tile WithCodes(Tile bytes, int shift, const std::array<uint32_t, kTileRows>& words, int code,
               int bits) {
  const uint32_t mask = (1u << bits) - 1;
  for (size_t i = 0; i < kTileRows; ++i) bytes[i] |= ((words[i] >> (bits * code)) & mask) << shift;
  return bytes;
}

class PieceReader {
 public:
  PieceReader(const GptqMatrix& matrix, const TensorPiece& piece)
      : matrix_(matrix),
        piece_(piece),
        area_(AreaOf(matrix, piece)),
        block_code_bytes_(kBlockValues * matrix.bits / 8),
        codes_(Rectangle(matrix.codes, kWordBytes,
                         matrix.stored_rows * ColumnsPerWord(matrix) / CodesPerWord(matrix),
                         area_.words, matrix.is_awq ? area_.zero_words : area_.rows)),
        zeros_(Rectangle(matrix.zeros, kWordBytes, matrix.stored_rows / CodesPerWord(matrix),
                         area_.groups, area_.zero_words)),
        scales_(Rectangle(matrix.scales, RowBytes(matrix.scale_type, 1), matrix.stored_rows,
                          area_.groups, area_.rows)) {}

  std::vector<Extent> Extents() const { return {codes_, zeros_, scales_}; }

  absl::Status Read(const Model& model, std::span<std::byte> out) {
    RETURN_IF_ERROR(FindRows(model));
    RETURN_IF_ERROR(ReadCodes(model));
    const int size = matrix_.groups.size;
    for (int group = area_.groups.begin; group < area_.groups.end; ++group) {
      RETURN_IF_ERROR(ReadBlockHeads(model, group));
      const int end = std::min(piece_.columns.end, (group + 1) * size);
      for (int column = std::max(piece_.columns.begin, group * size); column < end;
           column += kBlockValues) {
        WriteBlocks(column - piece_.columns.begin, out);
      }
    }
    return absl::OkStatus();
  }

 private:
  template <typename T>
  static absl::Status ReadRun(const Model& model, const Extent& extent, int run,
                              std::vector<T>& out) {
    out.resize(extent.bytes / sizeof(T));
    return model.files[extent.file]->Read(extent.offset + run * extent.stride,
                                          std::as_writable_bytes(std::span(out)));
  }

  absl::Status FindRows(const Model& model) {
    if (matrix_.row_groups) {
      ASSIGN_OR_RETURN(const std::vector<int32_t> order, ReadGptqOrder(model, *matrix_.row_groups));
      rows_.assign(order.begin() + piece_.rows.begin, order.begin() + piece_.rows.end);
    } else {
      rows_.resize(piece_.rows.size());
      std::iota(rows_.begin(), rows_.end(), 0);
    }
    return absl::OkStatus();
  }

  // From a line of AWQ's codes. Bits above a row's code are left as they fall.
  std::vector<uint32_t> WordForEachRow(const std::vector<uint32_t>& line) const {
    std::vector<uint32_t> words(8 * line.size());
    for (size_t i = 0; i < line.size(); ++i) {
#pragma GCC unroll 8
      for (int row = 0; row < 8; ++row) words[8 * i + row] = line[i] >> AwqShift(row);
    }
    words.erase(words.begin(), words.begin() + area_.rows.begin % 8);
    return words;
  }

  absl::Status ReadCodes(const Model& model) {
    ASSIGN_OR_RETURN(const std::vector<int32_t> order, ReadGptqOrder(model, matrix_.groups));
    std::vector<int> place_of_column(order.size(), -1);
    for (int i = 0; i < piece_.columns.size(); ++i) {
      place_of_column[order[piece_.columns.begin + i]] = i;
    }
    const size_t tiles = (rows_.size() + kTileRows - 1) / kTileRows;
    const size_t code_bytes = piece_.columns.size() * matrix_.bits / 8;
    const int word_columns = ColumnsPerWord(matrix_);
    tiles_.resize(tiles * code_bytes);
    std::vector<uint32_t> line;
    for (int word = area_.words.begin; word < area_.words.end; ++word) {
      RETURN_IF_ERROR(ReadRun(model, codes_, word - area_.words.begin, line));
      if (matrix_.is_awq) line = WordForEachRow(line);
      for (size_t tile = 0; tile < tiles; ++tile) {
        std::array<uint32_t, kTileRows> words{};
        const size_t count = std::min(kTileRows, rows_.size() - tile * kTileRows);
        for (size_t i = 0; i < count; ++i) words[i] = line[rows_[tile * kTileRows + i]];
        for (int code = 0; code < word_columns; ++code) {
          const int place = place_of_column[word * word_columns + code];
          if (place < 0) continue;
          // With 4 bits, a block's byte i holds its columns i and i + 16.
          Tile& bytes = tiles_[tile * code_bytes + place / kBlockValues * block_code_bytes_ +
                               place % block_code_bytes_];
          bytes = WithCodes(bytes, place % kBlockValues < block_code_bytes_ ? 0 : 4, words, code,
                            matrix_.bits);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status ReadBlockHeads(const Model& model, int group) {
    std::vector<uint32_t> zeros;
    std::vector<std::byte> stored_scales;
    RETURN_IF_ERROR(ReadRun(model, zeros_, group - area_.groups.begin, zeros));
    RETURN_IF_ERROR(ReadRun(model, scales_, group - area_.groups.begin, stored_scales));
    std::vector<float> scales(area_.rows.size());
    Widen(matrix_.scale_type, stored_scales, scales);
    heads_.clear();
    const int middle = 1 << (matrix_.bits - 1);
    for (const int row : rows_) {
      const int stored_row = area_.rows.begin + row;
      const uint32_t word = zeros[stored_row / CodesPerWord(matrix_) - area_.zero_words.begin];
      const int zero = static_cast<int>(
          ((word >> ShiftOfRow(matrix_, stored_row)) + matrix_.zeros_lack_one) & (2 * middle - 1));
      if (piece_.tensor->type != TensorType::kQ4_1 && zero != middle) {
        return InvalidArgument(
            "a zero point is {}, but symmetric weights have only {}; in the model's quantisation "
            "settings, set \"sym\" to false (for AWQ, \"zero_point\" to true) or correct the "
            "format",
            zero, middle);
      }
      heads_.push_back(
          {FloatToF16(scales[row]), FloatToF16(-scales[row] * static_cast<float>(zero))});
    }
    return absl::OkStatus();
  }

  // In every row, the block that starts at the piece's column `first`.
  void WriteBlocks(int first, std::span<std::byte> out) const {
    const TensorType type = piece_.tensor->type;
    const size_t head_bytes = InfoOf(type).block_bytes - block_code_bytes_;
    const uint8_t sign = type == TensorType::kQ8_0 ? 0x80 : 0;  // Its codes are signed.
    const int64_t row_bytes = RowBytes(type, piece_.columns.size());
    std::byte* const start = out.data() + RowBytes(type, first);
    for (size_t top = 0; top < rows_.size(); top += kTileRows) {
      const Tile* codes =
          &tiles_[(top / kTileRows * piece_.columns.size() + first) * matrix_.bits / 8];
      for (size_t row = top; row < std::min(top + kTileRows, rows_.size()); ++row) {
        std::byte* block = start + row * row_bytes;
        std::memcpy(block, &heads_[row], sizeof(BlockHead));  // Codes replace an unused offset.
#pragma GCC unroll 16
        for (int i = 0; i < block_code_bytes_; ++i) {
          block[head_bytes + i] = static_cast<std::byte>(codes[i][row - top] ^ sign);
        }
      }
    }
  }

  struct BlockHead {
    uint16_t scale, offset;  // F16
  };

  const GptqMatrix& matrix_;
  const TensorPiece& piece_;
  const Area area_;
  const int block_code_bytes_;
  const Extent codes_, zeros_, scales_;
  std::vector<int32_t> rows_;     // For each of the piece's rows, its place in the area's.
  std::vector<Tile> tiles_;       // [the piece's rows / kTileRows, its codes' bytes]
  std::vector<BlockHead> heads_;  // [the piece's rows], for one group.
};

}  // namespace

absl::StatusOr<std::vector<int32_t>> ReadGptqOrder(const Model& model, const GptqGroups& groups) {
  std::vector<int32_t> order(groups.columns);
  std::iota(order.begin(), order.end(), 0);
  if (!groups.index) return order;
  std::vector<int32_t> index(groups.columns);
  RETURN_IF_ERROR(model.files[groups.index->file]->Read(groups.index->offset,
                                                        std::as_writable_bytes(std::span(index))));
  if (!std::ranges::is_sorted(index)) {
    if (!groups.scattered) {
      return InvalidArgument(
          "g_idx is out of order; in the model's quantisation settings, set \"desc_act\" to true "
          "and \"static_groups\" to false");
    }
    std::ranges::stable_sort(order, {}, [&](int32_t column) { return index[column]; });
  }
  for (int i = 0; i < groups.columns; ++i) {
    if (index[order[i]] != i / groups.size) {
      return InvalidArgument(
          "g_idx does not divide {} columns into groups of {}: column {} is in group {}",
          groups.columns, groups.size, order[i], index[order[i]]);
    }
  }
  return order;
}

absl::Status ReadGptqPiece(const Model& model, const GptqMatrix& matrix, const TensorPiece& piece,
                           std::span<std::byte> out) {
  return PieceReader(matrix, piece).Read(model, out);
}

std::vector<Extent> GptqExtents(const GptqMatrix& matrix, const TensorPiece& piece) {
  std::vector<Extent> extents = PieceReader(matrix, piece).Extents();
  for (const GptqGroups& groups : {matrix.groups, matrix.row_groups.value_or(GptqGroups{})}) {
    if (!groups.index) continue;
    extents.push_back({groups.index->file, groups.index->offset, groups.columns * kWordBytes});
  }
  return extents;
}

}  // namespace plimsoll
