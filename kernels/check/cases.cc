#include "kernels/check/cases.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "kernels/check/trials.h"
#include "kernels/footprint.h"

namespace plimsoll {
namespace {

using enum TensorType;

constexpr int kHidden = 256;
constexpr int kColumnsInParts = 1024;  // Enough for the tensor cores' sums to be cut into parts.
// No multiple of a warp's or a block's rows, so the last of each is partly empty.
constexpr int kRows = 43;

constexpr ProductThresholds kInF16 = {.most_int8_tokens = 0, .most_f16_tokens = kAnyTokens};
constexpr ProductThresholds kInBlas = {.most_int8_tokens = 0, .most_f16_tokens = 0};

bool HasBlocks(TensorType type) { return InfoOf(type).block_values > 1; }

// For one product. Inputs are rounded to 8 bits for quantised weights, and to 16 for the rest.
double ToleranceOf(TensorType type) { return TakesInt8Inputs(type) ? 0.04 : 0.02; }

std::string Tokens(int count) { return fmt::format("{} token{}", count, count == 1 ? "" : "s"); }

Trial ProductOfRows(Fixture& fixture, TensorType type, int tokens, int columns, int rows) {
  const ProjectArgs args{.x = fixture.RandomFloats(tokens * columns),
                         .num_tokens = tokens,
                         .weight = fixture.RandomMatrix(type, rows, columns),
                         .accumulate = true,
                         .out = fixture.RandomFloats(tokens * rows, 0.5f)};
  return OneOperation(fixture, &Backend::Project, args, args.out, tokens, rows);
}

Trial ProductTrial(Fixture& fixture, TensorType type, int tokens, int columns) {
  return ProductOfRows(fixture, type, tokens, columns, kRows);
}

Trial GateUpTrial(Fixture& fixture, const FeedForwardKind& kind, int tokens) {
  constexpr int kWidth = 72;
  const auto matrix = [&] {
    return fixture.RandomMatrix(kind.weights, kWidth, kHidden, kind.has_column_orders);
  };
  const GateUpArgs args{.x = fixture.RandomFloats(tokens * kHidden),
                        .num_tokens = tokens,
                        .norm = fixture.RandomNorm(kHidden),
                        .gate = matrix(),
                        .up = matrix(),
                        .activation = kind.activation,
                        .out = fixture.Output(tokens * kWidth)};
  return OneOperation(fixture, &Backend::GateUp, args, args.out, tokens, kWidth);
}

// Two products, twice. The second time, the first fetches the other's weights.
Trial TwoProductsTrial(Fixture& fixture, TensorType type) {
  const Trial first = ProductTrial(fixture, type, 1, kHidden);
  Trial both = ProductTrial(fixture, type, 1, kHidden);
  both.run = [first, second = both.run] {
    for (int round = 0; round < 2; ++round) {
      first.run();
      second();
    }
  };
  return both;
}

// A prompt's first chunk alone, its next beside a lone token, and decode steps of both and of one.
// After a long prompt, a decode step's keys are divided among blocks.
Trial AttentionTrial(Fixture& fixture, const AttentionKind& kind, int prompt_tokens) {
  constexpr int kHeads = 2;
  const int first_chunk = std::min(prompt_tokens, 11), tokens = first_chunk + prompt_tokens + 4;
  const int width = kHeads * kind.head_dim;
  const auto matrix = [&](TensorType type, int rows) {
    return fixture.RandomMatrix(type, rows, kHidden, kind.has_column_orders);
  };
  const auto head_gain = [&] {
    return kind.has_head_norms ? fixture.RandomNorm(kind.head_dim).gain : nullptr;
  };
  std::vector<float> frequencies(kind.head_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = std::pow(1e4f, -2.0f * static_cast<float>(i) / kind.head_dim);
  }
  const int64_t cache_bytes =
      2 * TwoSequences::kPagesPerSlot * KvPageBytes(kind.kv_type, 1, kind.head_dim);
  const QkvArgs qkv{.x = fixture.RandomFloats(tokens * kHidden),
                    .norm = fixture.RandomNorm(kHidden),
                    .query = matrix(kind.weights, width),
                    .key = matrix(kind.weights, kind.head_dim),
                    .value = matrix(kind.value_weights.value_or(kind.weights), kind.head_dim),
                    .query_gain = head_gain(),
                    .key_gain = head_gain(),
                    .normalises_values = kind.normalises_values,
                    .rope_pairs = kind.rope_pairs,
                    .rope_dims = kind.head_dim,
                    .rope_frequencies = fixture.Put(frequencies),
                    .cache = {fixture.Take(cache_bytes), kind.kv_type, 1, kind.head_dim},
                    .queries = fixture.Output(tokens * width),
                    .keys = fixture.Output(tokens * kind.head_dim),
                    .values = fixture.Output(tokens * kind.head_dim)};
  const AttendArgs attend{.queries = qkv.queries,
                          .heads = kHeads,
                          .group_size = kHeads,
                          .scale = 1 / std::sqrt(static_cast<float>(kind.head_dim)),
                          .window = kind.has_window ? 21 : 0,
                          .cache = qkv.cache,
                          .out = fixture.Output(tokens * width),
                          .out_stride = width,
                          .sinks = kind.has_sinks ? fixture.RandomFloats(kHeads, 2) : nullptr};
  TwoSequences sequences(fixture);
  const std::vector<Batch> steps = {sequences.Step(first_chunk, 0),
                                    sequences.Step(prompt_tokens, 1), sequences.Step(1, 1),
                                    sequences.Step(1, 0)};
  Backend* backend = &fixture.backend();
  const auto run = [=] {
    QkvArgs step_qkv = qkv;
    AttendArgs step_attend = attend;
    for (const Batch& batch : steps) {
      step_qkv.batch = step_attend.batch = batch;
      backend->Qkv(step_qkv);
      backend->Attend(step_attend);
      step_qkv.x += batch.num_tokens * kHidden;
      step_attend.out += batch.num_tokens * width;
    }
  };
  return {run, [=] { return CopyOut(*backend, attend.out, tokens * width); }, width};
}

// AttentionTrial's first three steps. In the last, each sequence moves on to another entry.
Trial DeltaNetTrial(Fixture& fixture, const DeltaNetKind& kind, int prompt_tokens) {
  const int tokens = 2 * prompt_tokens + 3;
  DeltaNetArgs all{.key_heads = 2,
                   .value_heads = 4,
                   .key_dim = kind.key_dim,
                   .value_dim = kind.value_dim,
                   .taps = kind.taps,
                   .is_tiled = kind.is_tiled,
                   .has_sigmoid_gate = kind.has_sigmoid_gate};
  for (int part = 0; part < DeltaNetArgs::kParts; ++part) {
    all.inputs[part] = fixture.RandomFloats(tokens * all.Width(part));
    all.filters[part] = fixture.RandomFloats(all.Width(part) * all.taps, 0.5f);
  }
  const int width = all.Width(DeltaNetArgs::kValue);
  all.gates = fixture.RandomFloats(tokens * width);
  all.strengths = fixture.RandomFloats(tokens * all.value_heads);
  all.decays = fixture.RandomFloats(tokens * all.value_heads);
  all.decay_rates = fixture.Put<float>({-0.02f, -0.2f, -1, -8});
  all.decay_biases = fixture.RandomFloats(all.value_heads);
  all.norm = fixture.RandomNorm(all.value_dim);
  all.states = fixture.Output(4 * all.EntryFloats());
  all.out = fixture.Output(tokens * width);
  TwoSequences sequences(fixture);
  std::vector<Batch> steps = {sequences.Step(prompt_tokens, 0), sequences.Step(prompt_tokens, 1),
                              sequences.Step(1, 1)};
  steps[0].page_table = steps[1].page_table = fixture.Put<int32_t>({2, 2, 1, 1});
  steps[2].page_table = fixture.Put<int32_t>({2, 0, 1, 3});
  Backend* backend = &fixture.backend();
  const auto run = [=] {
    DeltaNetArgs args = all;
    for (const Batch& batch : steps) {
      args.batch = batch;
      backend->DeltaNet(args);
      for (int part = 0; part < DeltaNetArgs::kParts; ++part)
        args.inputs[part] += batch.num_tokens * args.Width(part);
      args.gates += batch.num_tokens * width;
      args.out += batch.num_tokens * width;
      args.strengths += batch.num_tokens * args.value_heads;
      args.decays += batch.num_tokens * args.value_heads;
    }
  };
  return {run, [=] { return CopyOut(*backend, all.out, tokens * width); }, width};
}

// Four matrices, the last of floats, whose results lie one after another.
Trial ProjectNormedTrial(Fixture& fixture, TensorType type, int tokens) {
  ProjectNormedArgs args{fixture.RandomFloats(tokens * kHidden), tokens,
                         fixture.RandomNorm(kHidden), 4};
  constexpr int kEach = 24;
  float* out = fixture.Output(args.count * tokens * kEach);
  for (int i = 0; i < args.count; ++i) {
    args.matrices[i] = fixture.RandomMatrix(i + 1 < args.count ? type : kF32, kEach, kHidden);
    args.outs[i] = out + i * tokens * kEach;
  }
  return OneOperation(fixture, &Backend::ProjectNormed, args, out, args.count * tokens, kEach);
}

Trial GateTrial(Fixture& fixture, GateFunction function) {
  const GateArgs args{.num_tokens = 3,
                      .width = kRows,
                      .x = fixture.RandomFloats(3 * kHidden),
                      .x_stride = kHidden,
                      .gate = fixture.RandomFloats(3 * kRows, 2),
                      .gate_stride = kRows,
                      .is_one_gate = function == GateFunction::kIdentity,
                      .function = function,
                      .scale = 0.7f,
                      .out = fixture.Output(3 * kRows),
                      .out_stride = kRows};
  return OneOperation(fixture, &Backend::Gate, args, args.out, 3, kRows);
}

Trial ExpertsTrial(Fixture& fixture, const ExpertsKind& kind, int tokens) {
  const int experts = kind.is_sigmoid ? 6 : 3;
  const TensorType type = kind.weights;
  const int side = std::max(64, InfoOf(type).block_values);
  const auto extra = [&](int count, float rms) {
    return kind.has_extras ? fixture.RandomFloats(count, rms) : nullptr;
  };
  const auto stack = [&] {
    MatrixStack matrices = fixture.RandomStack(type, experts, side, side);
    matrices.first.bias = extra(experts * side, 0.5f);
    return matrices;
  };
  const ExpertsArgs args{
      .x = fixture.RandomFloats(tokens * side),
      .num_tokens = tokens,
      .norm = fixture.RandomNorm(side),
      .router = fixture.RandomFloats(experts * side, 1 / std::sqrt(static_cast<float>(side))),
      .experts = experts,
      .active = 2,
      .gate = stack(),
      .up = stack(),
      .down = stack(),
      .out = fixture.Output(tokens * side),
      .held = {kind.are_dealt ? 1 : 0, experts},
      .activation = kind.activation,
      .clamping = kind.has_extras && kind.activation == Activation::kSilu ? Clamping{1.5f, 1.702f}
                                                                          : Clamping{},
      .router_gain = extra(side, 1),
      .router_bias = extra(experts, 1),
      .expert_scales = kind.has_extras ? fixture.Put<float>({0.8f, 1.5f, 1.1f, 1, 1, 1}) : nullptr,
      .routing = kind.is_sigmoid ? RoutingRule{true, 3, 2, 2.5f} : RoutingRule{},
      .choice_bias = kind.is_sigmoid ? fixture.RandomFloats(experts, 0.2f) : nullptr};
  Trial trial = OneOperation(fixture, &Backend::Experts, args, args.out, tokens, side);
  if (!kind.in_halves) return trial;
  ExpertsArgs routing = args, applying = args;
  routing.held = {0, kMaxExperts};
  applying.given = routing.routed_to =
      reinterpret_cast<ExpertChoice*>(fixture.Output(2 * tokens * args.active));
  trial.run = [=, backend = &fixture.backend()] {
    backend->Experts(routing);
    backend->Experts(applying);
  };
  return trial;
}

Trial EmbedTrial(Fixture& fixture, TensorType type) {
  const EmbedArgs args{.table = fixture.RandomMatrix(type, kRows, kHidden),
                       .first_token = 100,
                       .scale = 16,
                       .tokens = fixture.Put<int32_t>({100, 100 + kRows - 1, 7}),
                       .num_tokens = 3,
                       .out = fixture.Output(3 * kHidden)};
  return OneOperation(fixture, &Backend::Embed, args, args.out, 3, kHidden);
}

Trial AddNormedTrial(Fixture& fixture) {
  const AddNormedArgs args{fixture.RandomFloats(3 * kHidden), 3, kHidden,
                           fixture.RandomNorm(kHidden), fixture.RandomFloats(3 * kHidden)};
  return OneOperation(fixture, &Backend::AddNormed, args, args.out, 3, kHidden);
}

// Narrows, and adds the result to other floats. A row is more than one block's work.
Trial ConvertTrial(Fixture& fixture) {
  constexpr int kWidth = 1032;
  const float* x = fixture.RandomFloats(2 * kWidth);
  auto* narrow = reinterpret_cast<uint16_t*>(fixture.Output(kWidth));
  float* out = fixture.RandomFloats(2 * kWidth);
  Backend* backend = &fixture.backend();
  const auto run = [=] {
    backend->Convert(ConvertArgs::Narrow(2, kWidth, x, narrow));
    backend->Convert(ConvertArgs::Widen(2, kWidth, narrow, out, /*adds=*/true));
  };
  return {run, [=] { return CopyOut(*backend, out, 2 * kWidth); }, kWidth};
}

Trial LogitsTrial(Fixture& fixture, TensorType type, int rows, bool has_soft_cap) {
  std::vector<int32_t> backwards(rows);
  std::iota(backwards.rbegin(), backwards.rend(), 1);
  const LogitsArgs args{.x = fixture.RandomFloats((rows + 1) * kHidden),
                        .rows = fixture.Put(backwards),
                        .num_rows = rows,
                        .norm = fixture.RandomNorm(kHidden),
                        .head = fixture.RandomStack(type, 1, kRows, kHidden).first,
                        .out = fixture.Output(rows * kRows),
                        .out_stride = kRows,
                        .soft_cap = has_soft_cap ? 2.0f : 0};
  return OneOperation(fixture, &Backend::Logits, args, args.out, rows, kRows);
}

// A row of the result is the token's bits and then its log-probability.
Trial SampleTrial(Fixture& fixture, int vocab) {
  constexpr int kBits = 12;
  std::vector<SampleSettings> settings = {
      {.seed = 5, .temperature = 1, .top_p = 0.9f, .first_bias = 1, .num_biases = 1},
      {},
      {.seed = 1, .temperature = 1},
      {.seed = 2, .temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0.05f},
      {.seed = 3, .temperature = 1, .history_row = 0, .repetition_penalty = 2, .num_biases = 1},
      {.mask_row = 1},
      {.seed = 4, .temperature = 1, .top_k = 40, .top_p = 0.9f, .mask_row = 0}};
  // The first allows three tokens, and the second one in sixteen.
  std::vector<uint32_t> masks(size_t{2} * MaskWords(vocab));
  for (const int token : {7, vocab / 2, vocab - 1}) masks[token / 32] |= 1u << (token % 32);
  std::fill(masks.begin() + MaskWords(vocab), masks.end(), 0x00200004u);
  for (SampleSettings& row : settings) row.top_logprobs = 2;
  const int rows = static_cast<int>(settings.size());
  std::vector<uint16_t> history(vocab);
  for (int token = 0; token < vocab; token += 2) history[token] = kInPrompt;
  const SampleArgs args{.logits = fixture.RandomFloats(rows * vocab, 3),
                        .num_rows = rows,
                        .vocab = vocab,
                        .settings = fixture.Put(settings),
                        .biases = fixture.Put<LogitBias>({{vocab / 3, 4}, {100, 30}}),
                        .history = fixture.Put(history),
                        .results = fixture.Put(std::vector<SampleResult>(rows)),
                        .masks = fixture.Put(masks)};
  Backend* backend = &fixture.backend();
  const auto read = [=]() -> absl::StatusOr<std::vector<float>> {
    ASSIGN_OR_RETURN(const auto results, CopyOut(*backend, args.results, rows));
    std::vector<float> values;
    for (const SampleResult& result : results) {
      for (int bit = 0; bit < kBits; ++bit) values.push_back((result.token >> bit) & 1);
      values.push_back(result.logprob);
    }
    return values;
  };
  return {[=] { backend->Sample(args); }, read, kBits + 1};
}

std::string NameOf(const AttentionKind& kind) {
  return fmt::format(
      "{}{} attention over {}, with heads of {}{}{}{}{}{}{}", InfoOf(kind.weights).name,
      kind.value_weights ? fmt::format(" and {}", InfoOf(*kind.value_weights).name) : "",
      InfoOf(kind.kv_type).name, kind.head_dim,
      kind.rope_pairs == RopePairs::kHalves ? ", halves" : "", kind.has_head_norms ? ", norms" : "",
      kind.has_window ? ", a window" : "", kind.has_column_orders ? ", act-order" : "",
      kind.normalises_values ? ", value norms" : "", kind.has_sinks ? ", sinks" : "");
}

std::string NameOf(const ExpertsKind& kind) {
  return fmt::format("{} {}{}{}experts{}{}", InfoOf(kind.weights).name,
                     kind.in_halves ? "offloaded " : "", kind.are_dealt ? "dealt " : "",
                     kind.activation == Activation::kSilu ? "" : "GELU ",
                     kind.has_extras ? " with extras" : "", kind.is_sigmoid ? " by sigmoid" : "");
}

std::string NameOf(const DeltaNetKind& kind) {
  return fmt::format("{}delta rule of {} x {} with {} taps", kind.is_tiled ? "tiled " : "",
                     kind.key_dim, kind.value_dim, kind.taps);
}

std::string NameOf(const FeedForwardKind& kind) {
  return fmt::format("{} {} gate{}", InfoOf(kind.weights).name,
                     kind.activation == Activation::kSilu ? "SiLU" : "GELU",
                     kind.has_column_orders ? " in act-order" : "");
}

}  // namespace

KernelUse EveryKernelUse() {
  KernelUse use{.delta_nets = {{}, {.is_tiled = true, .has_sigmoid_gate = true}},
                .normed_products = {kQ4_K},
                .has_post_norms = true,
                .has_gates = true,
                .has_soft_cap = true,
                .has_conversions = true,
                .step_tokens = Fixture::kShape.step_tokens};
  for (const TensorTypeInfo& info : kTensorTypes) use.products.insert(info.type);
  use.embeddings = use.products;
  for (const TensorType type : use.products) use.experts.insert({type});
  use.experts.insert({.weights = kQ4_K, .are_dealt = true, .in_halves = true});
  use.experts.insert({{kQ4_K, true},
                      {.weights = kQ8_0, .is_sigmoid = true},
                      {kQ8_0, false, Activation::kSilu, true},
                      {kQ8_0, false, Activation::kGeluTanh, true}});
  use.attention.insert({.head_dim = kMaxHeadDim,
                        .has_head_norms = true,
                        .normalises_values = true,
                        .has_sinks = true});
  use.wide_products = {kQ4_K};
  use.head_products = {kBF16, kQ8_0, kQ4_K};
  use.row_attention = {
      {}, {kBF16, 96, 0, 64}, {kQ8_0, 96, 0, 64}, {kQ4_0, 96, 0, 64}, {kF16, 64, 64, 64}};
  use.has_key_index = use.has_streams = true;
  use.heads = {kF16, kQ6_K};
  use.feed_forward = {{kBF16}, {kQ4_K}, {kQ4_1, Activation::kGeluTanh, true}};
  for (const TensorType kv_type : kKvTypes) {
    use.attention.insert({.weights = kQ4_K, .kv_type = kv_type, .value_weights = kQ6_K});
    use.attention.insert({kBF16, kv_type, 64, RopePairs::kHalves, true});
    use.attention.insert({kQ4_1, kv_type, 256, RopePairs::kHalves, false, true, true});
  }
  return use;
}

std::vector<KernelCase> CasesFor(const KernelUse& use) {
  std::vector<KernelCase> cases;
  const auto add = [&](std::string name, double tolerance, auto trial, auto... arguments) {
    cases.push_back({std::move(name), tolerance,
                     [=](Fixture& fixture) { return trial(fixture, arguments...); }});
  };
  // Each count is the first of a kernel, or of one of its tile sizes.
  const auto counts = [&](std::initializer_list<int> all) {
    std::vector<int> reached = all;
    std::erase_if(reached, [&](int tokens) { return tokens > use.step_tokens; });
    return reached;
  };
  for (const TensorType type : use.products) {
    for (const int tokens : counts({1, 2, 3, 5, 129})) {
      add(fmt::format("{} product of {}", InfoOf(type).name, Tokens(tokens)), ToleranceOf(type),
          ProductTrial, type, tokens, tokens <= 16 ? kColumnsInParts : kHidden);
    }
    if (!HasBlocks(type)) continue;
    for (const int tokens : counts({5, 17, 33})) {
      add(fmt::format("{} product of {} in F16", InfoOf(type).name, Tokens(tokens)),
          ToleranceOf(type), ProductTrial, type, tokens, tokens <= 16 ? kColumnsInParts : kHidden);
      cases.back().thresholds = kInF16;
    }
    add(fmt::format("{} product of unpacked weights", InfoOf(type).name), ToleranceOf(type),
        ProductTrial, type, 5, kHidden);
    cases.back().thresholds = kInBlas;
  }
  if (!use.products.empty()) {
    const TensorType type = *use.products.rbegin();
    add(fmt::format("{} products in a row", InfoOf(type).name), ToleranceOf(type), TwoProductsTrial,
        type);
  }
  for (const TensorType type : use.wide_products) {
    // Long enough for a block to refill its buffers, where a missing barrier would show.
    add(fmt::format("{} product of long rows", InfoOf(type).name), ToleranceOf(type), ProductOfRows,
        type, 17, Fixture::kShape.matrix_columns, 67);
    add(fmt::format("{} product in slabs", InfoOf(type).name), ToleranceOf(type), ProductTrial,
        type, 5, Fixture::kShape.matrix_columns);
    cases.back().thresholds = kInBlas;
  }
  for (const TensorType type : use.embeddings) {
    add(fmt::format("{} embedding", InfoOf(type).name), 1e-3, EmbedTrial, type);
  }
  if (use.has_post_norms) add("added norm", 1e-3, AddNormedTrial);
  if (use.has_conversions) add("conversion", 1e-6, ConvertTrial);
  for (const FeedForwardKind& kind : use.feed_forward) {
    for (const int tokens : counts({1, 5, 129})) {
      add(fmt::format("{} of {}", NameOf(kind), Tokens(tokens)), 2 * ToleranceOf(kind.weights),
          GateUpTrial, kind, tokens);
    }
    if (!HasBlocks(kind.weights)) continue;
    add(fmt::format("{} in F16", NameOf(kind)), 2 * ToleranceOf(kind.weights), GateUpTrial, kind,
        5);
    cases.back().thresholds = kInF16;
  }
  for (const AttentionKind& kind : use.attention) {
    // Keys that differ in their last bits may fall on two sides of a step of four bits.
    const double tolerance = kind.kv_type == kQ4_0 ? 0.25 : 0.08;
    for (const int tokens : {3, 70}) {
      add(fmt::format("{}, after {}", NameOf(kind), Tokens(tokens)), tolerance, AttentionTrial,
          kind, tokens);
    }
  }
  for (const TensorType type : use.normed_products) {
    for (const int tokens : counts({1, 5, 129})) {
      add(fmt::format("{} normed products of {}", InfoOf(type).name, Tokens(tokens)),
          ToleranceOf(type), ProjectNormedTrial, type, tokens);
    }
  }
  for (const DeltaNetKind& kind : use.delta_nets) {
    for (const int tokens : {1, 21}) {
      add(fmt::format("{}, after {}", NameOf(kind), Tokens(tokens)), 1e-3, DeltaNetTrial, kind,
          tokens);
    }
  }
  for (const GateFunction function : {GateFunction::kIdentity, GateFunction::kSigmoid,
                                      GateFunction::kSilu, GateFunction::kGeluTanh}) {
    if (use.has_gates)
      add(fmt::format("gate {}", static_cast<int>(function)), 1e-3, GateTrial, function);
  }
  for (const ExpertsKind& kind : use.experts) {
    for (const int tokens : counts({1, 4})) {
      add(fmt::format("{} for {}", NameOf(kind), Tokens(tokens)), 2 * ToleranceOf(kind.weights),
          ExpertsTrial, kind, tokens);
    }
  }
  AddRowCases(use, cases);
  for (const TensorType type : use.heads) {
    for (const int rows : {1, 5}) {
      add(fmt::format("{} {}logits of {}", InfoOf(type).name, use.has_soft_cap ? "capped " : "",
                      Tokens(rows)),
          ToleranceOf(type), LogitsTrial, type, rows, use.has_soft_cap);
    }
  }
  if (!use.heads.empty()) {
    add("sampler", 1e-3, SampleTrial, 500);
    add("sampler of long rows", 1e-3, SampleTrial, Fixture::kShape.vocab);
  }
  return cases;
}

}  // namespace plimsoll
