#include "worker/compute/shard_runner.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "base/size.h"
#include "base/status.h"
#include "kernels/cuda/graph_footprint.h"
#include "planner/cost/runtime_bytes.h"
#include "plimsoll/v1/worker.pb.h"
#include "worker/compute/dummy_step.h"
#include "worker/compute/readouts.h"
#include "worker/compute/step_padding.h"

namespace plimsoll {
namespace {

bool CoversVocab(const std::vector<Range>& shares, const Shard& shard, int vocab) {
  int covered = 0;
  for (const Range& share : shares) {
    if (share.begin != covered || share.end <= share.begin) return false;
    covered = share.end;
  }
  return covered == vocab && std::ssize(shares) == shard.width && shares[shard.rank] == shard.vocab;
}

absl::Status CheckRoomForShard(Backend& backend, int64_t bytes, int64_t held_bytes) {
  ASSIGN_OR_RETURN(const MemoryInfo memory, backend.Memory());
  if (memory.free_bytes + held_bytes >= bytes) return absl::OkStatus();
  return ResourceExhausted(
      "its shard takes {} and only {} is free, less than when the plan was made; stop what else "
      "uses the device, or leave it room with --reserve",
      FormatSize(bytes), FormatSize(memory.free_bytes + held_bytes));
}

}  // namespace

absl::StatusOr<ShardContext> AllocateShard(const ModelSpec& model, const Shard& shard,
                                           const Limits& limits, Backend& backend) {
  RETURN_IF_ERROR(ValidateShard(model, shard, limits));
  if (shard.kind != backend.info().kind) return Internal("the shard is for another kind of device");
  ShardLayout layout = LayOutShard(model, shard, limits);
  RETURN_IF_ERROR(CheckRoomForShard(backend, layout.total_bytes(), /*held_bytes=*/0));
  ASSIGN_OR_RETURN(DeviceBuffer buffer, backend.Allocate(layout.weight_bytes));
  Arena arena(std::move(buffer), layout);
  ASSIGN_OR_RETURN(DeviceBuffer state, backend.Allocate(layout.kv_bytes + layout.scratch_bytes));
  arena.SetState(std::move(state));
  ShardContext context{model, shard, limits, std::move(layout), backend, std::move(arena)};
  if (context.layout.offload) {
    ASSIGN_OR_RETURN(context.host, HostSpace::Allocate(shard, *context.layout.offload, backend));
  }
  return context;
}

absl::Status RenewState(ShardContext& context, const Limits& limits) {
  ShardLayout& layout = context.layout;
  if (context.arena.has_state() && limits == context.limits) {
    // An interrupted step may have left anything in the pages and the workspace.
    context.backend.Zero(context.arena.At<std::byte>({.offset = layout.weight_bytes}),
                         layout.kv_bytes + layout.scratch_bytes);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(ValidateShard(context.model, context.shard, limits));
  ShardLayout resized = LayOutShard(context.model, context.shard, limits);
  if (resized.weight_bytes != layout.weight_bytes) {
    return Internal("the weights that it was told to keep are not those of the plan");
  }
  context.arena.SetState(nullptr);
  RETURN_IF_ERROR(CheckRoomForShard(context.backend, resized.total_bytes(), layout.weight_bytes));
  ASSIGN_OR_RETURN(DeviceBuffer state,
                   context.backend.Allocate(resized.kv_bytes + resized.scratch_bytes));
  context.arena.SetState(std::move(state));
  context.limits = limits;
  layout = std::move(resized);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<ShardRunner>> ShardRunner::Create(
    const ShardContext& context, const std::vector<Range>& stage_vocab, Links& links) {
  const Shard& shard = context.shard;
  const bool is_leader = shard.rank == 0;
  if ((shard.width > 1) != (links.group != nullptr) ||
      (is_leader && !context.is_first_stage()) != (links.previous != nullptr) ||
      (is_leader && !context.is_last_stage()) != (links.next != nullptr)) {
    return Internal("the shard does not match this worker's links");
  }
  if (context.is_last_stage() && !CoversVocab(stage_vocab, shard, context.model.vocab)) {
    return Internal("the stage's shares of the vocabulary do not match the shard");
  }
  std::unique_ptr<ShardRunner> runner(new ShardRunner(context, stage_vocab, links));
  if (shard.kind == DeviceKind::kCuda) RETURN_IF_ERROR(runner->WarmUp());
  if (runner->offload_) runner->offload_->EndWarmUp();
  return runner;
}

ShardRunner::ShardRunner(const ShardContext& context, const std::vector<Range>& stage_vocab,
                         Links& links)
    : context_(context),
      links_(links),
      inputs_(context_),
      offload_(context.host ? std::make_unique<OffloadRunner>(context) : nullptr),
      forward_(context_, links.group.get(), stage_vocab, offload_.get()),
      handover_(context_, links),
      results_(context_.limits.sampled_rows) {
  LendWorkspace();
  if (links_.group) links_.group->LendScratch(context_.arena.At<float>(context_.layout.peer_sums));
}

void ShardRunner::LendWorkspace() {
  context_.backend.SetWorkspace(context_.arena.At<std::byte>(context_.layout.workspace),
                                context_.layout.workspace_shape);
}

// This also frees the graphs. They captured this epoch's links, whose teardown waits for them.
ShardRunner::~ShardRunner() { context_.backend.SetWorkspace(nullptr, {}); }

absl::Status ShardRunner::RunStep(const v1::Step& step, MaskInbox& masks,
                                  const NextStepTokens& next_step_tokens, v1::StepDone& done) {
  ASSIGN_OR_RETURN(const StepShape shape, inputs_.Upload(step));
  const std::vector<std::span<float>> streams = forward_.Streams(shape.tokens);
  RETURN_IF_ERROR(handover_.Receive(streams, shape.tokens, next_step_tokens));
  RETURN_IF_ERROR(Compute(shape));
  // The coordinator has made them meanwhile. A GPU is still computing, and so waits for nothing.
  if (inputs_.awaits_masks()) {
    ASSIGN_OR_RETURN(const MaskInbox::StepMasks delivered, masks.Await(step.number()));
    RETURN_IF_ERROR(inputs_.UploadMasks(delivered));
  }
  RETURN_IF_ERROR(forward_.Sample(shape, inputs_.history_edits()));
  RETURN_IF_ERROR(handover_.Send(streams, shape.tokens));
  done.set_number(step.number());
  if (context_.samples()) RETURN_IF_ERROR(TakeReadouts(context_, step, done));
  if (!context_.sees_samples() || shape.samples == 0) return context_.backend.Synchronize();

  const std::span<SampleResult> results = std::span(results_).first(shape.samples);
  RETURN_IF_ERROR(context_.backend.CopyOut(
      results.data(), context_.arena.At<SampleResult>(context_.layout.sample_results),
      results.size_bytes()));
  inputs_.RememberSamples(results);
  for (int row = 0; row < shape.samples && context_.samples(); ++row) {
    const SampleResult& result = results[row];
    v1::StepDone::Sample& sample = *done.add_samples();
    sample.set_token(result.token);
    const int top = inputs_.top_logprobs(row);
    if (top < 0 || result.token < 0) continue;
    sample.set_logprob(result.logprob);
    sample.mutable_top_tokens()->Add(result.top_tokens, result.top_tokens + top);
    sample.mutable_top_logprobs()->Add(result.top_logprobs, result.top_logprobs + top);
  }
  return absl::OkStatus();
}

absl::Status ShardRunner::WarmUp() {
  const Limits& limits = context_.limits;
  Backend& backend = context_.backend;
  const auto run = [&](const v1::Step& step) {
    ASSIGN_OR_RETURN(const StepShape shape, inputs_.Upload(step));
    RETURN_IF_ERROR(Compute(shape));
    RETURN_IF_ERROR(forward_.Sample(shape));
    return backend.Synchronize();
  };
  ASSIGN_OR_RETURN(const MemoryInfo before, backend.Memory());
  // Libraries choose their kernels by size, and load each at first use.
  for (int tokens = std::min(limits.step_tokens, limits.context); tokens > 1; tokens /= 2) {
    RETURN_IF_ERROR(run(DummyStep(1, tokens)));
  }
  const int most_runs = std::min(limits.slots, limits.sampled_rows);
  const int driver = backend.info().driver_cuda_version;
  int most_rows =
      std::min(most_runs, MostGraphRows(backend.info(), *backend.thresholds(), *backend.paths()));
  // Such a graph has a segment for each layer, and a longer step waits for the CPU anyway.
  if (offload_) most_rows = std::min(most_rows, cuda::kMaxMatvecTokens);
  // The ranks must take the same steps, although their cards and drivers may differ.
  ASSIGN_OR_RETURN(const int wanted_graphs, LeastInStage(cuda::GraphCount(driver, most_rows)));
  const auto run_sizes_of = [&](int graphs) {
    for (int graph = 0; graph < graphs; ++graph) {
      RETURN_IF_ERROR(run(DummyStep(cuda::GraphTokens(graph), 1)));
    }
    return absl::OkStatus();
  };
  if (most_runs > cuda::GraphTokens(wanted_graphs - 1))
    RETURN_IF_ERROR(run(DummyStep(most_runs, 1)));
  RETURN_IF_ERROR(run_sizes_of(wanted_graphs));

  ASSIGN_OR_RETURN(const int graphs, RecordGraphs(wanted_graphs));
  ASSIGN_OR_RETURN(graphs_, LeastInStage(graphs));
  RETURN_IF_ERROR(run_sizes_of(graphs_));

  ASSIGN_OR_RETURN(const MemoryInfo after, backend.Memory());
  const Shard& shard = context_.shard;
  const Role role = RoleOf(context_.model, shard.kind, shard.layers, shard.rank, shard.width);
  LogInfo("warm-up and {} graphs took {}, and the plan allows {}", graphs_,
          FormatSize(std::max<int64_t>(0, before.free_bytes - after.free_bytes)),
          FormatSize(WarmUpBytes(driver, role, shard.layers.size(), limits)));
  return absl::OkStatus();
}

absl::StatusOr<int> ShardRunner::RecordGraphs(int wanted) {
  Backend& backend = context_.backend;
  if (!backend.paths()->IsOn(KernelPath::kGraphs)) return 0;
  for (int graph = 0; graph < wanted; ++graph) {
    const int runs = cuda::GraphTokens(graph);
    ASSIGN_OR_RETURN(const StepShape shape, inputs_.Upload(DummyStep(runs, 1)));
    const absl::Status recorded = backend.Record(runs, [&] { return forward_.Compute(shape); });
    if (recorded.ok()) continue;
    // A communicator is of no use after an error. The next epoch has new ones, and no graphs.
    const absl::Status health = backend.Synchronize();
    // The graphs so far may have left too little for the libraries, so only half are kept. The
    // first eight, which are not padded, are given up last.
    const int kept = !health.ok() ? 0 : graph > 8 ? std::max(8, graph / 2) : graph / 2;
    LogWarning("decoding{} will be slower, without graphs: {}{}",
               kept > 0 ? fmt::format(" more than {} at once", cuda::GraphTokens(kept - 1)) : "",
               Message(recorded),
               absl::IsResourceExhausted(recorded) ? "; a larger --reserve leaves them room" : "");
    if (!health.ok()) {
      backend.paths()->off |= Only(KernelPath::kGraphs);
      return recorded;
    }
    LendWorkspace();
    return RecordGraphs(kept);
  }
  return wanted;
}

// NCCL requires that all the ranks replay a collective, or none.
absl::StatusOr<int> ShardRunner::LeastInStage(int graphs) {
  if (!links_.group) return graphs;
  // Entry i counts the ranks that have more than i. The residual is at least this long.
  float counts[cuda::kMostGraphs] = {};
  std::fill_n(counts, graphs, 1.0f);
  float* device = context_.arena.At<float>(context_.layout.residual);
  context_.backend.CopyIn(device, counts, sizeof(counts));
  RETURN_IF_ERROR(links_.group->AllReduce(device, std::ssize(counts)));
  RETURN_IF_ERROR(context_.backend.CopyOut(counts, device, sizeof(counts)));
  context_.backend.Zero(device, sizeof(counts));
  return static_cast<int>(std::ranges::count(counts, static_cast<float>(context_.shard.width)));
}

// Every rank of a stage sees the same shape, so all replay or none does. A graph ends with the
// logits, because masks must be able to arrive between those and the sampler.
absl::Status ShardRunner::Compute(const StepShape& shape) {
  const std::optional<int> rows =
      PaddedRows(shape, graphs_, /*is_mixture=*/context_.model.Find<ExpertsSpec>() != nullptr);
  const auto padded = [&] { return forward_.Compute({*rows, *rows, *rows}); };
  RETURN_IF_ERROR(rows ? context_.backend.Replay(*rows, padded) : forward_.Compute(shape));
  return offload_ ? offload_->status() : absl::OkStatus();
}

}  // namespace plimsoll
