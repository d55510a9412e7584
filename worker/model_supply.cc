#include "worker/model_supply.h"

#include "base/status.h"
#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

absl::StatusOr<Model> OpenSharedModel(const v1::Load& load, const std::stop_token& /*stop*/,
                                      const SupplyProgress& progress) {
  RETURN_IF_ERROR(FetchModel(load.source(), [&](const DownloadProgress& download) {
    return progress(/*downloading=*/true, download.done_bytes, download.total_bytes);
  }));
  ASSIGN_OR_RETURN(Model model, OpenModel(load.source()));
  if (model.fingerprint != load.fingerprint()) {
    return InvalidArgument("its copy of {} differs from the coordinator's", load.source());
  }
  return model;
}

}  // namespace plimsoll
