// The blocks whose attention is over cached rows.

#ifndef PLIMSOLL_WORKER_COMPUTE_ROW_OPERATORS_H_
#define PLIMSOLL_WORKER_COMPUTE_ROW_OPERATORS_H_

#include "worker/compute/operators.h"

namespace plimsoll {

void RunLatentAttention(const LatentAttentionSpec& op, const BlockCall& call);
void RunSparseAttention(const SparseAttentionSpec& op, const BlockCall& call);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_ROW_OPERATORS_H_
