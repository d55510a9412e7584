#include "kernels/check/cases.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "kernels/footprint.h"

namespace plimsoll {
namespace {

using enum TensorType;

constexpr int kHidden = 256;
constexpr int kColumnsInParts = 1024;  // Enough for the tensor cores' sums to be cut into parts.
// No multiple of a warp's or a block's rows, so the last of each is partly empty.
constexpr int kRows = 43;

bool HasBlocks(TensorType type) { return InfoOf(type).block_values > 1; }

// For one product. Inputs are rounded to 8 bits for quantised weights, and to 16 for the rest.
double ToleranceOf(TensorType type) { return TakesInt8Inputs(type) ? 0.04 : 0.02; }

std::string Tokens(int count) { return fmt::format("{} token{}", count, count == 1 ? "" : "s"); }

template <typename T>
absl::StatusOr<std::vector<T>> CopyOut(Backend& backend, const T* device, int64_t count) {
  std::vector<T> values(count);
  RETURN_IF_ERROR(backend.CopyOut(values.data(), device, count * sizeof(T)));
  return values;
}

template <typename Args>
Trial OneOperation(Fixture& fixture, void (Backend::*operation)(const Args&), const Args& args,
                   const float* out, int rows, int width) {
  Backend* backend = &fixture.backend();
  return {[=] { (backend->*operation)(args); },
          [=] { return CopyOut(*backend, out, int64_t{rows} * width); }, width};
}

Trial ProductTrial(Fixture& fixture, TensorType type, int tokens, int columns) {
  const ProjectArgs args{.x = fixture.RandomFloats(tokens * columns),
                         .num_tokens = tokens,
                         .weight = fixture.RandomMatrix(type, kRows, columns),
                         .accumulate = true,
                         .out = fixture.RandomFloats(tokens * kRows, 0.5f)};
  return OneOperation(fixture, &Backend::Project, args, args.out, tokens, kRows);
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

// Two sequences, whose pages take turns and run backwards.
class TwoSequences {
 public:
  static constexpr int kPagesPerSlot = 10;

  explicit TwoSequences(Fixture& fixture) : fixture_(fixture) {
    std::vector<int32_t> table(2 * kPagesPerSlot);
    for (int i = 0; i < std::ssize(table); ++i) {
      table[i] = 2 * (kPagesPerSlot - 1 - i % kPagesPerSlot) + i / kPagesPerSlot;
    }
    page_table_ = fixture.Put(table);
  }

  // Adds so many tokens to each.
  Batch Step(int to_first, int to_second) {
    std::vector<Run> runs;
    std::vector<int32_t> positions, slots;
    for (const int slot : {0, 1}) {
      const int count = slot == 0 ? to_first : to_second;
      if (count > 0) runs.push_back({static_cast<int>(slots.size()), count, lengths_[slot], slot});
      slots.insert(slots.end(), count, slot);
      for (int i = 0; i < count; ++i) positions.push_back(lengths_[slot]++);
    }
    return {.num_tokens = to_first + to_second,
            .num_runs = static_cast<int>(runs.size()),
            .runs = fixture_.Put(runs),
            .positions = fixture_.Put(positions),
            .slots = fixture_.Put(slots),
            .page_table = page_table_,
            .pages_per_slot = kPagesPerSlot};
  }

 private:
  Fixture& fixture_;
  const int32_t* page_table_;
  int lengths_[2] = {};
};

// A prompt's first chunk alone, its next beside a lone token, and then a decode step of both.
Trial AttentionTrial(Fixture& fixture, const AttentionKind& kind, int prompt_tokens) {
  constexpr int kHeads = 2;
  const int first_chunk = std::min(prompt_tokens, 11), tokens = first_chunk + prompt_tokens + 3;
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
                          .out_stride = width};
  TwoSequences sequences(fixture);
  const std::vector<Batch> steps = {sequences.Step(first_chunk, 0),
                                    sequences.Step(prompt_tokens, 1), sequences.Step(1, 1)};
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

Trial ExpertsTrial(Fixture& fixture, TensorType type, int tokens, bool are_dealt) {
  constexpr int kExperts = 3;
  const int side = std::max(64, InfoOf(type).block_values);
  const auto stack = [&] { return fixture.RandomStack(type, kExperts, side, side); };
  const ExpertsArgs args{
      .x = fixture.RandomFloats(tokens * side),
      .num_tokens = tokens,
      .norm = fixture.RandomNorm(side),
      .router = fixture.RandomFloats(kExperts * side, 1 / std::sqrt(static_cast<float>(side))),
      .experts = kExperts,
      .active = 2,
      .gate = stack(),
      .up = stack(),
      .down = stack(),
      .out = fixture.Output(tokens * side),
      .held = {are_dealt ? 1 : 0, kExperts}};
  return OneOperation(fixture, &Backend::Experts, args, args.out, tokens, side);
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

Trial LogitsTrial(Fixture& fixture, TensorType type, int rows) {
  std::vector<int32_t> backwards(rows);
  std::iota(backwards.rbegin(), backwards.rend(), 1);
  const LogitsArgs args{.x = fixture.RandomFloats((rows + 1) * kHidden),
                        .rows = fixture.Put(backwards),
                        .num_rows = rows,
                        .norm = fixture.RandomNorm(kHidden),
                        .head = fixture.RandomStack(type, 1, kRows, kHidden).first,
                        .out = fixture.Output(rows * kRows),
                        .out_stride = kRows};
  return OneOperation(fixture, &Backend::Logits, args, args.out, rows, kRows);
}

// A row of the result is the token's bits and then its log-probability.
Trial SampleTrial(Fixture& fixture) {
  constexpr int kVocab = Fixture::kShape.vocab, kBits = 12;
  std::vector<SampleSettings> settings = {
      {},
      {.seed = 1, .temperature = 1},
      {.seed = 2, .temperature = 0.8f, .top_k = 40, .top_p = 0.95f, .min_p = 0.05f},
      {.seed = 3, .temperature = 1, .history_row = 0, .repetition_penalty = 2, .num_biases = 1}};
  for (SampleSettings& row : settings) row.top_logprobs = 2;
  const int rows = static_cast<int>(settings.size());
  std::vector<uint16_t> history(kVocab);
  for (int token = 0; token < kVocab; token += 2) history[token] = kInPrompt;
  const SampleArgs args{.logits = fixture.RandomFloats(rows * kVocab, 3),
                        .num_rows = rows,
                        .vocab = kVocab,
                        .settings = fixture.Put(settings),
                        .biases = fixture.Put<LogitBias>({{1234, 4}}),
                        .history = fixture.Put(history),
                        .results = fixture.Put(std::vector<SampleResult>(rows))};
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
      "{}{} attention over {}, with heads of {}{}{}{}{}", InfoOf(kind.weights).name,
      kind.value_weights ? fmt::format(" and {}", InfoOf(*kind.value_weights).name) : "",
      InfoOf(kind.kv_type).name, kind.head_dim,
      kind.rope_pairs == RopePairs::kHalves ? ", halves" : "", kind.has_head_norms ? ", norms" : "",
      kind.has_window ? ", a window" : "", kind.has_column_orders ? ", act-order" : "");
}

std::string NameOf(const FeedForwardKind& kind) {
  return fmt::format("{} {} gate{}", InfoOf(kind.weights).name,
                     kind.activation == Activation::kSilu ? "SiLU" : "GELU",
                     kind.has_column_orders ? " in act-order" : "");
}

}  // namespace

KernelUse EveryKernelUse() {
  KernelUse use{.has_post_norms = true, .step_tokens = Fixture::kShape.step_tokens};
  for (const TensorTypeInfo& info : kTensorTypes) use.products.insert(info.type);
  use.embeddings = use.products;
  for (const TensorType type : use.products) use.experts.insert({type});
  use.experts.insert({kQ4_K, true});
  use.wide_products = {kQ4_K};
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
    for (const int tokens :
         HasBlocks(type) ? counts({1, 2, 3, 5, 17, 33, 129}) : counts({1, 2, 3, 5, 129})) {
      add(fmt::format("{} product of {}", InfoOf(type).name, Tokens(tokens)), ToleranceOf(type),
          ProductTrial, type, tokens, tokens <= 16 ? kColumnsInParts : kHidden);
    }
  }
  for (const TensorType type : use.wide_products) {
    for (const int tokens : counts({129})) {
      add(fmt::format("{} product in slabs", InfoOf(type).name), ToleranceOf(type), ProductTrial,
          type, tokens, Fixture::kShape.matrix_columns);
    }
  }
  for (const TensorType type : use.embeddings) {
    add(fmt::format("{} embedding", InfoOf(type).name), 1e-3, EmbedTrial, type);
  }
  if (use.has_post_norms) add("added norm", 1e-3, AddNormedTrial);
  for (const FeedForwardKind& kind : use.feed_forward) {
    for (const int tokens : counts({1, 5, 129})) {
      add(fmt::format("{} of {}", NameOf(kind), Tokens(tokens)), 2 * ToleranceOf(kind.weights),
          GateUpTrial, kind, tokens);
    }
  }
  for (const AttentionKind& kind : use.attention) {
    // Keys that differ in their last bits may fall on two sides of a step of four bits.
    const double tolerance = kind.kv_type == kQ4_0 ? 0.25 : 0.08;
    for (const int tokens : {3, 70}) {
      add(fmt::format("{}, after {}", NameOf(kind), Tokens(tokens)), tolerance, AttentionTrial,
          kind, tokens);
    }
  }
  for (const auto& [type, are_dealt] : use.experts) {
    for (const int tokens : counts({1, 4})) {
      add(fmt::format("{} {}experts for {}", InfoOf(type).name, are_dealt ? "dealt " : "",
                      Tokens(tokens)),
          2 * ToleranceOf(type), ExpertsTrial, type, tokens, are_dealt);
    }
  }
  for (const TensorType type : use.heads) {
    for (const int rows : {1, 5}) {
      add(fmt::format("{} logits of {}", InfoOf(type).name, Tokens(rows)), ToleranceOf(type),
          LogitsTrial, type, rows);
    }
  }
  if (!use.heads.empty()) add("sampler", 1e-3, SampleTrial);
  return cases;
}

}  // namespace plimsoll
