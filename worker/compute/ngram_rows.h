#ifndef PLIMSOLL_WORKER_COMPUTE_NGRAM_ROWS_H_
#define PLIMSOLL_WORKER_COMPUTE_NGRAM_ROWS_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "model/weights/tensor_reader.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {

// Reads the rows of an n-gram table that a step's tokens need from the model's files, and puts them
// on the device. The tokens before a run belong to its recurrent state, and so they are kept by the
// entries of that pool. On a shard without such a table it does nothing.
class NgramRows {
 public:
  // `context` must outlive it.
  explicit NgramRows(const ShardContext& context);

  // Part of a slot's row of the recurrent table has changed.
  void NoteStates(int slot, int first, std::span<const int32_t> entries);

  // `tokens` are those of the whole step.
  absl::Status Upload(std::span<const Run> runs, const int32_t* tokens);

 private:
  using Recent = std::array<int32_t, kMaxNgram>;  // The newest first.

  absl::Status ReadSettings();
  void AddPieces(const Recent& recent, std::vector<TensorPiece>& pieces) const;

  const ShardContext& context_;
  const NgramTable* table_ = nullptr;
  std::vector<int64_t> multipliers_;  // Empty until the first step.
  float scale_ = 1;
  std::vector<int> part_ends_;
  std::vector<std::array<int32_t, 2>>
      entries_;                 // [slots]: to start from, and to leave the state in
  std::vector<Recent> recent_;  // [entries]
};

// All that it may read.
std::vector<TensorPiece> PiecesOf(const NgramTable& table);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_NGRAM_ROWS_H_
