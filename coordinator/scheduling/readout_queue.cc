#include "coordinator/scheduling/readout_queue.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

void ReadoutQueue::Add(SequenceId id, ReadoutSpec spec) { readouts_[id] = {std::move(spec)}; }

void ReadoutQueue::Ask(int64_t step, SequenceId id, v1::Step::Run& run) {
  const auto found = readouts_.find(id);
  if (found == readouts_.end()) return;
  Readout& readout = found->second;
  const int end = run.first_position() + run.tokens_size();
  if (readout.spec.pool_from) {
    const int begin = std::max(*readout.spec.pool_from, readout.asked_until);
    if (end <= begin) return;
    run.set_pooled_tokens(end - begin);
    readout.asked_until = end;
  } else {
    if (run.samples() == 0) return;
    run.mutable_read_logits()->Add(readout.spec.logits.begin(), readout.spec.logits.end());
  }
  in_flight_.push_back({step, id, end});
}

absl::Status ReadoutQueue::Finish(const v1::StepDone& done) {
  const auto asked = std::ranges::count(in_flight_, done.number(), &Question::step);
  if (asked != done.readouts_size()) {
    return Internal("got {} readouts of step {}, and asked for {}", done.readouts_size(),
                    done.number(), asked);
  }
  for (const v1::StepDone::Readout& answer : done.readouts()) {
    const Question question = in_flight_.front();
    in_flight_.pop_front();
    const auto found = readouts_.find(question.id);
    if (found == readouts_.end()) continue;
    Readout& readout = found->second;
    readout.values.resize(answer.values_size());
    for (int i = 0; i < answer.values_size(); ++i) readout.values[i] += answer.values(i);
    if (readout.spec.pool_from) readout.spec.pool_from = question.end;
  }
  return absl::OkStatus();
}

void ReadoutQueue::Interrupt() {
  in_flight_.clear();
  for (auto& [id, readout] : readouts_) readout.asked_until = 0;
}

std::vector<float> ReadoutQueue::Take(SequenceId id) {
  auto taken = readouts_.extract(id);
  return taken ? std::move(taken.mapped().values) : std::vector<float>();
}

}  // namespace plimsoll
