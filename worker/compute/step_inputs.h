#ifndef PLIMSOLL_WORKER_COMPUTE_STEP_INPUTS_H_
#define PLIMSOLL_WORKER_COMPUTE_STEP_INPUTS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/compute/forward_pass.h"
#include "worker/compute/ngram_rows.h"
#include "worker/compute/shard_context.h"

namespace plimsoll {
namespace v1 {
class SamplingParams;
class Step;
class Step_Run;
class Step_TableUpdate;
}  // namespace v1

// Checks each Step and puts it on the device. Keeps what later steps leave unsaid: each slot's
// tables, its way of sampling and its last token.
class StepInputs {
 public:
  // `context` must outlive it. A row's sample is of the token so many positions after it.
  explicit StepInputs(const ShardContext& context, int sampled_ahead = 1);

  absl::StatusOr<StepShape> Upload(const v1::Step& step);
  // Whether this rank needs masks to sample the step that was uploaded last.
  bool awaits_masks() const { return masked_rows_ > 0; }
  absl::Status UploadMasks(std::span<const std::string> masks);
  // What the sampler must be given with that step.
  std::span<const HistoryEdit> history_edits() const { return history_edits_; }
  // The results of the step that was uploaded last.
  void RememberSamples(std::span<const SampleResult> results);
  // How many alternatives that step's row asked for.
  int top_logprobs(int row) const;

 private:
  struct Slot {
    int32_t last_sampled = 0;
    SampleSettings settings;
    std::vector<LogitBias> biases;
    std::optional<PenaltyHistory> history;  // Only with penalties.
    int forced_rows = 0;                    // Of the last step, whose results are yet to come.
  };

  template <typename T>
  T* Staged(const Region& region);
  absl::Status Check(const v1::Step_Run& run, const StepShape& before) const;
  absl::Status UpdateTable(int slot, const v1::Step_TableUpdate& update);
  absl::Status StartSampling(int slot, const v1::SamplingParams& spec);
  void StageTokens(const v1::Step_Run& run, const StepShape& before);
  void StageSamples(const v1::Step_Run& run, const StepShape& before);
  void StagePadding(const StepShape& shape);

  const ShardContext& context_;
  const int sampled_ahead_;
  std::vector<Slot> slots_;
  StepHalves halves_;
  NgramRows ngrams_;
  std::vector<std::byte> staging_;   // The arena from `tokens` to the end of `sample_settings`.
  std::vector<LogitBias> biases_;    // Of the step.
  std::vector<int> sampling_slots_;  // [samples]
  std::vector<HistoryEdit> history_edits_;
  int masked_rows_ = 0;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_STEP_INPUTS_H_
