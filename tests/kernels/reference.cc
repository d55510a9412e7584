#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>

#include "kernels/sampling.h"

namespace plimsoll::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double Dot(const double* a, const double* b, size_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

void DropBelow(Vector& logits, double lowest) {
  for (double& logit : logits) {
    if (logit < lowest) logit = -kInfinity;
  }
}

}  // namespace

Rows ToRows(std::span<const float> values, int width) {
  Rows rows;
  for (auto row = values.begin(); row != values.end(); row += width) {
    rows.emplace_back(row, row + width);
  }
  return rows;
}

std::vector<float> Flatten(const Rows& rows) {
  std::vector<float> values;
  for (const Vector& row : rows) values.insert(values.end(), row.begin(), row.end());
  return values;
}

double Distance(const Rows& actual, const Rows& expected) {
  if (actual.size() != expected.size()) return kInfinity;
  double distance = 0;
  for (size_t row = 0; row < actual.size(); ++row) {
    if (actual[row].size() != expected[row].size()) return kInfinity;
    for (size_t i = 0; i < actual[row].size(); ++i) {
      const double difference = std::abs(actual[row][i] - expected[row][i]);
      if (std::isnan(difference)) return kInfinity;
      distance = std::max(distance, difference);
    }
  }
  return distance;
}

Rows Normalize(Rows x, std::span<const float> gain, double epsilon) {
  for (Vector& row : x) {
    const double mean = Dot(row.data(), row.data(), row.size()) / static_cast<double>(row.size());
    for (size_t i = 0; i < row.size(); ++i) row[i] *= gain[i] / std::sqrt(mean + epsilon);
  }
  return x;
}

Rows Multiply(const Rows& weights, std::span<const float> bias, const Rows& x) {
  Rows out(x.size(), Vector(weights.size()));
  for (size_t token = 0; token < x.size(); ++token) {
    for (size_t row = 0; row < weights.size(); ++row) {
      out[token][row] = Dot(weights[row].data(), x[token].data(), weights[row].size()) +
                        (bias.empty() ? 0 : bias[row]);
    }
  }
  return out;
}

Rows Add(Rows a, const Rows& b) {
  for (size_t row = 0; row < a.size(); ++row) {
    for (size_t i = 0; i < a[row].size(); ++i) a[row][i] += b[row][i];
  }
  return a;
}

Rows Gate(Rows gate, const Rows& up, Activation activation) {
  for (size_t row = 0; row < gate.size(); ++row) {
    for (size_t i = 0; i < gate[row].size(); ++i) {
      const double x = gate[row][i];
      const double silu = x / (1 + std::exp(-x));
      const double gelu = x / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
      gate[row][i] = (activation == Activation::kSilu ? silu : gelu) * up[row][i];
    }
  }
  return gate;
}

Rows NormalizeHeads(Rows x, std::span<const float> gain, double epsilon) {
  for (Vector& row : x) {
    for (auto head = row.begin(); head != row.end(); head += std::ssize(gain)) {
      const Rows alone = {Vector(head, head + std::ssize(gain))};
      std::ranges::copy(Normalize(alone, gain, epsilon).front(), head);
    }
  }
  return x;
}

void Rotate(Vector& heads, int head_dim, RopePairs pairs, std::span<const float> frequencies,
            int position, double magnitude) {
  for (size_t head = 0; head < heads.size(); head += head_dim) {
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const bool adjacent = pairs == RopePairs::kAdjacent;
      double& first = heads[head + (adjacent ? 2 * i : i)];
      double& second = heads[head + (adjacent ? 2 * i + 1 : i + frequencies.size())];
      const std::complex<double> turned =
          std::complex(first, second) * std::polar(magnitude, double{frequencies[i]} * position);
      first = turned.real();
      second = turned.imag();
    }
  }
}

Vector Attend(const Heads& shape, double scale, const Vector& query, std::span<const Vector> keys,
              std::span<const Vector> values) {
  const int dim = shape.head_dim;
  Vector out(shape.width());
  for (int head = 0; head < shape.heads; ++head) {
    const int first = (head + shape.group_offset) / shape.group_size * dim;
    Vector scores;
    for (const Vector& key : keys) {
      scores.push_back(scale * Dot(&query[head * dim], &key[first], dim));
    }
    scores = LogSoftmax(scores);
    for (size_t position = 0; position < values.size(); ++position) {
      const double weight = std::exp(scores[position]);
      for (int i = 0; i < dim; ++i) out[head * dim + i] += weight * values[position][first + i];
    }
  }
  return out;
}

Vector LogSoftmax(Vector logits) {
  const double largest = std::ranges::max(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - largest);
  for (double& logit : logits) logit -= largest + std::log(total);
  return logits;
}

Vector Adjust(Vector logits, const SampleSettings& settings, std::span<const uint16_t> history,
              std::span<const LogitBias> biases) {
  for (size_t token = 0; token < history.size(); ++token) {
    if (history[token] == 0) continue;
    double& logit = logits[token];
    logit *= logit > 0 ? 1.0 / settings.repetition_penalty : settings.repetition_penalty;
    const int produced = history[token] & kCountMask;
    if (produced > 0) {
      logit -= settings.presence_penalty + produced * double{settings.frequency_penalty};
    }
  }
  for (const LogitBias& bias : biases.subspan(settings.first_bias, settings.num_biases)) {
    logits[bias.token] += bias.bias;
  }
  if (settings.temperature == 0) return logits;

  for (double& logit : logits) logit /= settings.temperature;
  const std::vector<int> ranking = Ranking(logits);
  if (settings.top_k > 0 && settings.top_k < std::ssize(logits)) {
    DropBelow(logits, logits[ranking[settings.top_k - 1]]);
  }
  if (settings.top_p < 1) {
    const Vector logprobs = LogSoftmax(logits);
    double mass = 0;
    for (const int token : ranking) {
      mass += std::exp(logprobs[token]);
      if (mass < settings.top_p) continue;
      DropBelow(logits, logits[token]);
      break;
    }
  }
  DropBelow(logits, logits[ranking[0]] + std::log(double{settings.min_p}));
  return logits;
}

int Sample(const Vector& adjusted, const SampleSettings& settings) {
  Vector scores = adjusted;
  if (settings.temperature > 0) {
    const uint64_t key = NoiseKey(settings.seed, settings.position);
    for (int token = 0; token < std::ssize(scores); ++token) {
      scores[token] -= std::log(-std::log1p(-double{UniformNoise(key, token)}));
    }
  }
  return static_cast<int>(std::ranges::max_element(scores) - scores.begin());
}

std::vector<int> Ranking(const Vector& logits) {
  std::vector<int> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::ranges::stable_sort(tokens, [&](int a, int b) { return logits[a] > logits[b]; });
  return tokens;
}

}  // namespace plimsoll::reference
