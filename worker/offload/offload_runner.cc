#include "worker/offload/offload_runner.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/clock.h"
#include "base/status.h"

namespace plimsoll {
namespace {

ConvertArgs MoveRows(int tokens, int hidden, const float* from, float* to, bool adds) {
  return {tokens, hidden, from, TensorType::kF32, hidden, to, TensorType::kF32, hidden, adds};
}

ExpertChoice* ChoicesAfter(float* rows, int tokens, int hidden) {
  return reinterpret_cast<ExpertChoice*>(rows + int64_t{tokens} * hidden);
}

ExpertsArgs WithStacks(ExpertsArgs args, const PartStacks& stacks, Range held) {
  args.gate = stacks[MovableBlock::kGate];
  args.up = stacks[MovableBlock::kUp];
  args.down = stacks[MovableBlock::kDown];
  args.held = held;
  return args;
}

// Adds the results of a dense block's parts to `out`. `args` lacks only its matrices.
void AddDenseParts(Backend& backend, GateUpArgs args, const PartStacks& stacks, int parts,
                   float* out) {
  for (int part = 0; part < parts; ++part) {
    args.gate = stacks[MovableBlock::kGate][part];
    args.up = stacks[MovableBlock::kUp][part];
    backend.GateUp(args);
    backend.Project(
        {args.out, args.num_tokens, stacks[MovableBlock::kDown][part], /*accumulate=*/true, out});
  }
}

Activation ActivationOf(const MovableBlock& dense) {
  return std::get<FeedForwardSpec>(dense.block->op).activation;
}

}  // namespace

OffloadRunner::OffloadRunner(const ShardContext& context)
    : context_(context),
      layout_(*context.layout.offload),
      host_(*context.host),
      card_(context.backend),
      exchange_(context.arena.At<float>(layout_.exchange)),
      mover_(context) {}

bool OffloadRunner::Runs(int layer, int block) const {
  const OffloadLayout::Layer& held = layout_.layers[layer - context_.shard.layers.begin];
  return held.regions.parts > 0 && held.block.index == block;
}

// Several operations add to the output, which may be the input, so they all read a copy of that.
void OffloadRunner::Run(int model_layer, const BlockCall& call) {
  // The stream may be stuck behind a lost peer. More copies would go round the staging ring, and
  // the wait for one of its slots cannot be given up.
  if (!status_.ok()) return;
  const int layer = model_layer - context_.shard.layers.begin;
  const int tokens = call.batch.num_tokens, hidden = context_.model.hidden;
  const bool streams = tokens > context_.shard.offload.most_cpu_tokens;
  card_.Convert(MoveRows(tokens, hidden, call.x, exchange_, /*adds=*/false));
  if (!call.accumulate) card_.Zero(call.out, RowsBytes(tokens));
  BlockCall adding = call;
  adding.x = exchange_;
  adding.accumulate = true;

  std::function<absl::Status()> rest = [=, this] {
    return streams ? StreamDense(layer, adding) : ShareDense(layer, adding);
  };
  if (const ExpertsSpec* mixture = layout_.layers[layer].block.mixture) {
    ExpertsArgs args = ExpertsArgsOf(*mixture, adding);
    args.held = {0, kMaxExperts};
    args.routed_to = ChoicesAfter(exchange_, tokens, hidden);
    card_.Experts(args);
    args.given = std::exchange(args.routed_to, nullptr);
    args.router = nullptr;
    rest = [=, this] { return streams ? StreamExperts(layer, args) : ShareExperts(layer, args); };
  }
  status_.Update(card_.offload_support()->OnHost(std::move(rest)));
}

void OffloadRunner::CountUses(int layer, std::span<ExpertChoice> choices, int tokens) {
  const MovableBlock& block = layout_.layers[layer].block;
  uses_.assign(block.parts, 0);
  for (ExpertChoice& choice : choices) {
    const int part = choice.expert - block.experts.begin;
    choice.expert = part >= 0 && part < block.parts ? part : -1;
    if (choice.expert >= 0) ++uses_[part];
  }
  if (!is_warming_up_) host_.caches[layer].NoteStep(uses_, tokens);
}

absl::Status OffloadRunner::ShareExperts(int layer, const ExpertsArgs& args) {
  const int tokens = args.num_tokens, hidden = context_.model.hidden;
  float* inputs = host_.At<float>(layout_.inputs);
  const std::span choices(ChoicesAfter(inputs, tokens, hidden), tokens * args.active);
  RETURN_IF_ERROR(card_.CopyOut(inputs, exchange_, RowsBytes(tokens) + choices.size_bytes()));
  CountUses(layer, choices, tokens);

  // Each choice stays in one of the two lists: the card's, by slot, or the CPU's, by part.
  ExpertCache& cache = host_.caches[layer];
  card_choices_.clear();
  for (ExpertChoice& choice : choices) {
    const int slot = choice.expert >= 0 ? cache.SlotOf(choice.expert) : -1;
    card_choices_.push_back({slot, choice.weight});
    if (slot >= 0) choice.expert = -1;
  }
  const auto is_made = [](const ExpertChoice& choice) { return choice.expert >= 0; };
  if (std::ranges::any_of(card_choices_, is_made)) {
    card_.CopyIn(ChoicesAfter(exchange_, tokens, hidden), card_choices_.data(),
                 choices.size_bytes());
    card_.Experts(WithStacks(args, {args.gate, args.up, args.down}, {0, cache.slots()}));
  }
  mover_.FinishAdmission();
  if (is_warming_up_ || std::ranges::none_of(choices, is_made)) return absl::OkStatus();
  if (const auto admission = cache.ChooseAdmission(uses_)) mover_.StartAdmission(layer, *admission);

  ExpertsArgs on_cpu =
      WithStacks(args, HostStacks(layer), {0, layout_.layers[layer].regions.parts});
  on_cpu.x = inputs;
  on_cpu.norm = HostNorm(layer);
  on_cpu.given = choices.data();
  on_cpu.accumulate = false;
  on_cpu.out = host_.At<float>(layout_.results);
  const absl::Time start = MonotonicNow();
  host_.cpu->Experts(on_cpu);
  host_.cpu_time += MonotonicNow() - start;
  return AddHostResults(tokens, args.out);
}

absl::Status OffloadRunner::StreamExperts(int layer, const ExpertsArgs& args) {
  BeginStreamIfFirst(layer);
  ExpertChoice* on_card = ChoicesAfter(exchange_, args.num_tokens, context_.model.hidden);
  card_choices_.resize(int64_t{args.num_tokens} * args.active);
  const std::span choices(card_choices_);
  RETURN_IF_ERROR(card_.CopyOut(choices.data(), on_card, choices.size_bytes()));
  CountUses(layer, choices, args.num_tokens);

  // One list serves every batch: the card's slots are numbered first, and then the parts as they
  // come. A list for each would have to queue behind the weights on their way to the card.
  const ExpertCache& cache = host_.caches[layer];
  std::vector<int> numbers(uses_.size());
  for (int part = 0; part < std::ssize(numbers); ++part) numbers[part] = cache.SlotOf(part);
  int next = cache.slots();
  for (const int part : mover_.KeepOnly(layer, uses_)) numbers[part] = next++;
  for (ExpertChoice& choice : choices) {
    if (choice.expert >= 0) choice.expert = numbers[choice.expert];
  }
  card_.CopyIn(on_card, choices.data(), choices.size_bytes());

  if (cache.slots() > 0) {
    card_.Experts(WithStacks(args, {args.gate, args.up, args.down}, {0, cache.slots()}));
  }
  mover_.ForEachBatch(layer, [&](const PartStacks& stacks, Range places) {
    card_.Experts(
        WithStacks(args, stacks, {cache.slots() + places.begin, cache.slots() + places.end}));
  });
  return absl::OkStatus();
}

absl::Status OffloadRunner::ShareDense(int layer, const BlockCall& call) {
  const OffloadLayout::Layer& held = layout_.layers[layer];
  const int tokens = call.batch.num_tokens;
  float* inputs = host_.At<float>(layout_.inputs);
  RETURN_IF_ERROR(card_.CopyOut(inputs, exchange_, RowsBytes(tokens)));
  RunCardsColumns(layer, call);
  if (is_warming_up_) return absl::OkStatus();

  float* results = host_.At<float>(layout_.results);
  const absl::Time start = MonotonicNow();
  host_.cpu->Zero(results, RowsBytes(tokens));
  AddDenseParts(*host_.cpu,
                {.x = inputs,
                 .num_tokens = tokens,
                 .norm = HostNorm(layer),
                 .activation = ActivationOf(held.block),
                 .out = host_.At<float>(layout_.gated)},
                HostStacks(layer), held.regions.parts, results);
  host_.cpu_time += MonotonicNow() - start;
  return AddHostResults(tokens, call.out);
}

absl::Status OffloadRunner::StreamDense(int layer, const BlockCall& call) {
  BeginStreamIfFirst(layer);
  // Nothing here needs the wait, but it shows progress, and bounds the uploads that are queued.
  RETURN_IF_ERROR(card_.Synchronize());
  RunCardsColumns(layer, call);
  const auto apply = [&](const PartStacks& stacks, Range places) {
    AddDenseParts(card_,
                  {.x = call.x,
                   .num_tokens = call.batch.num_tokens,
                   .norm = call.norm,
                   .activation = ActivationOf(layout_.layers[layer].block),
                   .out = call.Buffer(FeedForwardSpec::kGated)},
                  stacks, places.size(), call.out);
  };
  // cuBLAS loads its kernels for a part's shape now. The staging buffer holds zeros.
  if (is_warming_up_) apply(mover_.Staging(layer), {0, 1});
  mover_.ForEachBatch(layer, apply);
  return absl::OkStatus();
}

void OffloadRunner::RunCardsColumns(int layer, const BlockCall& call) const {
  const OffloadLayout::Layer& held = layout_.layers[layer];
  if (held.regions.parts * held.block.part_columns < held.block.columns.size()) {
    RunOperator(held.block.block->op, call);
  }
}

void OffloadRunner::BeginStreamIfFirst(int layer) {
  const auto is_on_card = [](const OffloadLayout::Layer& held) { return held.regions.parts == 0; };
  const bool is_first =
      std::all_of(layout_.layers.begin(), layout_.layers.begin() + layer, is_on_card);
  if (is_first && !is_warming_up_) mover_.BeginStream();
}

RmsNorm OffloadRunner::HostNorm(int layer) const {
  const Region& gain = layout_.layers[layer].norm;
  return {gain.bytes > 0 ? host_.At<float>(gain) : nullptr, context_.model.norm_epsilon};
}

PartStacks OffloadRunner::HostStacks(int layer) const {
  return StacksAt(host_.memory.get(), layout_.layers[layer].block, layout_.layers[layer].regions);
}

// The card has finished with its copy of the input by the time that this one arrives.
absl::Status OffloadRunner::AddHostResults(int tokens, float* out) {
  RETURN_IF_ERROR(host_.cpu->Synchronize());
  card_.CopyIn(exchange_, host_.At<float>(layout_.results), RowsBytes(tokens));
  card_.Convert(MoveRows(tokens, context_.model.hidden, exchange_, out, /*adds=*/true));
  return absl::OkStatus();
}

int64_t OffloadRunner::RowsBytes(int tokens) const {
  return int64_t{sizeof(float)} * tokens * context_.model.hidden;
}

}  // namespace plimsoll
