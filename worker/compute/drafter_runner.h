// Runs a model's drafter on the rank that samples, after each step.
//
// The drafter first takes in the step's tokens that were not rejected, so that its keys and values
// keep up with the model's whether or not drafts are wanted. Then it guesses, one token a pass. Its
// samples have the same noise as the model's will, so the two agree far more often than two
// independent draws would.
//
// A prediction layer's row for position p is made of the model's result at p and the token at p
// + 1. When it goes on alone, its own result takes the place of the model's.
#ifndef PLIMSOLL_WORKER_COMPUTE_DRAFTER_RUNNER_H_
#define PLIMSOLL_WORKER_COMPUTE_DRAFTER_RUNNER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "kernels/check/cases.h"
#include "worker/compute/forward_pass.h"
#include "worker/compute/step_inputs.h"

namespace plimsoll {
namespace v1 {
class StepDone;
}  // namespace v1

// Adds the kernel paths that the drafter takes.
void AddKernelUse(const DrafterSpec& drafter, const Limits& limits, KernelUse& use);

class DrafterRunner {
 public:
  // `host` has a drafter in its layout. It must outlive this, and have lent the workspace.
  explicit DrafterRunner(const ShardContext& host);

  // As ShardRunner's: libraries take what they will ever need.
  absl::Status WarmUp();
  // Call when `step` has run, and its readouts have been taken. Adds the drafts to `done`.
  absl::Status Follow(const v1::Step& step, v1::StepDone& done);

 private:
  // A sequence for which drafts are being made.
  struct Guessing {
    int slot = 0;
    int sample = 0;  // The one in StepDone that gets them.
    int wanted = 0;
    int position = 0;  // Of its next row.
    int row = 0;       // Of the residual stream, where its last row was left.
  };

  // One run of the drafter's layers.
  struct Pass;

  absl::Status TakeIn(const v1::Step_Run& run, int first_row, int first_sample,
                      const v1::StepDone& done, Pass& pass);
  // Adds a draft for each of the pass's `guessing`. `results_norm` is the final norm of whichever
  // network left the rows that it starts from.
  absl::Status Run(const Pass& pass, const float* results_norm, v1::StepDone& done);
  void MakePredictionInput(const Pass& pass, const float* results_norm, int tokens) const;

  const ShardContext& host_;
  const DrafterSpec& spec_;
  const ShardContext context_;
  StepInputs inputs_;
  ForwardPass forward_;
  std::vector<int32_t> last_sampled_;  // [slots], by the model.
  std::vector<SampleResult> results_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_DRAFTER_RUNNER_H_
