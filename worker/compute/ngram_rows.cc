#include "worker/compute/ngram_rows.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/blocks.h"
#include "kernels/dequantize.h"

namespace plimsoll {
namespace {

TensorPiece AllOfTensor(const Tensor& tensor) {
  return {&tensor, {0, tensor.rows}, {0, tensor.columns}};
}

}  // namespace

NgramRows::NgramRows(const ShardContext& context) : context_(context) {
  const NgramSpec* spec = context.model.Find<NgramSpec>();
  if (spec == nullptr || context.arena.FloatsOf(spec->filter) == nullptr) return;
  table_ = &spec->table;
  int rows = 0;
  for (const Tensor& part : table_->parts) part_ends_.push_back(rows += part.rows);
  entries_.resize(context.limits.slots);
  recent_.resize(context.limits.pools[StateKind::kRecurrent].entries);
}

void NgramRows::NoteStates(int slot, int first, std::span<const int32_t> entries) {
  if (table_ != nullptr) std::ranges::copy(entries, entries_[slot].begin() + first);
}

absl::Status NgramRows::ReadSettings() {
  if (context_.files == nullptr) return Internal("a shard with an n-gram table has no files");
  std::vector<int64_t> multipliers = table_->multipliers;
  if (table_->stored_multipliers) {
    RETURN_IF_ERROR(ReadPiece(*context_.files, AllOfTensor(*table_->stored_multipliers),
                              std::as_writable_bytes(std::span(multipliers))));
  }
  if (table_->scale) {
    std::vector<std::byte> stored(table_->scale->bytes());
    RETURN_IF_ERROR(ReadPiece(*context_.files, AllOfTensor(*table_->scale), stored));
    Dequantize(table_->scale->type, stored, {&scale_, 1});
  }
  multipliers_ = std::move(multipliers);
  return absl::OkStatus();
}

void NgramRows::AddPieces(const Recent& recent, std::vector<TensorPiece>& pieces) const {
  const auto term = [&](int i) {
    return static_cast<uint64_t>(recent[i]) * static_cast<uint64_t>(multipliers_[i]);
  };
  uint64_t hash = term(0);
  for (int head = 0; head < std::ssize(table_->heads); ++head) {
    if (head % table_->heads_per_order == 0) hash ^= term(1 + head / table_->heads_per_order);
    const Range rows = table_->heads[head];
    const int row = rows.begin + static_cast<int>(hash % rows.size());
    const auto end = std::ranges::upper_bound(part_ends_, row);
    const Tensor& part = table_->parts[end - part_ends_.begin()];
    const int in_part = row - (*end - part.rows);
    pieces.push_back({&part, {in_part, in_part + 1}, {0, part.columns}});
  }
}

absl::Status NgramRows::Upload(std::span<const Run> runs, const int32_t* tokens) {
  if (table_ == nullptr) return absl::OkStatus();
  if (multipliers_.empty()) RETURN_IF_ERROR(ReadSettings());
  std::vector<TensorPiece> pieces;
  for (const Run& run : runs) {
    Recent recent = recent_[entries_[run.slot][0]];
    if (run.first_position == 0) recent.fill(table_->boundary);
    for (const int32_t token : std::span(tokens + run.first_token, run.num_tokens)) {
      if (recent[0] == table_->boundary) recent.fill(table_->boundary);
      std::shift_right(recent.begin(), recent.end(), 1);
      recent[0] = token;
      AddPieces(recent, pieces);
    }
    recent_[entries_[run.slot][1]] = recent;
  }

  // The disk is asked for all the rows before any is waited for.
  const Model& model = *context_.files;
  for (const TensorPiece& piece : pieces) {
    model.files[piece.tensor->file]->WillRead(
        piece.tensor->offset + piece.rows.begin * piece.bytes(), piece.bytes());
  }
  const size_t width = table_->row_width;
  std::vector<float> values(pieces.size() * width);
  std::vector<std::byte> stored;
  for (size_t i = 0; i < pieces.size(); ++i) {
    stored.resize(pieces[i].bytes());
    RETURN_IF_ERROR(ReadPiece(model, pieces[i], stored));
    const std::span<float> row(&values[i * width], width);
    if (table_->is_e4m3) {
      std::ranges::transform(stored, row.begin(), [](std::byte code) {
        return E4m3ToFloat(static_cast<uint32_t>(code));
      });
    } else {
      Dequantize(pieces[i].tensor->type, stored, row);
    }
  }
  for (float& value : values) value *= scale_;
  context_.backend.CopyIn(context_.arena.At<float>(context_.layout.ngram_rows), values.data(),
                          std::span(values).size_bytes());
  return absl::OkStatus();
}

std::vector<TensorPiece> PiecesOf(const NgramTable& table) {
  std::vector<TensorPiece> pieces;
  for (const Tensor& part : table.parts) pieces.push_back(AllOfTensor(part));
  if (table.stored_multipliers) pieces.push_back(AllOfTensor(*table.stored_multipliers));
  if (table.scale) pieces.push_back(AllOfTensor(*table.scale));
  return pieces;
}

}  // namespace plimsoll
