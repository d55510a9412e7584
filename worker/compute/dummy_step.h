#ifndef PLIMSOLL_WORKER_COMPUTE_DUMMY_STEP_H_
#define PLIMSOLL_WORKER_COMPUTE_DUMMY_STEP_H_

#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

// For warming up: runs of zeros that all write to page 0, each with one sample.
inline v1::Step DummyStep(int runs, int tokens_per_run) {
  v1::Step step;
  for (int slot = 0; slot < runs; ++slot) {
    v1::Step::Run& run = *step.add_runs();
    run.set_slot(slot);
    run.mutable_tokens()->Resize(tokens_per_run, 0);
    run.set_samples(1);
  }
  return step;
}

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_DUMMY_STEP_H_
