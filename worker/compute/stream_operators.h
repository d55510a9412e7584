// What a model with several residual streams asks of the back end. `tokens` are those of a step.

#ifndef PLIMSOLL_WORKER_COMPUTE_STREAM_OPERATORS_H_
#define PLIMSOLL_WORKER_COMPUTE_STREAM_OPERATORS_H_

#include "worker/compute/operators.h"

namespace plimsoll {

// Starts each stream as a copy of the residual buffer.
void SpreadToStreams(const ShardContext& context, Range tokens);

// Mixes the streams into the residual buffer, and keeps what InjectIntoStreams needs.
void MixStreams(const ShardContext& context, const StreamMixer& mixer, Range tokens);

// `result` is [tokens, hidden].
void InjectIntoStreams(const ShardContext& context, float* result, Range tokens);

void RunNgrams(const NgramSpec& op, const BlockCall& call);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_COMPUTE_STREAM_OPERATORS_H_
