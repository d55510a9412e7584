#include "worker/delivery/model_supply.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "model/weights/quantize.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

absl::StatusOr<Model> AsLoaded(Model model, const v1::Load& load) {
  if (!load.has_quantize()) return model;
  const auto type = static_cast<TensorType>(load.quantize());
  if (std::ranges::count(kQuantizeTypes, type) == 0) {
    return Internal("it was told to quantise to tensor type {}", load.quantize());
  }
  ASSIGN_OR_RETURN(model.spec, QuantizeOnLoad(std::move(model.spec), type));
  return model;
}

absl::StatusOr<Model> OpenSharedModel(const v1::Load& load, const std::stop_token& /*stop*/,
                                      const SupplyProgress& /*progress*/) {
  ASSIGN_OR_RETURN(Model model, OpenModel(load.source()));
  if (model.fingerprint != load.fingerprint()) {
    return InvalidArgument("its copy of {} differs from the coordinator's", load.source());
  }
  return AsLoaded(std::move(model), load);
}

}  // namespace plimsoll
