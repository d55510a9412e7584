// Converts standard input to standard output for test_blocks.py.
//
//   blocks_tool dequantize|embed|quantize GGUF_TYPE_ID COLUMNS
#include <iostream>
#include <iterator>
#include <numeric>
#include <string>

#include "kernels/blocks.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/dequantize.h"
#include "tests/kernels/rig.h"

namespace plimsoll {
namespace {

template <typename T>
void Print(const std::vector<T>& values) {
  std::cout.write(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

void Quantize(TensorType type, std::span<const std::byte> input) {
  std::vector<float> values(input.size() / sizeof(float));
  Dequantize(TensorType::kF32, input, values);
  VisitKvBlock(type, [&](auto tag) {
    using Block = typename decltype(tag)::Block;
    std::vector<Block> blocks;
    for (size_t i = 0; i < values.size(); i += Block::kValues) {
      blocks.push_back(Block::From(&values[i]));
    }
    Print(blocks);
  });
}

void Unpack(bool through_embed, TensorType type, int columns, std::span<const std::byte> input) {
  const int rows = static_cast<int>(std::ssize(input) / RowBytes(type, columns));
  std::vector<float> values(rows * columns);
  if (through_embed) {
    Rig rig(*CreateCpuBackend({}));
    std::vector<int32_t> tokens(rows);
    std::iota(tokens.begin(), tokens.end(), 0);
    const Matrix table = rig.PutMatrix(type, columns, {input.begin(), input.end()}).device;
    rig.backend().Embed({table, 0, 1, tokens.data(), rows, values.data()});
  } else {
    Dequantize(type, input, values);
  }
  Print(values);
}

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::string mode = argv[1];
  const auto type = static_cast<plimsoll::TensorType>(std::stoi(argv[2]));
  const std::string input(std::istreambuf_iterator<char>(std::cin), {});
  if (mode == "quantize") {
    plimsoll::Quantize(type, std::as_bytes(std::span(input)));
  } else {
    plimsoll::Unpack(mode == "embed", type, std::stoi(argv[3]), std::as_bytes(std::span(input)));
  }
}
