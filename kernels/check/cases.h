#ifndef PLIMSOLL_KERNELS_CHECK_CASES_H_
#define PLIMSOLL_KERNELS_CHECK_CASES_H_

// Small operations that between them take every path that a model's steps will take.
#include <compare>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/check/fixture.h"

namespace plimsoll {

// What decides which kernels, and which branches of them, a layer's attention runs.
struct AttentionKind {
  TensorType weights = TensorType::kF16;
  TensorType kv_type = TensorType::kF16;
  int head_dim = 128;
  RopePairs rope_pairs = RopePairs::kAdjacent;
  bool has_head_norms = false;
  bool has_window = false;
  bool has_column_orders = false;
  std::optional<TensorType> value_weights;  // Where they differ from the queries'.
  bool normalises_values = false;
  bool has_sinks = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const AttentionKind&) const = default;
};

struct FeedForwardKind {
  TensorType weights = TensorType::kF16;
  Activation activation = Activation::kSilu;
  bool has_column_orders = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const FeedForwardKind&) const = default;
};

struct ExpertsKind {
  TensorType weights = TensorType::kF16;
  bool are_dealt = false;  // The rank holds only some of them.
  Activation activation = Activation::kSilu;
  bool has_extras = false;  // Biases, clamping, a router's own gain or factors for the experts.
  bool is_sigmoid = false;
  bool in_halves = false;  // It routes first, and applies those choices afterwards.

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const ExpertsKind&) const = default;
};

struct DeltaNetKind {
  int key_dim = kMaxDeltaHeadDim;
  int value_dim = kMaxDeltaHeadDim;
  int taps = 4;
  bool is_tiled = false;
  bool has_sigmoid_gate = false;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const DeltaNetKind&) const = default;
};

// As in AttendRowsArgs.
struct RowAttentionKind {
  TensorType kv_type = TensorType::kF16;
  int key_dim = kMaxRowWidth;
  int first_value = 0;
  int value_dim = kMaxHeadDim;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 misreads the comparison with 0.
  auto operator<=>(const RowAttentionKind&) const = default;
};

// What a shard asks of the kernels.
struct KernelUse {
  std::set<TensorType> products;       // The types of all its matrices, but for experts.
  std::set<TensorType> wide_products;  // Of those that are too wide to unpack in one slab.
  std::set<AttentionKind> attention;
  std::set<FeedForwardKind> feed_forward;
  std::set<ExpertsKind> experts;
  std::set<TensorType> embeddings;
  std::set<TensorType> heads;
  std::set<DeltaNetKind> delta_nets;
  std::set<TensorType> normed_products;
  bool has_post_norms = false;
  bool has_gates = false;
  bool has_soft_cap = false;
  bool has_conversions = false;
  int step_tokens = 0;
  std::set<TensorType> head_products;
  std::set<RowAttentionKind> row_attention;
  bool has_key_index = false;
  bool has_streams = false;
};

// Every type and option, though not in every combination.
KernelUse EveryKernelUse();

// A case whose inputs are in place.
struct Trial {
  // Only queues operations, so it can be recorded. It is for one run.
  std::function<void()> run;
  // Waits, and gives the results in rows of `width`.
  std::function<absl::StatusOr<std::vector<float>>()> read;
  int width = 0;
};

struct KernelCase {
  std::string name;  // Tells it from any other: "Q4_K product of 6 tokens".
  // The largest difference from the CPU, as a share of a row's length. Both sides round.
  double tolerance = 0;
  std::function<Trial(Fixture&)> prepare;
  // In place of the card's own, to reach a tier that longer steps or timing may call for.
  std::optional<ProductThresholds> thresholds;
};

// Those that test one path come before those that use several.
std::vector<KernelCase> CasesFor(const KernelUse& use);
// Those of them that are for kernels/row_operations.h and kernels/stream_operations.h.
void AddRowCases(const KernelUse& use, std::vector<KernelCase>& cases);

}  // namespace plimsoll

#endif  // PLIMSOLL_KERNELS_CHECK_CASES_H_
