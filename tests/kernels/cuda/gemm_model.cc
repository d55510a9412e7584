#include "tests/kernels/cuda/gemm_model.h"

#include <numeric>
#include <vector>

#include "kernels/dequantize.h"

namespace plimsoll::cuda {
namespace {

// Row `row` of one of a product's operands.
std::vector<float> OperandRow(const GemmArgs& args, const void* operand, int stride, int row) {
  const auto* first = static_cast<const std::byte*>(operand) + row * RowBytes(args.type, stride);
  std::vector<float> values(args.columns);
  Dequantize(args.type, {first, first + RowBytes(args.type, args.columns)}, values);
  return values;
}

}  // namespace

void RunGemm(const GemmArgs& args) {
  std::vector<std::vector<float>> tokens;
  for (int token = 0; token < args.tokens; ++token) {
    tokens.push_back(OperandRow(args, args.x, args.x_stride, token));
  }
  for (int row = 0; row < args.rows; ++row) {
    const std::vector<float> weights = OperandRow(args, args.weights, args.weight_stride, row);
    for (int token = 0; token < args.tokens; ++token) {
      float& out = args.out[int64_t{token} * args.out_stride + row];
      out = std::inner_product(weights.begin(), weights.end(), tokens[token].begin(),
                               args.accumulate ? out : 0.0f);
    }
  }
}

}  // namespace plimsoll::cuda
