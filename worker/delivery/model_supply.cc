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

}  // namespace plimsoll
