#ifndef PLIMSOLL_WORKER_DELIVERY_MODEL_SUPPLY_H_
#define PLIMSOLL_WORKER_DELIVERY_MODEL_SUPPLY_H_

#include <cstdint>
#include <functional>
#include <stop_token>

#include "absl/status/statusor.h"
#include "model/model.h"

namespace plimsoll {
namespace v1 {
class Load;
}  // namespace v1

// Returning false cancels.
using SupplyProgress =
    std::function<bool(bool downloading, int64_t done_bytes, int64_t total_bytes)>;

// Gives the coordinator's model, with the bytes of the Load's shard on this host. The model is for
// loading that shard, before `stop` is requested.
using ModelSupply = std::function<absl::StatusOr<Model>(
    const v1::Load& load, const std::stop_token& stop, const SupplyProgress& progress)>;

// Applies the Load's --quantize, if any.
absl::StatusOr<Model> AsLoaded(Model model, const v1::Load& load);

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_MODEL_SUPPLY_H_
