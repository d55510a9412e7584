#include "kernels/cuda/weight_order.h"

#include <variant>

namespace plimsoll::cuda {
namespace {

Matrix FirstWeights(const auto& /*args*/) { return {}; }
Matrix FirstWeights(const QkvArgs& args) { return args.is_projected ? Matrix{} : args.query; }
Matrix FirstWeights(const ProjectNormedArgs& args) { return args.matrices[0]; }
Matrix FirstWeights(const ProjectArgs& args) { return args.weight; }
Matrix FirstWeights(const GateUpArgs& args) { return args.gate; }
Matrix FirstWeights(const LogitsArgs& args) { return args.head; }
Matrix FirstWeights(const ExpertsArgs& args) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(args.router)), TensorType::kF32,
          args.experts, args.gate.first.columns};
}

}  // namespace

std::optional<Matrix> WeightOrder::Advance(Operation operation) {
  const Matrix first = std::visit([](const auto* args) { return FirstWeights(*args); }, operation);
  if (first.data == nullptr) return std::nullopt;
  if (last_ != nullptr && last_ != first.data) next_[last_] = first;
  last_ = first.data;
  const auto found = next_.find(first.data);
  return found != next_.end() ? std::optional(found->second) : std::nullopt;
}

}  // namespace plimsoll::cuda
