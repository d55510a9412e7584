#include "worker/compute/drafter_runner.h"

#include <algorithm>

#include "base/bounds.h"
#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"
#include "worker/compute/dummy_step.h"
#include "worker/compute/operators.h"

namespace plimsoll {
namespace {

ShardContext DrafterContext(const ShardContext& host) {
  const ModelSpec& model = host.model.drafter->model;
  const ShardLayout& layout = *host.layout.drafter;
  return {model,        WholeShard(model, host.shard.kind), host.limits, layout,
          host.backend, host.arena.BorrowedFor(layout)};
}

// Penalties are left out, since those would need counts of the drafter's own.
void CopySampling(const v1::SamplingParams& models, int vocab, v1::SamplingParams& own) {
  own.set_seed(models.seed());
  own.set_temperature(models.temperature());
  own.set_top_k(models.top_k());
  own.set_top_p(models.top_p());
  own.set_min_p(models.min_p());
  for (const auto& [token, bias] : models.logit_bias()) {
    if (token < vocab) (*own.mutable_logit_bias())[token] = bias;
  }
}

}  // namespace

struct DrafterRunner::Pass {
  v1::Step step;
  int tokens = 0;
  int spare_tokens = 0;            // That a draft model may add to those of the model's step.
  std::vector<Range> source_rows;  // Of the residual stream: one for each token, in order.
  std::vector<Guessing> guessing;  // One for each sample.

  void AddSourceRows(Range rows) {
    if (!source_rows.empty() && source_rows.back().end == rows.begin) {
      source_rows.back().end = rows.end;
    } else {
      source_rows.push_back(rows);
    }
  }
};

void AddKernelUse(const DrafterSpec& drafter, const Limits& limits, KernelUse& use) {
  const ModelSpec& model = drafter.model;
  for (const LayerSpec& layer : model.layers) {
    use.has_gates |= layer.output_scale.has_value();
    for (const BlockSpec& block : layer.blocks)
      AddKernelUse(block, WholeOf(block), model, limits, use);
  }
  use.embeddings.insert(model.embedding.type);
  use.heads.insert(model.head_or_embedding().type);
  if (!drafter.input) return;
  use.has_post_norms = true;
  use.normed_products.insert(drafter.input->embedding_half.type);
}

DrafterRunner::DrafterRunner(const ShardContext& host)
    : host_(host),
      spec_(*host.model.drafter),
      context_(DrafterContext(host)),
      inputs_(context_, /*sampled_ahead=*/spec_.input ? 2 : 1),
      forward_(context_, /*group=*/nullptr, {context_.shard.vocab}),
      last_sampled_(host.limits.slots) {}

absl::Status DrafterRunner::WarmUp() {
  const Limits& limits = context_.limits;
  const auto run = [&](int runs, int tokens_each) {
    const Pass pass{.step = DummyStep(runs, tokens_each), .source_rows = {{0, runs * tokens_each}}};
    v1::StepDone unused;
    return Run(pass, context_.arena.FloatsOf(context_.model.final_norm), unused);
  };
  for (int tokens = std::min(limits.step_tokens, limits.context); tokens > 0; tokens /= 2) {
    RETURN_IF_ERROR(run(1, tokens));
  }
  return run(std::min(limits.slots, limits.sampled_rows), 1);
}

absl::Status DrafterRunner::Follow(const v1::Step& step, v1::StepDone& done) {
  Pass pass{.spare_tokens = context_.limits.step_tokens};
  for (const v1::Step::Run& run : step.runs()) pass.spare_tokens -= run.tokens_size();
  int row = 0;
  int sample = 0;
  for (const v1::Step::Run& run : step.runs()) {
    RETURN_IF_ERROR(TakeIn(run, row, sample, done, pass));
    row += run.tokens_size();
    sample += run.samples();
  }
  RETURN_IF_ERROR(Run(pass, host_.arena.FloatsOf(host_.model.final_norm), done));

  for (int made = 1;; ++made) {
    Pass next;
    for (const Guessing& one : pass.guessing) {
      const v1::StepDone::Sample& drafted = done.samples(one.sample);
      if (made == one.wanted || drafted.drafts_size() < made) continue;
      v1::Step::Run& run = *next.step.add_runs();
      run.set_slot(one.slot);
      run.set_first_position(one.position);
      run.add_tokens(drafted.drafts(made - 1));
      run.set_samples(1);
      next.AddSourceRows({one.row, one.row + 1});
      next.guessing.push_back({one.slot, one.sample, one.wanted, one.position + 1, next.tokens++});
    }
    if (next.guessing.empty()) return absl::OkStatus();
    pass = std::move(next);
    RETURN_IF_ERROR(Run(pass, context_.arena.FloatsOf(context_.model.final_norm), done));
  }
}

absl::Status DrafterRunner::TakeIn(const v1::Step::Run& run, int first_row, int first_sample,
                                   const v1::StepDone& done, Pass& pass) {
  const int count = run.tokens_size();
  const int room = context_.limits.context - run.first_position() - count;
  RETURN_IF_ERROR(CheckBounds({{"a next token", run.next_token(), 0, host_.model.vocab - 1},
                               {"a count of drafts", run.wanted_drafts(), 0,
                                run.samples() > 0 ? std::min(room, kMaxDrafterTokens) : 0}}));
  // The tokens that the run's samples confirm, and the one after them.
  std::vector<int32_t> tokens(run.tokens().begin(), run.tokens().end());
  std::ranges::replace(tokens, -1, last_sampled_[run.slot()]);
  int kept = count;
  int sample = first_sample;
  int32_t next = run.next_token();
  if (run.samples() > 0) {
    kept = count - run.samples() + 1;
    for (; kept < count && done.samples(sample).token() == tokens[kept]; ++sample) ++kept;
    next = last_sampled_[run.slot()] = std::max(done.samples(sample).token(), 0);
  }
  tokens.resize(kept);
  tokens.push_back(next);

  // A draft model needs a row for that last token only to guess from. The next step brings it
  // again.
  pass.spare_tokens += count - kept;
  const bool guesses = run.wanted_drafts() > 0 && (spec_.input || pass.spare_tokens > 0);
  if (spec_.input) {
    tokens.erase(tokens.begin());
  } else if (guesses) {
    --pass.spare_tokens;
  } else {
    tokens.pop_back();
  }
  v1::Step::Run& own = *pass.step.add_runs();
  own.set_slot(run.slot());
  own.set_first_position(run.first_position());
  // A draft model may lack the last few tokens of the model's vocabulary.
  for (const int32_t token : tokens) own.add_tokens(token < context_.model.vocab ? token : 0);
  if (run.has_sampling())
    CopySampling(run.sampling(), context_.model.vocab, *own.mutable_sampling());
  pass.AddSourceRows({first_row, first_row + kept});
  pass.tokens += own.tokens_size();
  if (!guesses) return absl::OkStatus();
  own.set_samples(1);
  pass.guessing.push_back({run.slot(), sample, run.wanted_drafts(),
                           run.first_position() + own.tokens_size(), pass.tokens - 1});
  return absl::OkStatus();
}

absl::Status DrafterRunner::Run(const Pass& pass, const float* results_norm, v1::StepDone& done) {
  ASSIGN_OR_RETURN(const StepShape shape, inputs_.Upload(pass.step));
  if (spec_.input) {
    MakePredictionInput(pass, results_norm, shape.tokens);
    RETURN_IF_ERROR(forward_.ComputeFromResidual(shape));
  } else {
    RETURN_IF_ERROR(forward_.Compute(shape));
  }
  RETURN_IF_ERROR(forward_.Sample(shape));
  results_.resize(shape.samples);
  RETURN_IF_ERROR(context_.backend.CopyOut(
      results_.data(), context_.arena.At<SampleResult>(context_.layout.sample_results),
      std::span(results_).size_bytes()));
  for (size_t row = 0; row < pass.guessing.size(); ++row) {
    if (results_[row].token < 0) continue;  // Its logits are not finite, which harms no answer.
    v1::StepDone::Sample& sample = *done.mutable_samples(pass.guessing[row].sample);
    sample.add_drafts(results_[row].token);
    sample.add_draft_logprobs(results_[row].logprob);
  }
  return absl::OkStatus();
}

// See PredictionInput. It replaces the residual stream, which it first reads.
void DrafterRunner::MakePredictionInput(const Pass& pass, const float* results_norm,
                                        int tokens) const {
  const ModelSpec& model = context_.model;
  const PredictionInput& input = *spec_.input;
  const Arena& arena = context_.arena;
  Backend& backend = context_.backend;
  const int64_t hidden = model.hidden;
  float* residual = arena.At<float>(context_.layout.residual);
  float* results = arena.At<float>(context_.layout.hidden_buffers[0]);
  float* other = arena.At<float>(context_.layout.hidden_buffers[1]);
  backend.Zero(results, int64_t{sizeof(float)} * tokens * hidden);
  float* out = results;
  for (const Range rows : pass.source_rows) {
    backend.AddNormed({residual + rows.begin * hidden,
                       rows.size(),
                       model.hidden,
                       {results_norm, model.norm_epsilon},
                       out});
    out += rows.size() * hidden;
  }
  backend.Embed({.table = arena.MatrixOf(model.embedding),
                 .scale = model.embedding_scale,
                 .tokens = arena.At<int32_t>(context_.layout.tokens),
                 .num_tokens = tokens,
                 .out = other});
  const auto project = [&](const float* x, const Tensor& gain, const Tensor& half, float* product) {
    backend.ProjectNormed({x,
                           tokens,
                           {arena.FloatsOf(gain), model.norm_epsilon},
                           1,
                           {arena.MatrixOf(half)},
                           {product}});
  };
  project(other, input.embedding_norm, input.embedding_half, residual);
  project(results, input.hidden_norm, input.hidden_half, other);
  backend.AddNormed({other, tokens, model.hidden, {}, residual});
}

}  // namespace plimsoll
