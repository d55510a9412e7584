#include "kernels/cuda/mixtures.h"

#include <optional>

#include "kernels/cuda/matmul/int8_tiling.h"
#include "kernels/cuda/tiers.h"

namespace plimsoll::cuda {
namespace {

// Both are [choices, an expert's rows]. The result takes the gates' place.
void LaunchGateOfChoices(Device& device, const ExpertsArgs& args, float* gates, float* ups) {
  const int width = args.gate.first.rows;
  LaunchFinishGateUp(device, {gates, width}, {ups, width},
                     {.num_tokens = args.num_tokens * args.active,
                      .gate = args.gate.first,
                      .activation = args.activation,
                      .out = gates},
                     args.clamping);
}

// Each expert's weights meet all the tokens that chose it. Inputs are narrowed to `type`.
void RunExpertsInGroups(Device& device, const Workspace& workspace, const ExpertsArgs& args,
                        TensorType type) {
  const int choices = args.num_tokens * args.active;
  const int hidden = args.gate.first.columns, width = args.gate.first.rows;
  LaunchGroupChoices(device, args, ExpertTileSize(type), workspace.routing);

  const MatrixStack gate_and_up[] = {args.gate, args.up};
  float* const outs[] = {workspace.products, static_cast<float*>(workspace.scratch)};
  LaunchPrepare(device, {args.x, nullptr, args.num_tokens, hidden, args.norm}, nullptr, type,
                workspace);
  LaunchGroupedProduct(
      device, args,
      {type, workspace.activations, workspace.token_scales, args.active, gate_and_up, outs},
      workspace.routing);
  LaunchGateOfChoices(device, args, outs[0], outs[1]);

  // The two buffers take turns: the second holds the down projection's input, the first its result.
  Workspace turned = workspace;
  turned.activations = outs[1];
  LaunchPrepare(device, {outs[0], nullptr, choices, width}, nullptr, type, turned);
  LaunchGroupedProduct(device, args,
                       {type, outs[1], workspace.token_scales, 1, {&args.down, 1}, {outs, 1}},
                       workspace.routing);
  LaunchMixExperts(device, args, outs[0], workspace.routing);
}

// The same in 8 bits. Its product applies the gate too, unless the two stacks differ in type.
void RunExpertsInInt8(Device& device, const Workspace& workspace, const ExpertsArgs& args) {
  const int choices = args.num_tokens * args.active;
  const int hidden = args.gate.first.columns, width = args.gate.first.rows;
  LaunchGroupChoices(device, args, kInt8TileTokens, workspace.routing);

  const MatrixStack gate_and_up[] = {args.gate, args.up};
  const Output outs[] = {{workspace.products, width},
                         {static_cast<float*>(workspace.scratch), width}};
  const bool is_gated = LieAlike(args.gate, args.up);
  LaunchRoundInputs(device, {args.x, nullptr, args.num_tokens, hidden, args.norm}, nullptr,
                    workspace);
  LaunchInt8Experts(device, args,
                    {args.num_tokens, gate_and_up, std::span(outs, is_gated ? 1 : 2), is_gated,
                     args.activation, args.clamping},
                    workspace);
  if (!is_gated) LaunchGateOfChoices(device, args, outs[0].data, outs[1].data);

  Workspace turned = workspace;
  turned.activations = workspace.scratch;
  const Output results{workspace.products, hidden};
  LaunchRoundInputs(device, {outs[0].data, nullptr, choices, width}, nullptr, turned);
  LaunchInt8Experts(device, args, {choices, {&args.down, 1}, {&results, 1}}, turned);
  LaunchMixExperts(device, args, results.data, workspace.routing);
}

}  // namespace

void RunExperts(Device& device, Workspace workspace, const ExpertsArgs& args) {
  using enum KernelPath;
  if (args.routed_to != nullptr) {
    workspace.routing.choices = args.routed_to;
    LaunchScoreExperts(device, args, workspace.routing);
    return LaunchChooseExperts(device, args, workspace.routing);
  }
  const std::optional<KernelPath> path = ChooseExpertsPath(device, args);
  if (!path) return;
  if (args.given != nullptr) {
    workspace.routing.scores = nullptr;
    LaunchTakeChoices(device, args, workspace.routing);
  } else {
    LaunchScoreExperts(device, args, workspace.routing);
  }
  if (path == kExpertsByToken) return LaunchExpertsByToken(device, args, workspace);
  if (path == kExpertsInInt8) return RunExpertsInInt8(device, workspace, args);
  RunExpertsInGroups(device, workspace, args,
                     path == kExpertsOnTensorCores ? TensorType::kF16 : TensorType::kF32);
}

}  // namespace plimsoll::cuda
