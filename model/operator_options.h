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

// Which two values of a head turn together: 2i with 2i + 1, or i with i + dims / 2.
enum class RopePairs { kAdjacent, kHalves };

inline constexpr int kMaxHeadDim = 512;
inline constexpr int kMaxDeltaHeadDim = 128;
inline constexpr int kMaxConvolutionTaps = 8;
inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxActiveExperts = 16;

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_
