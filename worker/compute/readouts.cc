#include "worker/compute/readouts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/bounds.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {
namespace {

using Readout = v1::StepDone::Readout;

// The final norm is applied on the host. Beside the layers it is no work, and it needs no buffer.
absl::Status SumHiddenStates(const ShardContext& context, Range tokens, Readout& readout) {
  constexpr int kTokensAtOnce = 32;
  const int64_t hidden = context.model.hidden;
  const float* residual = context.arena.At<float>(context.layout.residual);
  std::vector<double> sum(hidden);
  std::vector<float> rows;
  for (int first = tokens.begin; first < tokens.end; first += kTokensAtOnce) {
    rows.resize(std::min(kTokensAtOnce, tokens.end - first) * hidden);
    RETURN_IF_ERROR(context.backend.CopyOut(rows.data(), residual + first * hidden,
                                            std::span(rows).size_bytes()));
    for (auto row = rows.begin(); row != rows.end(); row += hidden) {
      const double squares = std::inner_product(row, row + hidden, row, 0.0);
      const double factor =
          context.model.final_mixer
              ? 1
              : 1 / std::sqrt(squares / static_cast<double>(hidden) + context.model.norm_epsilon);
      for (int i = 0; i < hidden; ++i) sum[i] += row[i] * factor;
    }
  }
  std::vector<float> gain(hidden, 1);
  if (const float* stored = context.arena.FloatsOf(context.model.final_norm)) {
    RETURN_IF_ERROR(context.backend.CopyOut(gain.data(), stored, std::span(gain).size_bytes()));
  }
  for (int i = 0; i < hidden; ++i) readout.add_values(static_cast<float>(sum[i] * gain[i]));
  return absl::OkStatus();
}

absl::Status ReadLogits(const ShardContext& context, const v1::Step::Run& run, int row,
                        Readout& readout) {
  const ModelSpec& model = context.model;
  float* logits = context.arena.At<float>(context.layout.logits) + int64_t{row} * model.vocab;
  const int count = model.classifier ? model.classifier->rows : model.vocab;
  if (model.classifier) {
    context.backend.Logits({.x = context.arena.At<float>(context.layout.residual),
                            .rows = context.arena.At<int32_t>(context.layout.sampled_rows) + row,
                            .num_rows = 1,
                            .norm = {context.arena.FloatsOf(model.final_norm), model.norm_epsilon},
                            .head = context.arena.MatrixOf(*model.classifier),
                            .out = logits,
                            .out_stride = count});
  }
  for (const int32_t index : run.read_logits()) {
    RETURN_IF_ERROR(CheckBounds({{"a logit's index", index, 0, count - 1}}));
    float logit = 0;
    RETURN_IF_ERROR(context.backend.CopyOut(&logit, logits + index, sizeof(logit)));
    readout.add_values(logit);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TakeReadouts(const ShardContext& context, const v1::Step& step, v1::StepDone& done) {
  int tokens = 0;
  int samples = 0;
  for (const v1::Step::Run& run : step.runs()) {
    tokens += run.tokens_size();
    samples += run.samples();
    if (run.pooled_tokens() > 0) {
      RETURN_IF_ERROR(
          SumHiddenStates(context, {tokens - run.pooled_tokens(), tokens}, *done.add_readouts()));
    } else if (!run.read_logits().empty()) {
      RETURN_IF_ERROR(ReadLogits(context, run, samples - 1, *done.add_readouts()));
    }
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
