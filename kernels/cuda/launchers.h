// The kernels, as the host calls them. A launcher chooses its grid from its arguments and the
// device's limits alone, never from device memory, so that a recorded launch stays valid.
#ifndef PLIMSOLL_KERNELS_CUDA_LAUNCHERS_H_
#define PLIMSOLL_KERNELS_CUDA_LAUNCHERS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/cuda/footprint.h"
#include "kernels/cuda/stream.h"
#include "kernels/operations.h"

namespace plimsoll::cuda {

// Token t's choice of rank r, counted from its likeliest expert, has the number t * active + r.
// The experts that the rank holds come first. They are counted from the first that is held, and the
// others are -1.
using Choice = ExpertChoice;

// Some of the choices of one expert: `size` of them, from `first` on in Routing::order.
struct ExpertTile {
  int32_t expert;
  int32_t first;
  int32_t size;
};

// Which experts a step's tokens go to.
struct Routing {
  float* scores = nullptr;      // [tokens, experts], before the softmax
  Choice* choices = nullptr;    // [tokens, active]
  int32_t* order = nullptr;     // [tokens * active]: the choices' numbers, by expert
  ExpertTile* tiles = nullptr;  // [MostExpertTiles(...)]; those left over are empty
};

// The first weights that a later kernel will read: the start of each plane of a matrix.
struct Upcoming {
  static constexpr int kPlanes = 4;
  const std::byte* starts[kPlanes] = {};
  int bytes[kPlanes] = {};
};

// The parts of WorkspaceLayout.
struct Workspace {
  uint32_t* counters = nullptr;
  float* token_scales = nullptr;
  void* activations = nullptr;
  float* products = nullptr;
  Routing routing;
  void* scratch = nullptr;
  int64_t scratch_bytes = 0;
  Upcoming upcoming;  // Of the operation after the one in hand. May be empty.
};

// What the matrices of an operation multiply.
struct Input {
  const float* x = nullptr;       // [any, columns]
  const int32_t* rows = nullptr;  // [tokens], which rows of x; null for the first ones
  int tokens = 0;
  int columns = 0;
  RmsNorm norm;  // None if its gain is null.
  // For matvec.cu alone: x is [matrices, tokens, columns], a copy for each.
  bool per_matrix = false;
};

struct Output {
  float* data = nullptr;  // [tokens, a matrix's rows]
  int stride = 0;
  bool accumulate = false;
};

// A product that awaits its last steps. Its value at [token, row] is the sum of its parts, times
// the token's scale, plus the row's bias.
struct Product {
  float* data = nullptr;  // [parts, tokens, rows]
  int stride = 0;
  int parts = 1;
  int part_stride = 0;
  const float* token_scales = nullptr;  // May be null, as may the bias.
  const float* bias = nullptr;
};

constexpr bool IsQuantized(TensorType type) { return InfoOf(type).block_values > 1; }

// weights.cu

// As many of the matrix's first rows as are worth fetching ahead, if `shares` matrices do so at
// once.
Upcoming FirstRowsOf(const DeviceLimits& limits, const Matrix& matrix, int shares = 1);

// Packs `values` values of a quantised matrix, from the flat index `first_value` on, out of whole
// blocks in the file's format.
void LaunchPack(Stream& stream, const Matrix& matrix, int64_t first_value, int64_t values,
                const void* blocks);

struct Slab {
  int first_row = 0, rows = 0;
  int first_column = 0, columns = 0;  // Multiples of 8.
};

// Writes the slab's values densely, as the float type `type`.
void LaunchUnpack(Stream& stream, const Matrix& matrix, const Slab& slab, TensorType type,
                  void* out);
void LaunchEmbed(Stream& stream, const EmbedArgs& args);

// repack.cu

// As OffloadSupport::Repack.
void LaunchRepack(Stream& stream, const MatrixStack& from, const MatrixStack& to, int count);

// matvec.cu: whole operations in one kernel, for a few tokens. They ignore column orders. As they
// end, they fetch the upcoming weights.

// How many tokens share one pass over the weights: 4, 2, 1, or 0 if shared memory holds none.
int MatvecTokensPerPass(const DeviceLimits& limits, const Input& input,
                        std::span<const Matrix> matrices);
void LaunchMatvec(Stream& stream, const Input& input, std::span<const Matrix> matrices,
                  std::span<const Output> outputs, const Upcoming& upcoming);
// The two share their input.
void LaunchMatvecGateUp(Stream& stream, const Input& input, const GateUpArgs& args,
                        const Upcoming& upcoming);
// The cache is F16 or BF16.
void LaunchMatvecQkv(Stream& stream, const Input& input, const QkvArgs& args,
                     const Upcoming& upcoming);
// For one token, with any cache and head norms, and at most kAttentionCounters heads in all.
void LaunchMatvecHeads(Stream& stream, const Input& input, const QkvArgs& args,
                       const Workspace& workspace);

// int8_input.cu

// Fills the workspace's activations and token scales for the int8 product. Meanwhile it fetches
// `upcoming`.
void LaunchRoundInputs(Stream& stream, const Input& input, const int32_t* column_order,
                       const Workspace& workspace, const Upcoming& upcoming = {});

// int8_matmul.cu

// Products of what LaunchRoundInputs left, with nothing more to do: they have their biases.
struct Int8Product {
  int tokens = 0;
  std::span<const MatrixStack>
      stacks;                       // Of types that take int8 inputs. A dense matrix is one too.
  std::span<const Output> outputs;  // One for each, unless gated.
  bool is_gated = false;            // Two stacks that lie alike, a gate and an up, make one output.
  Activation activation = Activation::kSilu;
  Clamping clamping;
};

constexpr bool LieAlike(const MatrixStack& gate, const MatrixStack& up) {
  return gate.first.type == up.first.type && gate.stride_bytes == up.stride_bytes &&
         gate.first.column_order == up.first.column_order;
}

void LaunchInt8Product(Stream& stream, const Int8Product& product, const Workspace& workspace);
// The outputs have a row for each choice, and the input one for each token or for each choice. The
// routing's tiles hold kInt8TileTokens. It leaves the scratch alone.
void LaunchInt8Experts(Stream& stream, const ExpertsArgs& args, const Int8Product& product,
                       const Workspace& workspace);

// matmul.cu

// Multiplies F16 activations by quantised matrices on tensor cores. Each product says where its
// result may go, and is changed if that comes in parts, which lie in the scratch.
void LaunchMatmul(Stream& stream, const Input& input, std::span<const Matrix> matrices,
                  const Workspace& workspace, std::span<Product> products);

// activations.cu: the steps before and after a product.

// Writes a copy of the normalised input for each order, one after another. A null order is 0,
// 1, 2...
void LaunchNormalize(Stream& stream, const Input& input, std::span<const int32_t* const> orders,
                     const Output& out);
// Fills the workspace's activations, as the float type `type`, and its token scales. The scales do
// not depend on the order or the type.
void LaunchPrepare(Stream& stream, const Input& input, const int32_t* column_order, TensorType type,
                   const Workspace& workspace);
// These three may write over their products, value for value.
void LaunchFinish(Stream& stream, const Product& product, int tokens, int rows, const Output& out);
void LaunchFinishGateUp(Stream& stream, const Product& gate, const Product& up,
                        const GateUpArgs& args, Clamping clamping = {});
void LaunchFinishQkv(Stream& stream, std::span<const Product, 3> products, const QkvArgs& args);

// gates.cu

void LaunchGate(Stream& stream, const GateArgs& args);
void LaunchConvert(Stream& stream, const ConvertArgs& args);
// Applies the soft cap to logits that are in place.
void LaunchSoftCap(Stream& stream, const LogitsArgs& args);

// delta_net.cu

// The whole operation in one kernel. It takes a run's tokens in chunks, or else one by one.
void LaunchDeltaNet(Stream& stream, const DeltaNetArgs& args, bool in_chunks,
                    const Workspace& workspace);

// routing.cu

// Fills the scores. A token's have the same bits in any batch, so that ranks agree on its experts.
void LaunchScoreExperts(Stream& stream, const ExpertsArgs& args, const Routing& routing);
// Fills the choices from the scores.
void LaunchChooseExperts(Stream& stream, const ExpertsArgs& args, const Routing& routing);
// Fills the rest of `routing`, from the choices if they were given and otherwise from the scores.
// `tile_size` is a power of two.
void LaunchGroupChoices(Stream& stream, const ExpertsArgs& args, int tile_size,
                        const Routing& routing);

// given_choices.cu

// Fills the choices from those that were given.
void LaunchTakeChoices(Stream& stream, const ExpertsArgs& args, const Routing& routing);

// experts_matvec.cu

bool CanRunExpertsByToken(const DeviceLimits& limits, const ExpertsArgs& args);
// The rest of the operation after the scores, in two kernels. Each token reads its own experts.
void LaunchExpertsByToken(Stream& stream, const ExpertsArgs& args, const Workspace& workspace);

// experts_matmul.cu

// For each choice c and each stack s: outs[s][c] = stacks[s][c's expert] x[c / choices_per_row].
struct GroupedProduct {
  TensorType type = TensorType::kF16;  // Of x. F16 is for tensor cores, and takes no F32 weights.
  const void* x = nullptr;             // As LaunchPrepare leaves it, with `token_scales`.
  const float* token_scales = nullptr;
  int choices_per_row = 1;
  std::span<const MatrixStack> stacks;  // One, or two of the same shape.
  std::span<float* const> outs;         // Each [choices, rows]
};

// The tile size that a product with inputs of `type` needs.
int ExpertTileSize(TensorType type);
void LaunchGroupedProduct(Stream& stream, const ExpertsArgs& args, const GroupedProduct& product,
                          const Routing& routing);
// Ends the operation: weighs `results`, which is [choices, hidden], and adds them up by rank.
void LaunchMixExperts(Stream& stream, const ExpertsArgs& args, const float* results,
                      const Routing& routing);

// attend_split.cu

// Attends token by token, each cut along its sequence. Serves any shape on any card.
void LaunchAttendSplit(Stream& stream, const AttendArgs& args, const Workspace& workspace);

// attend_plain.cu

// The slow and simple twin of the other two.
void LaunchAttendPlain(Stream& stream, const AttendArgs& args);

// attend_tiles.cu

bool CanAttendInTiles(const DeviceLimits& limits, const KvCache& cache);
// Attends on tensor cores, with the work divided by the sequences' lengths.
void LaunchAttendTiles(Stream& stream, const AttendArgs& args, const Workspace& workspace);

// heads.cu

void LaunchProjectHeads(Stream& stream, const ProjectHeadsArgs& args);
void LaunchFinishHeads(Stream& stream, const FinishHeadsArgs& args);

// attend_rows.cu

enum class RowsMethod {
  kTiles,  // On tensor cores.
  kSplit,  // A warp for each head and part of the keys. Serves any shape on any card.
  kPlain,  // The same, with the keys in one part.
};
bool CanAttendRowsInTiles(const DeviceLimits& limits, const AttendRowsArgs& args);
void LaunchAttendRows(Stream& stream, const AttendRowsArgs& args, RowsMethod method,
                      const Workspace& workspace);

// choose_keys.cu

void LaunchChooseKeys(Stream& stream, const ChooseKeysArgs& args, const Workspace& workspace);

// streams.cu

void LaunchStreams(Stream& stream, const StreamsArgs& args);
void LaunchNgram(Stream& stream, const NgramArgs& args);

// read_through.cu

void LaunchReadThrough(Stream& stream, const std::byte* data, int64_t bytes);

// sample.cu

void LaunchSample(Stream& stream, const SampleArgs& args, const Workspace& workspace);

// sample_slices.cu

// Whether the rows are few and long enough to gain by it, and fit in the scratch.
bool ShouldSampleInSlices(const DeviceLimits& limits, const SampleArgs& args,
                          const Workspace& workspace);
void LaunchSampleInSlices(Stream& stream, const SampleArgs& args, const Workspace& workspace);

}  // namespace plimsoll::cuda

#endif  // PLIMSOLL_KERNELS_CUDA_LAUNCHERS_H_
