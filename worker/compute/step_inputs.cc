#include "worker/compute/step_inputs.h"

#include <algorithm>

#include "base/bounds.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"
#include "shard/pool_sizes.h"

namespace plimsoll {
namespace {

// Makes a token the greedy choice. Log-probabilities are taken before biases, so this scores it.
constexpr float kForcingBias = 1e30f;

absl::Status CheckRange(const char* what, int64_t value, int64_t lowest, int64_t highest) {
  const std::optional<std::string> problem = OutOfBounds(value, lowest, highest);
  return problem ? Internal("a step's {} {}", what, *problem) : absl::OkStatus();
}

absl::Status CheckEach(const char* what, const google::protobuf::RepeatedField<int32_t>& values,
                       int lowest, int highest) {
  for (const int32_t value : values) RETURN_IF_ERROR(CheckRange(what, value, lowest, highest));
  return absl::OkStatus();
}

}  // namespace

StepInputs::StepInputs(const ShardContext& context, int sampled_ahead)
    : context_(context),
      sampled_ahead_(sampled_ahead),
      slots_(context.limits.slots),
      halves_(context),
      ngrams_(context) {
  const ShardLayout& layout = context.layout;
  const Region& last = context.samples()         ? layout.sample_settings
                       : context.is_last_stage() ? layout.sampled_rows
                                                 : layout.runs;
  staging_.resize(last.offset + last.bytes - layout.tokens.offset);
}

absl::StatusOr<StepShape> StepInputs::Upload(const v1::Step& step) {
  const ShardLayout& layout = context_.layout;
  Backend& backend = context_.backend;
  RETURN_IF_ERROR(CheckRange("number of runs", step.runs_size(), 1, context_.limits.slots));
  biases_.clear();
  sampling_slots_.clear();
  history_edits_.clear();
  masked_rows_ = 0;
  StepShape shape;
  for (const v1::Step::Run& run : step.runs()) {
    RETURN_IF_ERROR(Check(run, shape));
    for (const v1::Step::TableUpdate& update : run.tables()) {
      RETURN_IF_ERROR(UpdateTable(run.slot(), update));
    }
    if (run.has_sampling() && context_.samples()) {
      RETURN_IF_ERROR(StartSampling(run.slot(), run.sampling()));
    }
    StageTokens(run, shape);
    if (context_.is_last_stage()) StageSamples(run, shape);
    shape = {shape.tokens + run.tokens_size(), shape.runs + 1, shape.samples + run.samples()};
  }
  StagePadding(shape);
  backend.CopyIn(context_.arena.At<std::byte>(layout.tokens), staging_.data(),
                 std::ssize(staging_));
  shape.cut = halves_.Upload({Staged<Run>(layout.runs), static_cast<size_t>(shape.runs)});
  RETURN_IF_ERROR(ngrams_.Upload({Staged<Run>(layout.runs), static_cast<size_t>(shape.runs)},
                                 Staged<int32_t>(layout.tokens)));
  if (!biases_.empty()) {
    backend.CopyIn(context_.arena.At<LogitBias>(layout.logit_biases), biases_.data(),
                   std::span(biases_).size_bytes());
  }
  return shape;
}

absl::Status StepInputs::UploadMasks(std::span<const std::string> masks) {
  RETURN_IF_ERROR(CheckRange("number of masks", std::ssize(masks), masked_rows_, masked_rows_));
  const int64_t bytes = int64_t{sizeof(uint32_t)} * MaskWords(context_.model.vocab);
  std::byte* row = context_.arena.At<std::byte>(context_.layout.token_masks);
  for (const std::string& mask : masks) {
    if (mask.empty()) {
      context_.backend.CopyIn(row, std::string(bytes, '\xFF').data(), bytes);
    } else {
      RETURN_IF_ERROR(CheckRange("size of a mask", std::ssize(mask), bytes, bytes));
      context_.backend.CopyIn(row, mask.data(), bytes);
    }
    row += bytes;
  }
  return absl::OkStatus();
}

void StepInputs::RememberSamples(std::span<const SampleResult> results) {
  for (size_t row = 0; row < results.size(); ++row) {
    Slot& slot = slots_[sampling_slots_[row]];
    // After a failed sample any token will do: the coordinator is ending that request.
    slot.last_sampled = std::max(results[row].token, 0);
    if (slot.forced_rows-- <= 0 && slot.history) slot.history->NoteSample(results[row].token);
  }
}

int StepInputs::top_logprobs(int row) const {
  return slots_[sampling_slots_[row]].settings.top_logprobs;
}

template <typename T>
T* StepInputs::Staged(const Region& region) {
  return reinterpret_cast<T*>(staging_.data() + (region.offset - context_.layout.tokens.offset));
}

absl::Status StepInputs::Check(const v1::Step::Run& run, const StepShape& before) const {
  const Limits& limits = context_.limits;
  const int last_token = context_.model.vocab - 1;
  const int count = run.tokens_size();
  RETURN_IF_ERROR(CheckRange("slot", run.slot(), 0, limits.slots - 1));
  RETURN_IF_ERROR(CheckRange("token count", count, 1, limits.step_tokens - before.tokens));
  RETURN_IF_ERROR(CheckRange("position", run.first_position(), 0, limits.context - count));
  RETURN_IF_ERROR(CheckEach("token", run.tokens(), -1, last_token));
  RETURN_IF_ERROR(CheckRange("sample count", run.samples(), 0,
                             std::min(count, limits.sampled_rows - before.samples)));
  RETURN_IF_ERROR(CheckRange("count of free samples", run.samples() - run.forced_tokens_size(),
                             run.is_masked() || !run.read_logits().empty() ? 1 : 0, count));
  RETURN_IF_ERROR(CheckRange("count of pooled tokens", run.pooled_tokens(), 0, count));
  return CheckEach("forced token", run.forced_tokens(), 0, last_token);
}

absl::Status StepInputs::UpdateTable(int slot, const v1::Step::TableUpdate& update) {
  RETURN_IF_ERROR(CheckRange("pool", update.pool(), 0, kStateKinds - 1));
  const auto kind = static_cast<StateKind>(update.pool());
  const int columns = RulesOf(kind, context_.limits).table_columns;
  const auto& entries = update.entries();
  RETURN_IF_ERROR(CheckRange("table index", update.first(), 0, columns - entries.size()));
  RETURN_IF_ERROR(CheckEach("table entry", entries, 0, context_.limits.pools[kind].entries - 1));
  int32_t* row = context_.arena.At<int32_t>(context_.layout.tables[kind]) + int64_t{slot} * columns;
  context_.backend.CopyIn(row + update.first(), entries.data(), entries.size() * sizeof(int32_t));
  if (kind == StateKind::kRecurrent) {
    const std::span<const int32_t> states(entries.data(), entries.size());
    halves_.NoteStates(slot, update.first(), states);
    ngrams_.NoteStates(slot, update.first(), states);
  }
  return absl::OkStatus();
}

absl::Status StepInputs::StartSampling(int slot, const v1::SamplingParams& spec) {
  const int vocab = context_.model.vocab;
  RETURN_IF_ERROR(CheckRange("bias count", spec.logit_bias_size(), 0, kMaxLogitBiases));
  RETURN_IF_ERROR(CheckRange("top_logprobs", spec.top_logprobs(), -1, kMaxTopLogprobs));
  RETURN_IF_ERROR(CheckEach("history token", spec.history(), 0, vocab - 1));
  Slot& state = slots_[slot];
  state.settings = {.seed = spec.seed(),
                    .temperature = spec.temperature(),
                    .top_k = spec.top_k(),
                    .top_p = spec.top_p(),
                    .min_p = spec.min_p(),
                    .history_row = spec.history().empty() ? -1 : slot,
                    .repetition_penalty = spec.repetition_penalty(),
                    .presence_penalty = spec.presence_penalty(),
                    .frequency_penalty = spec.frequency_penalty(),
                    .top_logprobs = std::min(spec.top_logprobs(), vocab)};
  state.biases.clear();
  for (const auto& [token, bias] : spec.logit_bias()) {
    RETURN_IF_ERROR(CheckRange("biased token", token, 0, vocab - 1));
    state.biases.push_back({token, bias});
  }
  state.history.reset();
  if (spec.history().empty()) return absl::OkStatus();

  state.history.emplace(slot, std::vector(spec.history().begin(), spec.history().end()),
                        spec.prompt_tokens(), spec.penalty_window());
  const std::vector<uint16_t> history = state.history->FirstRow(vocab);
  context_.backend.CopyIn(
      context_.arena.At<uint16_t>(context_.layout.history) + int64_t{slot} * vocab, history.data(),
      std::span(history).size_bytes());
  return absl::OkStatus();
}

// A graph may compute more tokens, runs and samples than the step has.
void StepInputs::StagePadding(const StepShape& shape) {
  const ShardLayout& layout = context_.layout;
  const auto fill = [&]<typename T>(const Region& region, int used, T value) {
    std::fill(Staged<T>(region) + used, Staged<T>(region) + region.bytes / sizeof(T), value);
  };
  fill(layout.tokens, shape.tokens, int32_t{0});
  fill(layout.positions, shape.tokens, int32_t{0});
  fill(layout.slots, shape.tokens, kPaddingSlot);
  fill(layout.runs, shape.runs, Run{});
  if (context_.is_last_stage()) fill(layout.sampled_rows, shape.samples, int32_t{0});
}

void StepInputs::StageTokens(const v1::Step::Run& run, const StepShape& before) {
  const ShardLayout& layout = context_.layout;
  Staged<Run>(layout.runs)[before.runs] = {before.tokens, run.tokens_size(), run.first_position(),
                                           run.slot()};
  for (int i = 0; i < run.tokens_size(); ++i) {
    const int32_t token = run.tokens(i) < 0 ? slots_[run.slot()].last_sampled : run.tokens(i);
    Staged<int32_t>(layout.tokens)[before.tokens + i] = token;
    Staged<int32_t>(layout.positions)[before.tokens + i] = run.first_position() + i;
    Staged<int32_t>(layout.slots)[before.tokens + i] = run.slot();
    if (auto& history = slots_[run.slot()].history) history->Place(run.first_position() + i, token);
  }
}

void StepInputs::StageSamples(const v1::Step::Run& run, const StepShape& before) {
  const ShardLayout& layout = context_.layout;
  Slot& slot = slots_[run.slot()];
  slot.forced_rows = run.forced_tokens_size();
  for (int sample = 0; sample < run.samples(); ++sample) {
    const int token_in_run = run.tokens_size() - run.samples() + sample;
    Staged<int32_t>(layout.sampled_rows)[before.samples + sample] = before.tokens + token_in_run;
    sampling_slots_.push_back(run.slot());
    if (!context_.samples()) continue;

    const int first_bias = static_cast<int>(biases_.size());
    SampleSettings settings = slot.settings;
    if (sample < run.forced_tokens_size()) {
      settings = {.top_logprobs = settings.top_logprobs};
      biases_.push_back({run.forced_tokens(sample), kForcingBias});
    } else {
      if (run.is_masked()) settings.mask_row = masked_rows_++;
      biases_.insert(biases_.end(), slot.biases.begin(), slot.biases.end());
      if (slot.history) {
        slot.history->Prepare(run.first_position() + token_in_run + 1, before.samples + sample,
                              history_edits_);
      }
    }
    settings.position = run.first_position() + token_in_run + sampled_ahead_;
    settings.first_bias = first_bias;
    settings.num_biases = static_cast<int>(biases_.size()) - first_bias;
    Staged<SampleSettings>(layout.sample_settings)[before.samples + sample] = settings;
  }
}

}  // namespace plimsoll
