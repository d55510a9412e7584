#include "worker/delivery/supply.h"

#include <utility>

#include "base/log.h"
#include "model/hub/hub.h"
#include "plimsoll/v1/worker.pb.h"
#include "proto/delivery.h"
#include "proto/shard_spec.h"
#include "shard/layout.h"
#include "worker/compute/shard_loader.h"
#include "worker/delivery/own_copy.h"
#include "worker/delivery/weight_cache.h"

namespace plimsoll {
namespace {

class DeliveredFile : public File {
 public:
  DeliveredFile(std::shared_ptr<WeightCache> cache, int index, int64_t size)
      : cache_(std::move(cache)),
        name_(fmt::format("file {} of the coordinator's model", index + 1)),
        index_(index),
        size_(size) {}

  const std::string& name() const override { return name_; }
  int64_t size() const override { return size_; }
  absl::Status Read(int64_t offset, std::span<std::byte> out) const override {
    return cache_->Read(index_, offset, out);
  }

 private:
  const std::shared_ptr<WeightCache> cache_;
  const std::string name_;
  const int index_;
  const int64_t size_;
};

absl::StatusOr<std::vector<Extent>> ExtentsOfShard(const Model& model, const v1::Load& load) {
  const Shard shard = FromProto(load.shard());
  const Limits limits = FromProto(load.limits());
  RETURN_IF_ERROR(ValidateShard(model.spec, shard, limits));
  std::vector<Extent> extents;
  for (const TensorPiece& piece :
       PiecesOf(model.spec, LayOutShard(model.spec, shard, limits), limits)) {
    std::ranges::copy(ExtentsOf(piece), std::back_inserter(extents));
  }
  return extents;
}

void WarnOfDifference(const v1::Load& load, std::string_view where) {
  LogWarning("its copy of {} differs from the coordinator's {}; it uses the coordinator's instead",
             load.source(), where);
}

// One with the coordinator's headers. A device's process runs with HF_HUB_OFFLINE, so that of a hub
// model is in the hub's cache.
std::optional<Model> OpenOwnCopy(const v1::Load& load) {
  absl::StatusOr<Model> own = OpenModel(load.source(), load.adapter_source(), load.draft_source());
  if (own.ok() && own->fingerprint == load.fingerprint()) {
    if (IsOnDisk(*own)) return *std::move(own);
  } else if (own.ok()) {
    WarnOfDifference(load, "in its headers or its size");
  } else if (!load.draft_source().empty() && OpenModel(load.source(), load.adapter_source()).ok()) {
    LogWarning("it has {} but not the drafter {}, so it fetches its shard; copy that here too",
               load.source(), load.draft_source());
  } else if (!absl::IsNotFound(own.status()) && !IsHubSource(load.source())) {
    WarnOfDifference(load, fmt::format("({})", Message(own.status())));
  }
  return std::nullopt;
}

absl::StatusOr<Model> FetchShard(const v1::Load& load, const DeliveryClient& client,
                                 const std::string& cache_dir, const SupplyProgress& progress) {
  const DeliveryClient::Offer& offer = client.offer();
  ASSIGN_OR_RETURN(CacheFolder folder, CacheFolder::Open(cache_dir, offer.id));
  const auto cache = std::make_shared<WeightCache>(std::move(folder), client);
  std::string encoded(offer.model_headers.bytes, '\0');
  RETURN_IF_ERROR(
      cache->Read(offer.model_headers.file, 0, std::as_writable_bytes(std::span(encoded))));
  const auto make_file = [&cache](int file, int64_t size) {
    return std::make_shared<const DeliveredFile>(cache, file, size);
  };
  ASSIGN_OR_RETURN(ModelHeaders model_headers, DecodeModelHeaders(encoded, make_file));
  ASSIGN_OR_RETURN(Model model, BindModel(std::move(model_headers)));
  if (model.fingerprint != load.fingerprint()) {
    return Internal("the coordinator offers another model than the one that it planned for");
  }
  model.source = load.source();
  ASSIGN_OR_RETURN(model, AsLoaded(std::move(model), load));
  ASSIGN_OR_RETURN(const std::vector<Extent> wanted, ExtentsOfShard(model, load));
  RETURN_IF_ERROR(cache->Fetch(wanted, progress));
  return model;
}

absl::StatusOr<Model> Supply(const JoinOptions& options, const v1::Load& load,
                             const std::stop_token& stop, const SupplyProgress& progress) {
  std::optional<Model> own = OpenOwnCopy(load);
  const uint64_t content_id = load.label().content_id();
  ASSIGN_OR_RETURN(DeliveryClient client,
                   DeliveryClient::Ask(options, stop, content_id, own.has_value(), progress));
  progress(/*downloading=*/false, 0, 0);  // Any wait for the hub is over.
  // The coordinator may just have downloaded it into a cache that this worker shares.
  if (!own && IsHubSource(load.source())) own = OpenOwnCopy(load);
  if (own) {
    ASSIGN_OR_RETURN(own, AsLoaded(*std::move(own), load));
    // The very files that the coordinator has open, unchanged since it opened them.
    if (StampOf(*own) == client.offer().stamp) return *std::move(own);
    ASSIGN_OR_RETURN(const std::vector<Extent> wanted, ExtentsOfShard(*own, load));
    ASSIGN_OR_RETURN(const std::optional<std::string> difference,
                     FindDifference(*own, wanted, client, options.cache_dir, progress));
    if (!difference) return *std::move(own);
    WarnOfDifference(load, *difference);
    // Having been told of a copy, the coordinator may not have downloaded the model.
    ASSIGN_OR_RETURN(client,
                     DeliveryClient::Ask(options, stop, content_id, /*has_copy=*/false, progress));
  }
  return FetchShard(load, client, options.cache_dir, progress);
}

}  // namespace

ModelSupply SupplyFromCoordinator(JoinOptions options) {
  return std::bind_front(Supply, std::move(options));
}

}  // namespace plimsoll
