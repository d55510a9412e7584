#include "kernels/cuda/tiers.h"

#include <algorithm>
#include <initializer_list>

#include "base/arithmetic.h"

namespace plimsoll::cuda {
namespace {

using enum KernelPath;

struct Candidate {
  KernelPath path;
  bool is_able;
};

// The first that is able and on.
std::optional<KernelPath> TakeFirst(Device& device, std::initializer_list<Candidate> candidates) {
  for (const auto& [path, is_able] : candidates) {
    if (is_able && device.paths().Take(path)) return path;
  }
  device.paths().ran_out = true;
  return std::nullopt;
}

bool AllAre(std::span<const Matrix> matrices, bool (*is_so)(TensorType)) {
  return std::ranges::all_of(matrices, is_so, &Matrix::type);
}

// Grouping takes five more kernels, and pays once enough experts are chosen more than once.
bool IsWorthGrouping(const ExpertsArgs& args, bool on_tensor_cores) {
  const int choices = args.num_tokens * args.active;
  return args.num_tokens > 2 && choices > (on_tensor_cores ? args.experts / 2 : 2 * args.experts);
}

}  // namespace

ProductThresholds DefaultThresholds(const DeviceLimits& limits) {
  // Eight passes over packed weights move fewer bytes than unpacking them once.
  if (!limits.has_mma()) return {8 * kMaxMatvecTokens, 0, 0};
  // On these, cuBLAS is so much faster than mma that it makes up for unpacking every weight.
  if (limits.architecture >= 90 && limits.architecture < 120) return {kMaxMatvecTokens, 512, 384};
  return {kMaxMatvecTokens, kAnyTokens, limits.architecture == 80 ? 384 : kAnyTokens};
}

std::optional<Tier> ChooseTier(Device& device, const Input& input,
                               std::span<const Matrix> matrices) {
  const ProductThresholds& thresholds = device.thresholds();
  const int tokens = input.tokens;
  const int tokens_per_pass = MatvecTokensPerPass(device.limits(), input, matrices);
  const bool is_quantized = AllAre(matrices, IsQuantized);
  const bool can_matvec = tokens_per_pass > 0;
  const bool can_f16 = device.limits().has_mma() && is_quantized;
  const bool can_int8 = device.limits().has_mma() && AllAre(matrices, TakesInt8Inputs);
  const bool suits_matvec =
      can_matvec && tokens <= (is_quantized ? thresholds.most_matvec_tokens : kMaxMatvecTokens);
  // Wide inputs crowd each other out of shared memory, and each further pass reads all the weights.
  const bool is_crowded =
      suits_matvec && CeilDiv(tokens, tokens_per_pass) > CeilDiv(tokens, kMaxMatvecTokens);
  return TakeFirst(device, {{kMatvec, suits_matvec && !is_crowded},
                            {kInt8Matmul, can_int8 && tokens <= thresholds.most_int8_tokens},
                            {kMatmul, can_f16 && tokens <= thresholds.most_f16_tokens},
                            {kMatvec, suits_matvec && tokens <= 8 * tokens_per_pass},
                            {kBlas, true},
                            // These take any number of tokens, only more slowly.
                            {kInt8Matmul, can_int8},
                            {kMatmul, can_f16},
                            {kMatvec, can_matvec}});
}

std::optional<KernelPath> ChooseExpertsPath(Device& device, const ExpertsArgs& args) {
  const Matrix matrices[] = {args.gate.first, args.up.first, args.down.first};
  const bool on_tensor_cores = device.limits().has_mma() && AllAre(matrices, [](TensorType type) {
                                 return type != TensorType::kF32;
                               });
  const bool can_go_by_token = CanRunExpertsByToken(device.limits(), args);
  return TakeFirst(device,
                   {{kExpertsByToken, can_go_by_token && !IsWorthGrouping(args, on_tensor_cores)},
                    {kExpertsInInt8, on_tensor_cores && AllAre(matrices, TakesInt8Inputs)},
                    {kExpertsOnTensorCores, on_tensor_cores},
                    {kExpertsInFloats, true},
                    {kExpertsByToken, can_go_by_token}});
}

}  // namespace plimsoll::cuda
