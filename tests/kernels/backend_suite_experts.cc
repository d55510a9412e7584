// The Experts operation.
#include <algorithm>
#include <cmath>

#include "kernels/check/repack_check.h"
#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

using enum TensorType;
using reference::Distance;
using reference::Rows;
using reference::Vector;

struct Case {
  TensorType gate, up, down;
  int hidden, width, experts, active;
  bool renormalises = true;
  bool accumulate = true;
  Range held = {0, kMaxExperts};
};

class Mixture {
 public:
  Mixture(Rig& rig, const Case& shape)
      : rig_(rig),
        shape_(shape),
        norm_(rig.RandomNorm(shape.hidden)),
        router_(rig.RandomRows(shape.experts, shape.hidden, 1 / std::sqrt(1.0f * shape.hidden))),
        gate_(rig.RandomStack(shape.gate, shape.experts, shape.width, shape.hidden)),
        up_(rig.RandomStack(shape.up, shape.experts, shape.width, shape.hidden)),
        down_(rig.RandomStack(shape.down, shape.experts, shape.hidden, shape.width)) {}

  // Every expert then scores the same. All but the first few are filled with NaN.
  void TieTheRouter() {
    std::ranges::fill(router_, Vector(shape_.hidden));
    for (const TestStack* stack : {&gate_, &up_, &down_}) {
      const std::vector<uint8_t> nans(stack->device.stride_bytes, 0xff);
      for (int expert = shape_.active; expert < shape_.experts; ++expert) {
        rig_.backend().CopyIn(stack->device[expert].data, nans.data(), std::ssize(nans));
      }
    }
  }

  // In halves, it routes first, and then applies those choices with no router.
  Rows Run(const Rows& x, bool in_halves = false) {
    const int tokens = static_cast<int>(x.size());
    const int widest = std::max(shape_.hidden, shape_.width);
    rig_.SetWorkspace({.step_tokens = tokens,
                       .matrix_rows = widest,
                       .matrix_columns = widest,
                       .experts = shape_.experts,
                       .active_experts = shape_.active,
                       .expert_width = shape_.width,
                       .hidden = shape_.hidden});
    float* stream = rig_.Put(x);
    ExpertsArgs args{stream,         tokens,        norm_.device,        rig_.Put(router_),
                     shape_.experts, shape_.active, shape_.renormalises, Held(gate_),
                     Held(up_),      Held(down_),   shape_.accumulate,   stream,
                     shape_.held};
    if (in_halves) {
      ExpertsArgs routing = args;
      routing.held = {0, kMaxExperts};
      args.given = routing.routed_to = rig_.Put(std::vector<ExpertChoice>(tokens * shape_.active));
      args.router = nullptr;
      rig_.backend().Experts(routing);
    }
    rig_.backend().Experts(args);
    return rig_.GetRows(stream, tokens, shape_.hidden);
  }

  Rows Expected(const Rows& x) const {
    Rows out;
    for (const Vector& token : x) {
      const Rows normed = norm_.Of({token});
      const Vector logprobs = reference::LogSoftmax(reference::Multiply(router_, {}, normed)[0]);
      std::vector<int> chosen = reference::Ranking(logprobs);
      chosen.resize(shape_.active);
      double total = 0;
      for (const int expert : chosen) total += std::exp(logprobs[expert]);
      Vector& sum = out.emplace_back(shape_.accumulate ? token : Vector(shape_.hidden));
      for (const int expert : chosen) {
        if (expert < shape_.held.begin || expert >= shape_.held.end) continue;
        const Rows result = down_.matrices[expert].Times(reference::Gate(
            gate_.matrices[expert].Times(normed), up_.matrices[expert].Times(normed)));
        const double weight = std::exp(logprobs[expert]) / (shape_.renormalises ? total : 1);
        for (int i = 0; i < shape_.hidden; ++i) sum[i] += weight * result[0][i];
      }
    }
    return out;
  }

 private:
  MatrixStack Held(const TestStack& stack) const {
    return {stack.device[shape_.held.begin], stack.device.stride_bytes};
  }

  Rig& rig_;
  Case shape_;
  TestNorm norm_;
  Rows router_;
  TestStack gate_, up_, down_;
};

TEST_P(BackendSuite, ExpertsMatchForEveryTokenCount) {
  const std::pair<Case, std::vector<int>> cases[] = {
      {{kF32, kF32, kF32, 24, 40, 5, 2}, {1, 3, 9, 330}},
      {{kF16, kBF16, kF16, 40, 8, 130, 8, /*renormalises=*/false}, {1, 33}},
      {{kQ4_K, kQ4_K, kQ6_K, 256, 256, 4, 2}, {1, 2, 5, 33}},
      {{kQ8_0, kQ4_0, kQ5_0, 96, 32, 3, 3, true, /*accumulate=*/false}, {1, 4, 130}},
      {{kQ3_K, kIQ4_XS, kIQ4_NL, 256, 64, 6, 1}, {1, 9}},
      {{kIQ1_M, kIQ3_S, kNVFP4, 256, 64, 5, 3}, {1, 9}},
      {{kNVFP4, kFP8, kMXFP4, 128, 96, 5, 3}, {1, 9}},
      // Some tokens choose none of the experts that are held.
      {{kQ4_0, kQ4_0, kQ8_0, 64, 32, 9, 3, true, true, /*held=*/{3, 6}}, {1, 2, 2, 2, 40}},
      {{kF32, kF32, kF32, 24, 40, 5, 2, true, true, /*held=*/{4, 5}}, {1, 2, 2, 2, 40}},
  };
  for (const auto& [shape, token_counts] : cases) {
    Mixture mixture(rig(), shape);
    for (const int tokens : token_counts) {
      const Rows x = rig().RandomRows(tokens, shape.hidden, 2);
      EXPECT_LE(Distance(mixture.Run(x), mixture.Expected(x)),
                ProductTolerance(shape.gate) + ProductTolerance(shape.down))
          << InfoOf(shape.gate).name << ", " << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, ExpertsRoutedFirstAndAppliedLaterGiveTheSameBits) {
  for (const Case& shape : {Case{kQ4_0, kQ4_0, kQ8_0, 64, 32, 9, 3, true, true, /*held=*/{3, 6}},
                            Case{kF16, kF16, kF16, 24, 40, 5, 2, false, /*accumulate=*/false}}) {
    Mixture mixture(rig(), shape);
    for (const int tokens : {1, 2, 20}) {
      const Rows x = rig().RandomRows(tokens, shape.hidden, 2);
      EXPECT_EQ(mixture.Run(x, /*in_halves=*/true), mixture.Run(x)) << tokens << " tokens";
    }
  }
}

TEST_P(BackendSuite, OnlyACardRepacksAndItGetsTheBytesOfAnUpload) {
  Backend& backend = rig().backend();
  ASSERT_EQ(backend.offload_support() != nullptr, backend.info().kind == DeviceKind::kCuda);
  for (const TensorTypeInfo& info : kTensorTypes) {
    if (backend.offload_support() == nullptr) break;
    EXPECT_EQ(CheckRepacking(backend, info.type), absl::OkStatus()) << info.name;
  }
}

TEST_P(BackendSuite, ExpertsTieToTheLowestAndTheRestAreNotRead) {
  Mixture mixture(rig(), {kQ8_0, kQ8_0, kQ8_0, 64, 32, 7, 2});
  mixture.TieTheRouter();
  for (const int tokens : {1, 20}) {
    const Rows x = rig().RandomRows(tokens, 64);
    EXPECT_LE(Distance(mixture.Run(x), mixture.Expected(x)), 2 * ProductTolerance(kQ8_0));
  }
}

TEST_P(BackendSuite, ExpertsKeepANanToItsOwnToken) {
  Mixture mixture(rig(), {kQ8_0, kQ8_0, kQ8_0, 64, 32, 7, 2});
  for (const int tokens : {2, 20}) {
    Rows x = rig().RandomRows(tokens, 64);
    x.back()[5] = NAN;
    Rows out = mixture.Run(x);
    EXPECT_TRUE(std::isnan(out.back()[0]));
    x.pop_back();
    out.pop_back();
    EXPECT_LE(Distance(out, mixture.Expected(x)), 2 * ProductTolerance(kQ8_0));
  }
}

}  // namespace
}  // namespace plimsoll
