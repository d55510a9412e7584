#include "coordinator/services/delivery_service.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/net/grpc_support.h"
#include "coordinator/services/hub_relay.h"
#include "model/hub/hub.h"
#include "plimsoll/v1/delivery.grpc.pb.h"
#include "proto/delivery.h"

namespace plimsoll {
namespace {

// Samples of the weights give fine-tunes of one base a cache each. Nothing else rests on them: a
// worker compares every chunk that it got from a copy with another stamp.
absl::StatusOr<uint64_t> IdOf(const Model& model, const std::string& model_headers) {
  if (IsHubSource(model.source)) return ChecksumOf(model_headers + model.source);
  constexpr int64_t kSampleBytes = 4 * kKiB;
  const int64_t samples_per_file = CeilDiv(int64_t{128}, int64_t{std::ssize(model.files)});
  std::string sampled = model_headers;
  for (const auto& file : model.files) {
    std::string sample(std::min(kSampleBytes, file->size()), '\0');
    for (int64_t i = 1; i <= samples_per_file; ++i) {
      const int64_t offset = (file->size() - std::ssize(sample)) / samples_per_file * i;
      RETURN_IF_ERROR(file->Read(offset, std::as_writable_bytes(std::span(sample))));
      sampled += sample;
    }
  }
  return ChecksumOf(sampled);
}

using OfferStream = grpc::ServerSplitStreamer<v1::DescribeRequest, v1::DescribeResponse>;
using ExtentStream = grpc::ServerSplitStreamer<v1::ReadRequest, v1::ReadResponse>;

}  // namespace

class ModelDelivery {
 public:
  explicit ModelDelivery(const Model& model)
      : model_headers_(EncodeModelHeaders(*model.model_headers)),
        relay_(model),
        model_(std::make_shared<const Model>(model)) {}

  absl::Status Answer(const v1::DescribeRequest& request, OfferStream& writer) {
    if (!request.has_copy()) RETURN_IF_ERROR(Download(writer));
    v1::DescribeResponse response;
    ASSIGN_OR_RETURN(*response.mutable_offer(), Offer());
    writer.Write(response);
    return absl::OkStatus();
  }

  absl::Status Answer(const v1::ReadRequest& request, ExtentStream& writer) {
    const std::shared_ptr<const Model> served = model();
    if (StampOf(*served) != request.stamp()) {
      return Unavailable("the coordinator now has another copy of {}", served->source);
    }
    v1::ReadResponse response;
    for (const v1::FileExtent& extent : request.extents()) {
      RETURN_IF_ERROR(ReadExtent(*served, FromProto(extent), *response.mutable_data()));
      response.set_checksum(ChecksumOf(response.data()));
      if (request.checksums_only()) response.clear_data();
      if (!writer.Write(response)) break;
    }
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Model> model() {
    const std::lock_guard lock(mutex_);
    return model_;
  }

  // Several calls may be here at once: one downloads, and the others watch it.
  absl::Status Download(OfferStream& writer) {
    const std::shared_ptr<const Model> before = model();
    if (!IsHubSource(before->source)) return absl::OkStatus();
    const ProgressCallback report = [&](const DownloadProgress& progress) {
      v1::DescribeResponse response;
      response.set_downloaded_bytes(progress.done_bytes);
      response.set_total_bytes(progress.total_bytes);
      return writer.Write(response);
    };
    const absl::Status fetched = FetchModel(before->source, report);
    if (IsOnDisk(*before)) return absl::OkStatus();
    // A cache that is full, or cannot be written.
    const bool must_relay =
        absl::IsFailedPrecondition(fetched) || absl::IsPermissionDenied(fetched);
    if (!must_relay) RETURN_IF_ERROR(fetched);
    ASSIGN_OR_RETURN(Model verified, must_relay ? Relay(fetched, report)
                                                : OpenModel(before->source, before->adapter_source,
                                                            before->draft_source));
    if (verified.fingerprint != before->fingerprint) {
      return FailedPrecondition(
          "the download of {} has other headers than the hub sent before; start Plimsoll again",
          before->source);
    }
    const std::lock_guard lock(mutex_);
    if (!IsOnDisk(*model_)) model_ = std::make_shared<const Model>(std::move(verified));
    return absl::OkStatus();
  }

  // Warns only once bytes arrive, since the hub may refuse this as it refused the download.
  absl::StatusOr<Model> Relay(const absl::Status& cause, const ProgressCallback& report) {
    return relay_.Verify([&](const DownloadProgress& progress) {
      if (progress.done_bytes > 0 && !has_warned_.exchange(true)) {
        LogWarning(
            "passing on parts of the model from the hub without keeping it, which reads it twice: "
            "{}",
            Message(cause));
      }
      return report(progress);
    });
  }

  absl::StatusOr<v1::ModelOffer> Offer() {
    const std::lock_guard lock(mutex_);
    if (!id_) {
      ASSIGN_OR_RETURN(id_, IdOf(*model_, model_headers_));
    }
    v1::ModelOffer offer;
    offer.set_id(*id_);
    offer.set_stamp(StampOf(*model_));
    for (const auto& file : model_->files) offer.add_hub_sha256(file->StatedSha256());
    ToProto({.file = static_cast<int>(model_->files.size()), .bytes = std::ssize(model_headers_)},
            offer.mutable_model_headers());
    return offer;
  }

  absl::Status ReadExtent(const Model& served, const Extent& extent, std::string& bytes) const {
    const auto lies_within = [&](int64_t size) { return extent.offset + SpanOf(extent) <= size; };
    const int files = static_cast<int>(served.files.size());
    if (IsChunk(extent) && extent.file < files && lies_within(served.files[extent.file]->size())) {
      return ReadChunk(*served.files[extent.file], extent, bytes);
    }
    if (IsChunk(extent) && extent.file == files && extent.count == 1 &&
        lies_within(std::ssize(model_headers_))) {
      bytes = model_headers_.substr(extent.offset, extent.bytes);
      return absl::OkStatus();
    }
    return InvalidArgument(
        "{} runs of {} bytes, {} apart, from byte {} of file {} are not a part of the model that "
        "is sent as one",
        extent.count, extent.bytes, extent.stride, extent.offset, extent.file);
  }

  const std::string model_headers_;
  std::atomic<bool> has_warned_ = false;
  HubRelay relay_;
  std::mutex mutex_;
  std::shared_ptr<const Model> model_;  // Replaced by the downloaded or relayed one.
  std::optional<uint64_t> id_;
};

namespace {

// Split streaming leaves a request unread until the worker's credential has been checked.
class DeliveryService : public v1::Delivery::SplitStreamedService {
 public:
  DeliveryService(DeliveryFinder find, const WorkerGate& gate)
      : find_(std::move(find)), gate_(gate) {}

  grpc::Status StreamedDescribe(grpc::ServerContext* context, OfferStream* stream) override {
    return ToGrpc(Serve(*context, *stream));
  }

  grpc::Status StreamedRead(grpc::ServerContext* context, ExtentStream* stream) override {
    return ToGrpc(Serve(*context, *stream));
  }

 private:
  template <typename Asked, typename Given>
  absl::Status Serve(grpc::ServerContext& context,
                     grpc::ServerSplitStreamer<Asked, Given>& stream) {
    RETURN_IF_ERROR(AuthenticateWorker(context, gate_));
    Asked request;
    if (!stream.Read(&request)) return InvalidArgument("the call has no request");
    const std::shared_ptr<ModelDelivery> delivery = find_(request.content_id());
    if (!delivery) return NotFound("the coordinator no longer has that model");
    return delivery->Answer(request, stream);
  }

  const DeliveryFinder find_;
  const WorkerGate& gate_;
};

}  // namespace

std::shared_ptr<ModelDelivery> NewModelDelivery(const Model& model) {
  return std::make_shared<ModelDelivery>(model);
}

std::unique_ptr<grpc::Service> NewDeliveryService(DeliveryFinder find, const WorkerGate& gate) {
  return std::make_unique<DeliveryService>(std::move(find), gate);
}

}  // namespace plimsoll
