// The terms in which each kind of block describes itself. A kind is a struct with these members:
//
//   BlockCut cut()                         how the ranks of a stage may share it
//   void ListWeights(slice, WeightList&)   the parts of its tensors that one rank holds
//   StateNeed state(slice, kv_type)        what it keeps between steps
//   ScratchNeed scratch(slice)             what it needs during a step
//   StateWork work(slice, step, kv_type)   what a step does, besides multiplying by the weights
//
// The layout, the loader, delivery, --quantize, the speed model and `bench` know a block only
// through these. None is called with an empty slice.
#ifndef PLIMSOLL_MODEL_BLOCKS_DESCRIPTION_H_
#define PLIMSOLL_MODEL_BLOCKS_DESCRIPTION_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/arithmetic.h"
#include "base/range.h"
#include "model/tensor.h"

namespace plimsoll {

// The planner gives each rank of a stage two shares, and a block follows one of them.
enum class CutAxis {
  kHeads,    // For blocks whose state grows with the context. The share is whole KV heads.
  kColumns,  // For all others. Each rounds the share to its own units, and a rank may get none.
};

// A block consists of `count` items, of which each rank takes a run.
struct BlockCut {
  CutAxis axis = CutAxis::kColumns;
  std::string_view item;  // For messages: "head", "column".
  int count = 1;
  int step = 1;      // A run starts at a multiple of this.
  int kv_heads = 0;  // On the head axis: the equal groups that its heads form.
  int experts = 0;   // If the items are columns of each of so many experts.

  int units() const { return CeilDiv(count, step); }
  // In a stage with more ranks than an expert has units, each rank takes whole experts instead.
  bool DealsExperts(int width) const { return width > units() && experts > units(); }
  BlockCut ForWidth(int width) const {
    return DealsExperts(width) ? BlockCut{.item = "expert", .count = experts} : *this;
  }
  // The KV heads that these query heads read.
  Range KvHeadsOf(Range heads) const {
    const int group = count / kv_heads;
    return {heads.begin / group, CeilDiv(heads.end, group)};
  }
  bool operator==(const BlockCut&) const = default;
};

// One rank's part of a block.
struct BlockSlice {
  Range items;        // Of cut().ForWidth(width).
  int width = 1;      // Ranks in the stage.
  bool leads = true;  // Rank 0, whose part is never empty, adds what must be added once.
};

// `count` ranges of one size, which start `stride` apart. A device holds them side by side.
struct StridedRange {
  Range first;
  int count = 1;
  int stride = 0;

  int size() const { return first.size() * count; }
  Range operator[](int i) const { return {first.begin + i * stride, first.end + i * stride}; }
};

// How a device holds a weight, and what a step does with it.
enum class WeightForm {
  kMatrix,  // In the back end's packing, and multiplied.
  kTable,   // In the back end's packing. A token reads one row.
  kFloats,  // As floats: gains and biases.
  kRouter,  // As floats, and multiplied.
};

// The part of a tensor that one rank holds.
struct WeightUse {
  const Tensor* tensor = nullptr;  // Points into the ModelSpec.
  WeightForm form = WeightForm::kMatrix;
  StridedRange rows;
  StridedRange columns;
  Range experts = {0, 1};     // Which matrices of its stack.
  int active = 1;             // How many matrices of the whole stack a token is multiplied by.
  bool is_repeated = false;   // Every rank of a stage multiplies by all of it.
  bool is_sensitive = false;  // So small, and so much hangs on it, that --quantize leaves it.

  bool is_packed() const { return form == WeightForm::kMatrix || form == WeightForm::kTable; }
  int64_t values() const { return int64_t{experts.size()} * rows.size() * columns.size(); }
  int64_t file_bytes() const { return RowBytes(tensor->type, values()); }
};

class WeightList {
 public:
  // A matrix whose outputs the ranks share.
  void AddRows(const Projection& projection, StridedRange rows, Range experts = {0, 1},
               int active = 1) {
    const Tensor& weight = projection.weight;
    Add({&weight, WeightForm::kMatrix, rows, {{0, weight.columns}}, experts, active});
    if (projection.bias) Add({&*projection.bias, WeightForm::kFloats, {experts}, rows});
  }

  // A matrix that every rank multiplies by.
  void AddRepeated(const Projection& projection) {
    const Tensor& weight = projection.weight;
    Add({.tensor = &weight,
         .rows = {{0, weight.rows}},
         .columns = {{0, weight.columns}},
         .is_repeated = true});
    AddFloats(projection.bias);
  }
  void AddSensitiveRows(const Tensor& weight, StridedRange rows) {
    Add({.tensor = &weight, .rows = rows, .columns = {{0, weight.columns}}, .is_sensitive = true});
  }

  // A matrix whose inputs the ranks share. They add up their products, so only one has the bias.
  void AddColumns(const Projection& projection, StridedRange columns, bool with_bias,
                  Range experts = {0, 1}, int active = 1) {
    const Tensor& weight = projection.weight;
    const StridedRange rows{{0, weight.rows}};
    Add({&weight, WeightForm::kMatrix, rows, columns, experts, active, weight.reordered});
    if (projection.bias && with_bias) {
      Add({&*projection.bias, WeightForm::kFloats, {experts}, rows});
    }
  }

  void AddFloats(const Tensor& tensor) {
    Add({&tensor, WeightForm::kFloats, {{0, tensor.rows}}, {{0, tensor.columns}}});
  }
  void AddFloats(const std::optional<Tensor>& tensor) {
    if (tensor) AddFloats(*tensor);
  }

  void AddFloats(const Tensor& tensor, StridedRange rows, StridedRange columns) {
    Add({&tensor, WeightForm::kFloats, rows, columns});
  }

  // With the same rows and columns of its adapter, if it has one.
  void Add(const WeightUse& use) {
    uses_.push_back(use);
    const LowRank* adapter = use.tensor->adapter.get();
    if (adapter == nullptr) return;
    const StridedRange rank{{0, adapter->a.rows}};
    uses_.push_back(
        {.tensor = &adapter->a, .rows = rank, .columns = use.columns, .is_sensitive = true});
    uses_.push_back(
        {.tensor = &adapter->b, .rows = use.rows, .columns = rank, .is_sensitive = true});
  }

  auto begin() const { return uses_.begin(); }
  auto end() const { return uses_.end(); }

 private:
  std::vector<WeightUse> uses_;
};

// Each kind of state has one pool, whose entries the scheduler hands to sequences.
enum class StateKind {
  kPaged,      // Something for every token, in pages.
  kWindowed,   // The same, but only a sequence's latest tokens are kept.
  kRecurrent,  // One state for a whole sequence, which each token changes.
  kCount,
};

struct StateNeed {
  StateKind kind = StateKind::kPaged;
  int64_t bytes = 0;  // For one token or, if recurrent, one sequence. 0 if the block keeps nothing.
  int window = 0;     // Tokens, for windowed state.
  std::optional<int> owner;  // The earlier layer whose block in the same place keeps it.

  bool operator==(const StateNeed&) const = default;
};

// Blocks run one after another and share their scratch, so a shard has the largest of each figure.
struct ScratchNeed {
  static constexpr int kBuffers = 8;

  // Floats for each token. Each kind of block has its own names for the buffers that it uses.
  std::array<int, kBuffers> buffers = {};
  int hidden_buffers = 0;  // Of the residual stream's width, for results on their way into it.
  // The rest are as in WorkspaceShape (kernels/shapes.h).
  int matrix_rows = 0;
  int matrix_columns = 0;
  int heads = 0;
  int head_dim = 0;
  int experts = 0;
  int active_experts = 0;
  int expert_width = 0;
  int row_width = 0;
  int ngram_width = 0;  // Floats for each token that the host looks up.

  void Cover(const ScratchNeed& other) {
    using Need = ScratchNeed;
    for (int i = 0; i < kBuffers; ++i) buffers[i] = std::max(buffers[i], other.buffers[i]);
    for (int Need::*figure : {&Need::hidden_buffers, &Need::matrix_rows, &Need::matrix_columns,
                              &Need::heads, &Need::head_dim, &Need::experts, &Need::active_experts,
                              &Need::expert_width, &Need::row_width, &Need::ngram_width}) {
      this->*figure = std::max(this->*figure, other.*figure);
    }
  }
  bool operator==(const ScratchNeed&) const = default;
};

struct StepSize {
  int tokens = 1;
  int sequences = 1;
  double context = 0;  // The tokens before each token, on average.
};

struct StateWork {
  double bytes = 0;  // Of state, read or written.
  double operations = 0;
  double repeated_bytes = 0;  // Those of `bytes` that every rank of a stage reads.
};

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_BLOCKS_DESCRIPTION_H_
