// The choices and limits that a model's blocks and the kernels share.
#ifndef PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_
#define PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_

namespace plimsoll {

enum class Activation { kSilu, kGeluTanh };

// Which two values of a head turn together: 2i with 2i + 1, or i with i + dims / 2.
enum class RopePairs { kAdjacent, kHalves };

inline constexpr int kMaxHeadDim = 256;
inline constexpr int kMaxExperts = 512;
inline constexpr int kMaxActiveExperts = 16;

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_OPERATOR_OPTIONS_H_
