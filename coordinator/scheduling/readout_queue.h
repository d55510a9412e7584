// Gathers what embeddings and a reranker's scores are made of: hidden states or logits of a prompt,
// which the workers read out as they compute it.
#ifndef PLIMSOLL_COORDINATOR_SCHEDULING_READOUT_QUEUE_H_
#define PLIMSOLL_COORDINATOR_SCHEDULING_READOUT_QUEUE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "coordinator/scheduling/scheduler.h"

namespace plimsoll {
namespace v1 {
class Step_Run;
class StepDone;
}  // namespace v1

// One of the two is set.
struct ReadoutSpec {
  // The sum of the final hidden states from this position to the prompt's end. Those positions must
  // not come from another sequence's pages. The prompt's last never does.
  std::optional<int> pool_from;
  std::vector<int32_t> logits;  // These logits, after the prompt.
};

// For sequences that sample one token. Every method ignores a sequence that has no readout.
class ReadoutQueue {
 public:
  void Add(SequenceId id, ReadoutSpec spec);
  void Remove(SequenceId id) { readouts_.erase(id); }
  // No step of it may be in flight.
  void MoveTo(SequenceId id, ReadoutQueue& other) {
    other.Remove(id);
    other.readouts_.insert(readouts_.extract(id));
  }

  // For each run of a step that is being filled, in order. Adds what it is to read out. A position
  // that is computed again after a preemption is not counted again.
  void Ask(int64_t step, SequenceId id, v1::Step_Run& run);
  // An error means that the worker's reply makes no sense.
  absl::Status Finish(const v1::StepDone& done);
  // The steps in flight are lost.
  void Interrupt();
  // Whole once the sequence has sampled its token.
  std::vector<float> Take(SequenceId id);

 private:
  struct Readout {
    ReadoutSpec spec;  // Its pool_from moves on as the sums come in.
    int asked_until = 0;
    std::vector<float> values;
  };
  struct Question {
    int64_t step = 0;
    SequenceId id = 0;
    int end = 0;
  };

  std::map<SequenceId, Readout> readouts_;
  std::deque<Question> in_flight_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_SCHEDULING_READOUT_QUEUE_H_
