// The parts of Qwen3.5 that its successor has too.

#ifndef PLIMSOLL_MODEL_FAMILIES_QWEN35_H_
#define PLIMSOLL_MODEL_FAMILIES_QWEN35_H_

#include "model/families/binder.h"

namespace plimsoll {

DeltaNetSpec BindDeltaNet(Binder& binder);
AttentionSpec BindGatedAttention(Binder& binder, const LayerConfig& shape);
FeedForwardSpec BindSharedExpert(Binder& binder);

}  // namespace plimsoll

#endif  // PLIMSOLL_MODEL_FAMILIES_QWEN35_H_
