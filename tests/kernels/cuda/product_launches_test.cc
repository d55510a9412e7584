// What the products of real models launch on real cards, at 1 to 2,048 tokens. No kernel runs.
#include <algorithm>
#include <cstring>
#include <functional>
#include <queue>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/matmul/int8_tiling.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

namespace plimsoll::cuda {
namespace {

using testing::ElementsAre;

constexpr int kMostStepTokens = 2048;

struct RealCard {
  const char* name;
  DeviceLimits limits;
};

void PrintTo(const RealCard& card, std::ostream* out) { *out << card.name; }

constexpr RealCard kRealCards[] = {{"rtx2080ti", {75, 68, 64 << 10, 11 << 19}},
                                   {"rtx3090", {86, 82, 99 << 10, 6 << 20}},
                                   {"rtx4090", {89, 128, 99 << 10, 72 << 20}},
                                   {"h100", {90, 132, 227 << 10, 50 << 20}},
                                   {"rtx5090", {120, 170, 99 << 10, 96 << 20}}};

struct DenseSizes {
  int hidden, heads, kv_heads, ffn_width;
};

// Llama 3.1 8B, Llama 3.3 70B, one of four ranks of that, and Qwen3-32B.
constexpr DenseSizes kDenseModels[] = {
    {4096, 32, 8, 14336}, {8192, 64, 8, 28672}, {8192, 16, 2, 7168}, {5120, 64, 8, 25600}};

struct SeenLaunch {
  std::string name;
  Grid blocks;
  Int8Tiling tiling;  // Of an int8 product.
  int tile_bits = 0;  // Of a grouping of choices.
};

// The start of group_choices' parameters.
struct SeenGrouping {
  Routing routing;
  int choices, experts, tile_bits;
};

// Every size up to a little past a tile, and a spread of longer ones.
std::vector<int> StepSizes() {
  std::vector<int> sizes = {255, 256, 257, 384, 512, 513, 777, 1024, 1500, kMostStepTokens};
  for (int tokens = 1; tokens <= 130; ++tokens) sizes.push_back(tokens);
  return sizes;
}

class ProductLaunches : public testing::TestWithParam<RealCard> {
 protected:
  void SetUp() override {
    const auto note = [this](const Kernel& kernel, const LaunchShape& shape, const void* bytes) {
      SeenLaunch& launch = launches_.emplace_back(SeenLaunch{kernel.name, shape.blocks});
      if (launch.name == "int8_matmul") std::memcpy(&launch.tiling, bytes, sizeof(Int8Tiling));
      if (launch.name == "group_choices") {
        launch.tile_bits = static_cast<const SeenGrouping*>(bytes)->tile_bits;
      }
      EXPECT_LE(shape.shared_bytes, GetParam().limits.shared_bytes_per_block) << kernel.name;
    };
    ASSERT_OK_AND_ASSIGN(backend_, CreateWatchedBackend(GetParam().limits, note));
  }

  void TearDown() override { EXPECT_OK(backend_->Synchronize()); }

  Matrix Weights(int rows, int columns, TensorType type = TensorType::kQ4_K) {
    return {&nowhere_, type, rows, columns};
  }

  // The four products of a layer in Q4_K_M.
  const std::vector<SeenLaunch>& Layer(const DenseSizes& model, int tokens,
                                       bool has_head_norms = false) {
    constexpr int kHeadDim = 128;
    const auto [hidden, heads, kv_heads, ffn_width] = model;
    const int widest = std::max(hidden, ffn_width);
    backend_->SetWorkspace(&nowhere_, {kMostStepTokens, 1, widest, widest, heads, kHeadDim});
    launches_.clear();
    backend_->Qkv({.batch = {tokens},
                   .query = Weights(heads * kHeadDim, hidden),
                   .key = Weights(kv_heads * kHeadDim, hidden),
                   .value = Weights(kv_heads * kHeadDim, hidden, TensorType::kQ6_K),
                   .query_gain = has_head_norms ? &no_gain_ : nullptr,
                   .cache = {nullptr, TensorType::kF16, kv_heads, kHeadDim}});
    backend_->Project({nullptr, tokens, Weights(hidden, heads * kHeadDim), true});
    backend_->GateUp({nullptr, tokens, {}, Weights(ffn_width, hidden), Weights(ffn_width, hidden)});
    backend_->Project({nullptr, tokens, Weights(hidden, ffn_width, TensorType::kQ6_K), true});
    return launches_;
  }

  // Of Qwen3-30B-A3B.
  const std::vector<SeenLaunch>& Mixture(int tokens) {
    constexpr int kHidden = 2048, kWidth = 768, kExperts = 128, kActive = 8;
    backend_->SetWorkspace(&nowhere_, {kMostStepTokens, 1, kHidden, kHidden, 1, 8, 0, kExperts,
                                       kActive, kWidth, kHidden});
    launches_.clear();
    backend_->Experts({.num_tokens = tokens,
                       .experts = kExperts,
                       .active = kActive,
                       .gate = {Weights(kWidth, kHidden)},
                       .up = {Weights(kWidth, kHidden)},
                       .down = {Weights(kHidden, kWidth, TensorType::kQ6_K)}});
    return launches_;
  }

  // Calls visit(tiling, tokens) for each int8 product of each model at each size.
  void ForInt8Products(const std::function<void(const Int8Tiling&, int)>& visit) {
    for (const DenseSizes& model : kDenseModels) {
      for (const int tokens : StepSizes()) {
        for (const SeenLaunch& launch : Layer(model, tokens)) {
          if (launch.name != "int8_matmul") continue;
          ASSERT_EQ(launch.blocks.x, launch.tiling.blocks());
          visit(launch.tiling, tokens);
        }
      }
    }
  }

 private:
  std::vector<SeenLaunch> launches_;
  std::unique_ptr<Backend> backend_;
  std::byte nowhere_{};
  float no_gain_ = 0;
};

INSTANTIATE_TEST_SUITE_P(Cards, ProductLaunches, testing::ValuesIn(kRealCards),
                         testing::PrintToStringParamName());

std::vector<std::string> KernelNames(const std::vector<SeenLaunch>& launches) {
  std::vector<std::string> names(launches.size());
  std::ranges::transform(launches, names.begin(), &SeenLaunch::name);
  return names;
}

// How often a launch goes through its weights. Unpacking reads them, writes more, and reads that.
int PassesOf(const SeenLaunch& launch) {
  if (launch.name == "matvec") return launch.blocks.y;
  if (launch.name == "matmul") return launch.blocks.x;
  if (launch.name == "int8_matmul") return launch.tiling.token_tiles;
  return launch.name == "unpack" ? 3 : 0;
}

TEST_P(ProductLaunches, WeightsAreReadOnceForEach128Tokens) {
  for (const DenseSizes& model : kDenseModels) {
    for (const int tokens : StepSizes()) {
      if (GetParam().limits.architecture == 90 && tokens > 512) continue;  // cuBLAS takes over.
      int passes = 0;
      for (const SeenLaunch& launch : Layer(model, tokens)) passes += PassesOf(launch);
      ASSERT_EQ(passes, 4 * CeilDiv(tokens, 128)) << model.ffn_width << " wide, " << tokens;
    }
  }
}

TEST_P(ProductLaunches, BlocksTakeEachStepOfEachTileOnce) {
  ForInt8Products([](const Int8Tiling& tiling, int tokens) {
    std::vector<int> next_steps(size_t{1} * tiling.row_tiles * tiling.token_tiles);
    for (int block = 0; block < tiling.blocks(); ++block) {
      const Int8Share share = tiling.ShareOf(block);
      int& next_step = next_steps.at(share.row_tile * tiling.token_tiles + share.token_tile);
      ASSERT_TRUE(share.first_step == next_step && share.end_step > next_step) << tokens;
      next_step = share.end_step;
    }
    ASSERT_EQ(std::ranges::count(next_steps, tiling.steps), std::ssize(next_steps)) << tokens;
  });
}

TEST_P(ProductLaunches, FewerThan16TokensOfPaddingAreMultiplied) {
  ForInt8Products([](const Int8Tiling& tiling, int tokens) {
    int multiplied = 0;
    for (int tile = 0; tile < tiling.token_tiles; ++tile) {
      const int places = std::min(tiling.tile_tokens, tokens - tile * tiling.tile_tokens);
      ASSERT_GT(places, 0) << tokens;
      multiplied += RoundUp(places, kInt8ChunkTokens);
    }
    ASSERT_EQ(multiplied, RoundUp(tokens, 16));
  });
}

// Each block goes to the first multiprocessor that is free.
TEST_P(ProductLaunches, NoMultiprocessorHasMuchMoreThanItsShareOfSteps) {
  const int multiprocessors = GetParam().limits.multiprocessors;
  ForInt8Products([&](const Int8Tiling& tiling, int tokens) {
    std::priority_queue ends{std::greater<>(), std::vector<int>(multiprocessors)};
    int last_end = 0;
    for (int block = 0; block < tiling.blocks(); ++block) {
      const Int8Share share = tiling.ShareOf(block);
      const int end = ends.top() + share.end_step - share.first_step;
      ends.pop();
      ends.push(end);
      last_end = std::max(last_end, end);
    }
    const double mean =
        1.0 * tiling.row_tiles * tiling.token_tiles * tiling.steps / multiprocessors;
    // To save the last few steps would cost more than they do.
    ASSERT_LE(last_end, mean * 4 / 3 + 4)
        << tiling.row_tiles << " tiles of rows, " << tiling.steps << " steps, " << tokens;
  });
}

TEST_P(ProductLaunches, ALayerIsFewKernels) {
  for (const bool has_head_norms : {false, true}) {
    EXPECT_THAT(KernelNames(Layer(kDenseModels[0], 1, has_head_norms)),
                ElementsAre("matvec", "matvec", "matvec", "matvec"));
  }
  for (const int tokens : {5, 129, 512}) {
    EXPECT_THAT(
        KernelNames(Layer(kDenseModels[0], tokens)),
        ElementsAre("round_inputs", "int8_matmul", "finish_qkv", "round_inputs", "int8_matmul",
                    "round_inputs", "int8_matmul", "round_inputs", "int8_matmul"));
  }
  EXPECT_THAT(KernelNames(Mixture(1)),
              ElementsAre("score_experts", "experts_matvec", "experts_matvec"));
}

// A token chooses an expert at most once, so up to 128 tokens an expert has one tile.
TEST_P(ProductLaunches, GroupedExpertsAreReadOnceForEach128Choices) {
  for (const int tokens : {9, 128, kMostStepTokens}) {
    const std::vector<SeenLaunch>& launches = Mixture(tokens);
    ASSERT_THAT(KernelNames(launches),
                ElementsAre("score_experts", "choose_experts", "group_choices", "round_inputs",
                            "int8_matmul", "round_inputs", "int8_matmul", "mix_experts"));
    EXPECT_EQ(1 << launches[2].tile_bits, 128);
  }
}

}  // namespace
}  // namespace plimsoll::cuda
