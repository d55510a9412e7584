// Keeps track of the masks that the steps in flight wait for. It makes none, and has no thread.
//
// A step goes out without its masks. The mask for a sample is ordered once the token before it is
// known, and a step's masks are sent together when the last has been made. The rank that samples
// needs them only after its layers, so they are made while it computes.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_MASK_QUEUE_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_MASK_QUEUE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "coordinator/scheduling/token_guide.h"

namespace plimsoll {
namespace v1 {
class Masks;
}  // namespace v1

// Every method ignores a sequence that has no guide.
class MaskQueue {
 public:
  struct Delay {
    SequenceId id = 0;
    absl::Duration so_far;
  };

  // `position` is that of the sequence's first sample.
  void Add(SequenceId id, std::shared_ptr<TokenGuide> guide, int position);
  void Remove(SequenceId id) { guided_.erase(id); }
  // No step may be waiting for it. A mask that is being made must then be delivered to `other`.
  void MoveTo(SequenceId id, MaskQueue& other) {
    other.Remove(id);
    other.guided_.insert(guided_.extract(id));
  }

  // For each run of a step that is being filled, in order, which samples at `position` and after
  // each token of `draft`. True if those samples are to wait for masks.
  bool Expect(int64_t step, SequenceId id, int position, std::span<const int32_t> draft = {});
  // How many drafts a run may have. Absent if the sequence has no guide; one that has can have no
  // run of drafts alone, since that would start at a place that the guide has not reached.
  std::optional<int> MostDrafts(SequenceId id) const;
  // False if it was sampled without a mask, since the guide failed on a draft that proved right.
  [[nodiscard]] bool NoteToken(SequenceId id, int32_t token);
  // The orders that have become due.
  std::vector<MaskOrder> TakeOrders();
  void Deliver(SequenceId id, NextMask mask);
  // False unless the oldest step that waits has all of its masks.
  bool NextMasks(v1::Masks& message);

  // The steps in flight are lost. Guides keep their places, since no token is sampled twice.
  void Interrupt() { steps_.clear(); }
  // Returns the sequences whose masks are being made.
  std::vector<Delay> PassTime(absl::Duration elapsed);
  // Lets the steps in flight go on without this sequence's masks. It is late until its next
  // Deliver.
  void Withdraw(SequenceId id);
  bool IsLate(SequenceId id) const;

 private:
  struct Guided {
    std::shared_ptr<TokenGuide> guide;
    int position = 0;                       // Of the first token that is not known.
    std::vector<int32_t> unseen;            // The tokens that the guide has not been given.
    std::optional<NextMask> mask;           // For `position`.
    std::optional<absl::Duration> ordered;  // How long ago, while that mask is being made.
    std::vector<int32_t> draft;             // That the mask was ordered for.
    int masked_end = 0;                     // Masks have been made for the positions before this.
    bool is_late = false;
    bool is_slow = false;
  };
  struct Row {
    std::optional<SequenceId> id;  // Absent once it is withdrawn.
    int position = 0;
    std::vector<int32_t> draft;
  };
  struct WaitingStep {
    int64_t number = 0;
    std::vector<Row> rows;
  };

  // Null if the row may sample anything.
  Guided* GuideOf(const Row& row);
  static bool HasMasksFor(const Guided& guided, const Row& row);

  std::map<SequenceId, Guided> guided_;
  std::deque<WaitingStep> steps_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_MASK_QUEUE_H_
