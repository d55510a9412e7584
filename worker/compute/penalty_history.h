// Keeps the device's counts for penalties right, while windows slide and drafts are taken back.
#ifndef PLIMSOLL_WORKER_COMPUTE_PENALTY_HISTORY_H_
#define PLIMSOLL_WORKER_COMPUTE_PENALTY_HISTORY_H_

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/backend.h"

namespace plimsoll {

// A new value for one entry of SampleArgs::history.
struct HistoryEdit {
  int row = 0;  // The step's first sample that must see it.
  int slot = 0;
  int32_t token = 0;
  uint16_t entry = 0;
};

// Samples the rows in as few calls as `edits` allow. They are in order of their rows.
void SampleWithEdits(Backend& backend, std::span<const HistoryEdit> edits, const SampleArgs& args);

// The host's record of one slot. The sampler counts each token that it draws, so a plain decode
// with no window needs no edit.
class PenaltyHistory {
 public:
  // `tokens` is the sequence so far. Only the last `window` of them count, or all if that is 0.
  PenaltyHistory(int slot, std::vector<int32_t> tokens, int prompt_tokens, int window);

  // The slot's whole row, which the caller puts on the device before anything else.
  std::vector<uint16_t> FirstRow(int vocab);
  // A token of a run. If another stood there, that was a draft, and so were all after it.
  void Place(int position, int32_t token);
  // Adds what must change before the token at `position` is sampled, as the step's sample `row`. If
  // the row before is this slot's too, that is at least one edit, so the two are not sampled at
  // once.
  void Prepare(int position, int row, std::vector<HistoryEdit>& edits);
  // The token that each prepared row drew, once the step has ended.
  void NoteSample(int32_t token);

 private:
  struct Count {
    int in_prompt = 0;
    int produced = 0;
    std::optional<uint16_t> on_device = 0;  // Absent if it is not known.

    uint16_t entry() const;
  };

  Range WindowBefore(int position) const;
  void CountOnly(Range positions);
  void Tally(int position, int change);

  int slot_;
  std::vector<int32_t> tokens_;
  int prompt_tokens_;
  int window_;
  Range counted_;  // The positions in `counts_`.
  std::unordered_map<int32_t, Count> counts_;
  std::vector<int32_t> changed_;  // The tokens whose entry on the device may be wrong.
  int rows_in_step_ = 0;          // Prepared for the last step.
  bool step_has_ended_ = true;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_PENALTY_HISTORY_H_
