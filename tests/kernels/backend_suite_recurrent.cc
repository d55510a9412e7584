// The DeltaNet operation.
#include <cmath>
#include <map>

#include "tests/kernels/backend_suite.h"

namespace plimsoll {
namespace {

using reference::Distance;
using reference::Rows;
using reference::Vector;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// One layer's states on the device, and each slot's tokens so far.
class DeltaLayer {
 public:
  DeltaLayer(Rig& rig, DeltaNetArgs sizes)
      : rig_(rig), args_(sizes), norm_(rig.RandomNorm(sizes.value_dim)) {
    for (int part = 0; part < DeltaNetArgs::kParts; ++part) {
      filters_[part] = rig.RandomRows(args_.Width(part), args_.taps, 0.5f);
      args_.filters[part] = rig.Put(filters_[part]);
    }
    for (int head = 0; head < args_.value_heads; ++head)
      rates_.push_back(-0.01 * std::pow(4, head));
    biases_ = rig.RandomRows(1, args_.value_heads)[0];
    args_.decay_rates = rig.Put(Rows{rates_});
    args_.decay_biases = rig.Put(Rows{biases_});
    args_.norm = norm_.device;
    args_.states = rig.Output(4 * args_.EntryFloats());
    rig.SetWorkspace({.step_tokens = 128});
  }

  // `table` has each slot's two entries. Returns the largest error.
  double Step(const std::vector<Piece>& pieces, const std::vector<int32_t>& table) {
    args_.batch = rig_.NewBatch({{}, rig_.Put(table), 2}, pieces);
    const int tokens = args_.batch.num_tokens, width = args_.Width(DeltaNetArgs::kValue);
    Rows inputs[DeltaNetArgs::kParts];
    for (int part = 0; part < DeltaNetArgs::kParts; ++part) {
      inputs[part] = rig_.RandomRows(tokens, args_.Width(part));
      args_.inputs[part] = rig_.Put(inputs[part]);
    }
    const Rows gates = rig_.RandomRows(tokens, width);
    const Rows strengths = rig_.RandomRows(tokens, args_.value_heads, 2);
    const Rows decays = rig_.RandomRows(tokens, args_.value_heads, 2);
    args_.gates = rig_.Put(gates);
    args_.strengths = rig_.Put(strengths);
    args_.decays = rig_.Put(decays);
    args_.out = rig_.Output(tokens * width);
    rig_.backend().DeltaNet(args_);

    Rows expected;
    for (const Piece& piece : pieces) {
      if (piece.first_position == 0) sequences_[piece.slot] = {};
      Sequence& sequence = sequences_[piece.slot];
      for (int i = 0; i < piece.num_tokens; ++i) {
        const size_t t = expected.size();
        for (int part = 0; part < DeltaNetArgs::kParts; ++part)
          sequence.inputs[part].push_back(inputs[part][t]);
        expected.push_back(Advance(sequence, gates[t], strengths[t], decays[t]));
      }
    }
    return Distance(rig_.GetRows(args_.out, tokens, width), expected);
  }

  // The slot goes on from where another has come to.
  void Fork(int from, int to) { sequences_[to] = sequences_[from]; }

 private:
  struct Sequence {
    Rows inputs[DeltaNetArgs::kParts];
    std::map<int, Rows> states;  // By value head: [value_dim, key_dim]
  };

  // Of the newest token. A length of 0 leaves it unscaled.
  Vector HeadOf(const Sequence& sequence, int part, int head, double length) const {
    const Rows& inputs = sequence.inputs[part];
    Vector values(args_.Dim(part));
    double squares = 1e-6;
    for (int i = 0, channel = head * args_.Dim(part); i < args_.Dim(part); ++i, ++channel) {
      for (int age = 0; age < std::min<int>(args_.taps, inputs.size()); ++age) {
        values[i] += filters_[part][channel][args_.taps - 1 - age] *
                     inputs[inputs.size() - 1 - age][channel];
      }
      values[i] *= Sigmoid(values[i]);
      squares += values[i] * values[i];
    }
    for (double& value : values) value *= length > 0 ? length / std::sqrt(squares) : 1;
    return values;
  }

  Vector Advance(Sequence& sequence, const Vector& gates, const Vector& strengths,
                 const Vector& decays) const {
    Vector out;
    for (int head = 0; head < args_.value_heads; ++head) {
      const int key_head =
          args_.is_tiled ? head % args_.key_heads : head * args_.key_heads / args_.value_heads;
      const Vector query =
          HeadOf(sequence, DeltaNetArgs::kQuery, key_head, 1 / std::sqrt(args_.key_dim));
      const Vector key = HeadOf(sequence, DeltaNetArgs::kKey, key_head, 1);
      const Vector value = HeadOf(sequence, DeltaNetArgs::kValue, head, 0);
      const double kept =
          std::exp(rates_[head] * std::log1p(std::exp(decays[head] + biases_[head])));
      Rows& state =
          sequence.states.try_emplace(head, args_.value_dim, Vector(args_.key_dim)).first->second;
      const Vector recalled = reference::Multiply(state, {}, {key})[0];
      for (int j = 0; j < args_.value_dim; ++j) {
        const double delta = Sigmoid(strengths[head]) * (value[j] - kept * recalled[j]);
        for (int i = 0; i < args_.key_dim; ++i) state[j][i] = kept * state[j][i] + key[i] * delta;
      }
      const Rows normed = norm_.Of(reference::Multiply(state, {}, {query}));
      for (const double result : normed[0]) {
        const double gate = gates[out.size()];
        out.push_back(result * gate * Sigmoid(gate));
      }
    }
    return out;
  }

  Rig& rig_;
  DeltaNetArgs args_;
  TestNorm norm_;
  Rows filters_[DeltaNetArgs::kParts];
  Vector rates_, biases_;
  std::map<int, Sequence> sequences_;
};

TEST_P(BackendSuite, DeltaNetMatchesInChunksTokenByTokenAndFromASnapshot) {
  constexpr double kTolerance = 2e-4;
  const DeltaNetArgs shapes[] = {
      {.key_heads = 1, .value_heads = 2, .key_dim = 128, .value_dim = 128, .taps = 4},
      {.key_heads = 2,
       .value_heads = 6,
       .key_dim = 24,
       .value_dim = 72,
       .taps = 4,
       .is_tiled = true},
      {.key_heads = 3, .value_heads = 6, .key_dim = 8, .value_dim = 8, .taps = 2}};
  for (const DeltaNetArgs& sizes : shapes) {
    SCOPED_TRACE(sizes.key_dim);
    DeltaLayer layer(rig(), sizes);
    // Entries start full of NaN, which position 0 must not read.
    EXPECT_LE(layer.Step({{0, 0, 37}, {1, 0, 1}}, {3, 3, 1, 1}), kTolerance);
    EXPECT_LE(layer.Step({{0, 37, 1}, {1, 1, 1}}, {3, 3, 1, 1}), kTolerance);
    layer.Fork(0, 1);
    EXPECT_LE(layer.Step({{0, 38, 2}, {1, 38, 17}}, {3, 0, 3, 2}), kTolerance);
    EXPECT_LE(layer.Step({{1, 55, 1}, {0, 0, 3}}, {0, 0, 2, 2}), kTolerance);
  }
}

}  // namespace

}  // namespace plimsoll
