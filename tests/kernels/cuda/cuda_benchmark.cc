// Single operations, and whole layers, on the first card: at Llama 3.1 8B's sizes, and for experts
// at Qwen3-30B-A3B's and Mixtral's. Each time is for one operation within a replayed graph that
// cycles through more weights than the L2 cache holds.
// `--emulated` runs tiny sizes on the model of a card, to check this program and not for its times.
#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "kernels/cuda_module.h"
#include "kernels/footprint.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/random_layer.h"

namespace plimsoll {
namespace {

using enum TensorType;

struct Sizes {
  LayerShape layer = kRealLayer;
  int layers = 12;
  int operations_per_graph = 48;
  int vocab = 128256;
  int divisor = 1;  // Of token counts and contexts.
};

void ExitUnlessOk(const absl::Status& status) {
  if (status.ok()) return;
  fmt::print(stderr, "{}\n", Message(status));
  std::exit(1);
}

std::unique_ptr<Backend> OpenCard(bool emulated) {
  auto backend = emulated ? cuda::CreateEmulatedBackend() : CreateCudaBackend(0);
  ExitUnlessOk(backend.status());
  return *std::move(backend);
}

class Suite {
 public:
  explicit Suite(bool emulated)
      : emulated_(emulated),
        sizes_(emulated ? Sizes{{256, {4, 64, 4}, 256, kQ4_K}, 1, 1, 1000, 200} : Sizes{}) {}

  void Register() {
    AddProducts(kQ4_K, {1, 2, 4, 8, 32, 128, 512, 2048});
    for (const TensorType type : {kQ6_K, kQ8_0, kQ4_0, kF16}) AddProducts(type, {1, 32, 512});
    for (const TensorType type : {kQ2_K, kQ3_K, kIQ4_NL, kIQ4_XS}) AddProducts(type, {1, 32, 512});
    AddProducts(kQ4_K, {1}, "+head_norms", &LayerShape::head_norms);
    AddProducts(kQ4_0, {1, 32, 512}, "+act_order", &LayerShape::column_orders);
    AddExperts("qwen3", kQwen3Mixture, kQ4_K, {1, 2, 4, 8, 9, 32, 128, 512, 2048});
    AddExperts("qwen3", kQwen3Mixture, kBF16, {1, 512});
    AddExperts("mixtral", kMixtralMixture, kQ4_K, {1, 2, 3, 8, 32, 512});
    for (const TensorType type : {kF16, kQ8_0, kQ4_0}) {
      AddAttention(type, 1, 1, 600);
      AddAttention(type, 1, 1, 16000);
      AddAttention(type, 1, 16, 32000);
      AddAttention(type, 32, 1, 600);
      AddAttention(type, 1, 2048, 2048);
    }
    // Gemma 3 12B's heads and window.
    AddAttention(kF16, 1, 1, 16000, reference::Heads{16, 256, 2}, 1024);
    AddAttention(kF16, 1, 2048, 4096, reference::Heads{16, 256, 2}, 1024);
    AddSampler("greedy", {});
    AddSampler("top_k_and_p", {.temperature = 0.8f, .top_k = 40, .top_p = 0.95f});
  }

 private:
  struct Operation {
    const char* name;
    void (*run)(Backend& backend, const RandomLayer& layer);
    std::vector<Matrix> (*weights)(const RandomLayer& layer);
  };

  const RandomLayer& LayerAt(int operation) const { return layers_[operation % sizes_.layers]; }
  int Scaled(int count) const { return CeilDiv(count, sizes_.divisor); }

  // Benchmarks in a row with the same key share their weights. A new rig frees the old ones.
  bool StartRig(const std::string& key) {
    if (std::exchange(loaded_, key) == key) return false;
    layers_.clear();
    mixtures_.clear();
    rig_.reset();
    rig_.emplace(OpenCard(emulated_));
    return true;
  }

  void Load(const std::string& key, const LayerShape& shape) {
    if (!StartRig(key)) return;
    for (int i = 0; i < sizes_.layers; ++i) layers_.emplace_back(*rig_, shape);
    rig_->SetWorkspace(shape.workspace());
  }

  // Fills the buffers between the operations, and the cache at these positions, with real values.
  void Step(const std::vector<Piece>& pieces) {
    for (RandomLayer& layer : layers_) {
      layer.SetStep(*rig_, pieces);
      layer.Run(rig_->backend());
    }
  }

  void Time(benchmark::State& state, double bytes, double flops,
            const std::function<void(int index)>& run) {
    Backend& backend = rig_->backend();
    const int key = ++recordings_;
    const auto replay = [&] {
      RETURN_IF_ERROR(backend.Replay(key, [&] {
        for (int i = 0; i < sizes_.operations_per_graph; ++i) run(i);
        return absl::OkStatus();
      }));
      return backend.Synchronize();
    };
    ExitUnlessOk(replay());
    while (state.KeepRunningBatch(sizes_.operations_per_graph)) ExitUnlessOk(replay());
    state.counters["bytes"] = {bytes, benchmark::Counter::kIsIterationInvariantRate};
    state.counters["flops"] = {flops, benchmark::Counter::kIsIterationInvariantRate};
  }

  static void Add(const std::string& name, std::function<void(benchmark::State&)> body) {
    benchmark::RegisterBenchmark(name.c_str(), std::move(body))
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  }

  void AddProducts(TensorType type, const std::vector<int>& token_counts,
                   const std::string& suffix = "", bool LayerShape::*option = nullptr) {
    using Layer = const RandomLayer&;
    static constexpr Operation kOperations[] = {
        {"qkv", [](Backend& backend, Layer layer) { backend.Qkv(layer.qkv); },
         [](Layer layer) {
           return std::vector{layer.qkv.query, layer.qkv.key, layer.qkv.value};
         }},
        {"output", [](Backend& backend, Layer layer) { backend.Project(layer.output); },
         [](Layer layer) { return std::vector{layer.output.weight}; }},
        {"gate_up", [](Backend& backend, Layer layer) { backend.GateUp(layer.gate_up); },
         [](Layer layer) {
           return std::vector{layer.gate_up.gate, layer.gate_up.up};
         }},
        {"down", [](Backend& backend, Layer layer) { backend.Project(layer.down); },
         [](Layer layer) { return std::vector{layer.down.weight}; }},
        {"layer", [](Backend& backend, Layer layer) { layer.Run(backend); },
         [](Layer layer) {
           return std::vector{layer.qkv.query,     layer.qkv.key,      layer.qkv.value,
                              layer.output.weight, layer.gate_up.gate, layer.gate_up.up,
                              layer.down.weight};
         }},
    };
    LayerShape shape = sizes_.layer;
    shape.type = type;
    if (option != nullptr) shape.*option = true;
    shape.step_tokens = Scaled(token_counts.back());
    shape.context = Scaled(512) + shape.step_tokens;
    for (const int count : token_counts) {
      for (const Operation& operation : kOperations) {
        const std::string key = std::string(InfoOf(type).name) + suffix;
        Add(fmt::format("{}/{}/{}", operation.name, key, count),
            [=, this](benchmark::State& state) {
              Load(key, shape);
              Step({{0, Scaled(512), Scaled(count)}});
              double bytes = 0, flops = 0;
              for (const Matrix& matrix : operation.weights(layers_[0])) {
                bytes += static_cast<double>(matrix.rows * RowBytes(type, matrix.columns));
                flops += 2.0 * matrix.rows * matrix.columns * Scaled(count);
              }
              Time(state, bytes, flops, [&](int i) { operation.run(rig_->backend(), LayerAt(i)); });
            });
      }
    }
  }

  // Each operation of the graph has its own tokens, and so its own experts.
  void AddExperts(const std::string& name, MixtureShape shape, TensorType type,
                  const std::vector<int>& token_counts) {
    if (emulated_) shape = {256, 256, 4, 2};
    shape.type = type;
    const std::string key = fmt::format("experts/{}/{}", name, InfoOf(type).name);
    const int most_tokens = Scaled(token_counts.back());
    for (const int count : token_counts) {
      Add(fmt::format("{}/{}", key, count), [=, this](benchmark::State& state) {
        if (StartRig(key)) LoadExperts(shape, most_tokens);
        const int tokens = Scaled(count);
        const double weights = 3.0 * shape.width * shape.hidden;
        const double experts_read =
            shape.experts * (1 - std::pow(1 - 1.0 * shape.active / shape.experts, tokens));
        Time(state, experts_read * weights * InfoOf(type).block_bytes / InfoOf(type).block_values,
             2 * weights * shape.active * tokens, [&](int i) {
               ExpertsArgs args = mixtures_[i];
               args.num_tokens = tokens;
               rig_->backend().Experts(args);
             });
      });
    }
  }

  void LoadExperts(const MixtureShape& shape, int most_tokens) {
    constexpr int kLayers = 3;
    for (int i = 0; i < sizes_.operations_per_graph; ++i) {
      mixtures_.push_back(i < kLayers ? PutRandomExperts(*rig_, shape) : mixtures_[i % kLayers]);
    }
    // So large that adding the results changes neither them nor their experts.
    constexpr float kTokenRms = 1e12f;
    constexpr int kTokensApart = 8;
    const size_t tokens = most_tokens + kTokensApart * mixtures_.size();
    float* x = rig_->Put(RandomFloats(rig_->random(), tokens * shape.hidden, kTokenRms));
    for (ExpertsArgs& args : mixtures_)
      args.x = args.out = std::exchange(x, x + kTokensApart * shape.hidden);
    rig_->SetWorkspace(shape.workspace(most_tokens));
  }

  // Each of `streams` sequences brings its last `tokens` of `context`.
  void AddAttention(TensorType type, int streams, int tokens, int context,
                    std::optional<reference::Heads> heads = {}, int window = 0) {
    const std::string name =
        fmt::format("attend/{}/{}x{}/at_{}{}", InfoOf(type).name, streams, tokens, context,
                    window > 0 ? fmt::format("/window_{}", window) : "");
    LayerShape shape = sizes_.layer;
    shape.heads = heads.value_or(shape.heads);
    shape.window = Scaled(window);
    shape.hidden = shape.ffn_width = 256;  // The weights only fill the cache.
    shape.kv_type = type;
    shape.slots = Scaled(streams);
    shape.context = Scaled(context);
    shape.step_tokens = Scaled(2048);
    Add(name, [=, this, tokens = Scaled(tokens)](benchmark::State& state) {
      if (loaded_ != name) FillCaches(name, shape, tokens);
      const int most_seen = window > 0 ? shape.window : shape.context;
      double keys_seen = 0;
      for (int i = 0; i < tokens; ++i) keys_seen += std::min(shape.context - i, most_seen);
      const double keys = 1.0 * shape.slots * std::min(shape.context, most_seen + tokens - 1);
      const auto page_bytes = KvPageBytes(type, shape.heads.kv_heads(), shape.heads.head_dim);
      Time(state, keys / kPageTokens * static_cast<double>(page_bytes),
           4 * shape.slots * keys_seen * shape.heads.width(),
           [&](int i) { rig_->backend().Attend(LayerAt(i).attend); });
    });
  }

  void FillCaches(const std::string& key, const LayerShape& shape, int last_tokens) {
    Load(key, shape);
    std::vector<Piece> last;
    for (int slot = 0; slot < shape.slots; ++slot) {
      for (int first = 0; first < shape.context; first += shape.step_tokens) {
        Step({{slot, first, std::min(shape.step_tokens, shape.context - first)}});
      }
      last.push_back({slot, shape.context - last_tokens, last_tokens});
    }
    Step(last);
  }

  void AddSampler(const std::string& name, const SampleSettings& settings) {
    Add("sample/" + name, [=, this](benchmark::State& state) {
      Load("sample", {256, {1, 256}, 256, kQ4_K});
      rig_->SetWorkspace({.sampled_rows = 1, .vocab = sizes_.vocab});
      const SampleArgs args = {.logits = rig_->Put(RandomFloats(rig_->random(), sizes_.vocab, 3)),
                               .num_rows = 1,
                               .vocab = sizes_.vocab,
                               .settings = rig_->Put(std::vector{settings}),
                               .results = rig_->Put(std::vector<SampleResult>(1))};
      Time(state, 4.0 * sizes_.vocab, 0, [&](int /*index*/) { rig_->backend().Sample(args); });
    });
  }

  bool emulated_;
  Sizes sizes_;
  std::optional<Rig> rig_;
  std::string loaded_;
  std::vector<RandomLayer> layers_;
  std::vector<ExpertsArgs> mixtures_;
  int recordings_ = 0;
};

}  // namespace
}  // namespace plimsoll

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const bool emulated = argc == 2 && std::string_view(argv[1]) == "--emulated";
  if (!emulated && benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const plimsoll::DeviceInfo card = plimsoll::OpenCard(emulated)->info();
  benchmark::AddCustomContext("card", fmt::format("{}, {:.0f} GB/s at most", card.name,
                                                  card.bandwidth_bytes_per_second / 1e9));
  plimsoll::Suite suite(emulated);
  suite.Register();
  benchmark::RunSpecifiedBenchmarks();
}
