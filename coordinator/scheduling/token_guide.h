// What limits the tokens that a sequence may sample, as the dispatcher sees it.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_TOKEN_GUIDE_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_TOKEN_GUIDE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/scheduling/scheduler.h"

namespace plimsoll {

struct NextMask {
  std::vector<uint32_t> words;  // [MaskWords(vocab)], or empty to allow every token.
  bool is_free = false;         // Every token is allowed from now on.
  // As `words`, after each token of a draft. It ends early where the draft cannot be right.
  std::vector<std::vector<uint32_t>> after_draft;
  bool is_slow = false;  // Masks take too long to be made for guesses.
};

// Follows one sequence. It may be slow, so it is never called under the coordinator's lock. Calls
// come from any thread, one at a time.
class TokenGuide {
 public:
  virtual ~TokenGuide() = default;

  // Takes the tokens that were sampled since the last call, and says which may come next. The
  // `draft` of those leaves no trace.
  virtual absl::StatusOr<NextMask> Advance(std::span<const int32_t> sampled,
                                           std::span<const int32_t> draft) = 0;
};

struct MadeMask {
  SequenceId id = 0;
  absl::StatusOr<NextMask> mask;
};

// A call to a guide that is due.
struct MaskOrder {
  MadeMask Make() const { return {id, guide->Advance(sampled, draft)}; }

  SequenceId id = 0;
  std::shared_ptr<const void> model;  // Keeps what the guide refers to, in case it is unloaded.
  std::shared_ptr<TokenGuide> guide;
  std::vector<int32_t> sampled;
  std::vector<int32_t> draft;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_TOKEN_GUIDE_H_
