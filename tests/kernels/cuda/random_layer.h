// A decoder layer or a mixture of experts, of random weights, at sizes too large for the
// double-precision reference. The same shape gives the same weights everywhere.
#ifndef PLIMSOLL_TESTS_KERNELS_CUDA_RANDOM_LAYER_H_
#define PLIMSOLL_TESTS_KERNELS_CUDA_RANDOM_LAYER_H_

#include <vector>

#include "kernels/operations.h"
#include "tests/kernels/rig.h"

namespace plimsoll {

struct LayerShape {
  int hidden;
  reference::Heads heads;
  int ffn_width;
  TensorType type;
  TensorType kv_type = TensorType::kF16;
  int step_tokens = 1;
  int slots = 1;
  int context = 1;
  int window = 0;
  bool head_norms = false;
  bool column_orders =
      false;  // Where GPTQ's act-order leaves them: on all but the down projection.

  WorkspaceShape workspace() const;
};

// Llama 3.1 8B's sizes.
inline constexpr LayerShape kRealLayer = {4096, {32, 128, 4}, 14336, TensorType::kQ4_K};

// Rows repeat every few hundred, which saves making them all.
MatrixStack PutRandomStack(Rig& rig, TensorType type, int count, int rows, int columns);

// The arguments of the layer's five operations, chained through `residual`. The cache is zeros.
struct RandomLayer {
  RandomLayer(Rig& rig, const LayerShape& shape);

  void SetStep(Rig& rig, const std::vector<Piece>& pieces);
  void Run(Backend& backend) const;

  TestCache cache;
  float* residual;  // [step_tokens, hidden]
  QkvArgs qkv;
  AttendArgs attend;
  ProjectArgs output;
  GateUpArgs gate_up;
  ProjectArgs down;
};

struct MixtureShape {
  int hidden, width;
  int experts, active;
  TensorType type = TensorType::kQ4_K;

  WorkspaceShape workspace(int step_tokens) const;
};

inline constexpr MixtureShape kQwen3Mixture = {2048, 768, 128, 8};  // Of Qwen3-30B-A3B.
inline constexpr MixtureShape kMixtralMixture = {4096, 14336, 8, 2};

// All but the tokens. The result is added to them.
ExpertsArgs PutRandomExperts(Rig& rig, const MixtureShape& shape);

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_KERNELS_CUDA_RANDOM_LAYER_H_
