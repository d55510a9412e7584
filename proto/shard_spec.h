// A shard and its limits on the wire.
#ifndef PLIMSOLL_PROTO_SHARD_SPEC_H_
#define PLIMSOLL_PROTO_SHARD_SPEC_H_

#include "shard/shard.h"

namespace plimsoll {
namespace v1 {
class LimitsSpec;
class ShardSpec;
class ShardSpec_Range;
}  // namespace v1

void ToProto(Range range, v1::ShardSpec_Range* out);
void ToProto(const Shard& shard, v1::ShardSpec* out);
void ToProto(const Limits& limits, v1::LimitsSpec* out);

// Unchecked: see ValidateShard.
Range FromProto(const v1::ShardSpec_Range& range);
Shard FromProto(const v1::ShardSpec& spec);
Limits FromProto(const v1::LimitsSpec& spec);

}  // namespace plimsoll

#endif  // PLIMSOLL_PROTO_SHARD_SPEC_H_
