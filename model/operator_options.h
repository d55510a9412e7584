// The choices and limits that a model's blocks and the kernels share.
#ifndef PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_
#define PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_

namespace plimsoll {

enum class Activation { kSilu, kGeluTanh };

// With a limit, a gated unit is gpt-oss's: for g = min(gate, limit) and u = clamp(up, -limit,
// limit) it gives g * sigmoid(slope * g) * (u + 1).
struct Clamping {
  float limit = 0;
  float slope = 1;
};

// How a router's scores become a token's experts and their weights, where not by a softmax.
// With s = sigmoid(score), experts are chosen by s + their choice bias. They form equal groups,
// each as good as the sum of its best two, and only those of the best `kept_groups` can be chosen.
// An expert's weight is its s, renormalised if the mixture says so, times `scale`.
struct RoutingRule {
  bool is_sigmoid = false;
  int groups = 1;  // At most kMaxExpertGroups.
  int kept_groups = 1;
  float scale = 1;
};

// Which two values of a head turn together: 2i with 2i + 1, or i with i + dims / 2.
enum class RopePairs { kAdjacent, kHalves };

inline constexpr int kMaxHeadDim = 512;
inline constexpr int kMaxRowWidth = 576;  // Of a cached row: a latent and its positional key.
inline constexpr int kMaxDeltaHeadDim = 128;
inline constexpr int kMaxConvolutionTaps = 8;
inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxActiveExperts = 16;
inline constexpr int kMaxExpertGroups = 32;
inline constexpr int kMaxIndexHeads = 16;
inline constexpr int kMaxIndexDim = 128;
inline constexpr int kMaxChosenGroups = 1024;  // Of positions, by one token of sparse attention.
inline constexpr int kMaxStreams = 8;
inline constexpr int kMaxNgram = 8;

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_
