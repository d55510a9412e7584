#include "coordinator/services/delivery_service.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/log.h"
#include "base/status.h"
#include "coordinator/net/grpc_support.h"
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

// Split streaming leaves a request unread until the worker's credential has been checked.
class DeliveryService : public v1::Delivery::SplitStreamedService {
 public:
  DeliveryService(const Model& model, const WorkerGate& gate)
      : gate_(gate),
        model_headers_(EncodeModelHeaders(*model.model_headers)),
        model_(std::make_shared<const Model>(model)) {}

  grpc::Status StreamedDescribe(grpc::ServerContext* context, OfferStream* writer) override {
    return ToGrpc([&] {
      RETURN_IF_ERROR(AuthenticateWorker(*context, gate_));
      v1::DescribeRequest request;
      if (!writer->Read(&request)) return InvalidArgument("the call has no request");
      if (!request.has_copy()) RETURN_IF_ERROR(Download(*writer));
      v1::DescribeResponse response;
      ASSIGN_OR_RETURN(*response.mutable_offer(), Offer());
      writer->Write(response);
      return absl::OkStatus();
    }());
  }

  grpc::Status StreamedRead(grpc::ServerContext* context, ExtentStream* writer) override {
    return ToGrpc([&] {
      RETURN_IF_ERROR(AuthenticateWorker(*context, gate_));
      v1::ReadRequest request;
      if (!writer->Read(&request)) return InvalidArgument("the call has no request");
      const std::shared_ptr<const Model> served = model();
      v1::ReadResponse response;
      for (const v1::FileExtent& extent : request.extents()) {
        RETURN_IF_ERROR(ReadExtent(*served, FromProto(extent), *response.mutable_data()));
        if (StampOf(*served) != request.stamp()) {
          return Unavailable("{} changed while it was being sent", served->source);
        }
        response.set_checksum(ChecksumOf(response.data()));
        if (request.checksums_only()) response.clear_data();
        if (!writer->Write(response)) break;
      }
      return absl::OkStatus();
    }());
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
    const absl::Status fetched = FetchModel(before->source, [&](const DownloadProgress& progress) {
      v1::DescribeResponse response;
      response.set_downloaded_bytes(progress.done_bytes);
      response.set_total_bytes(progress.total_bytes);
      return writer.Write(response);
    });
    if (IsOnDisk(*before)) return absl::OkStatus();
    if (absl::IsFailedPrecondition(fetched) || absl::IsPermissionDenied(fetched)) {
      if (!has_warned_.exchange(true)) {
        LogWarning(
            "passing on parts of the model from the hub without keeping it, which is slower: {}",
            Message(fetched));
      }
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(fetched);
    ASSIGN_OR_RETURN(Model downloaded, OpenModel(before->source));
    const std::lock_guard lock(mutex_);
    model_ = std::make_shared<const Model>(std::move(downloaded));
    return absl::OkStatus();
  }

  absl::StatusOr<v1::ModelOffer> Offer() {
    const std::lock_guard lock(mutex_);
    const uint64_t stamp = StampOf(*model_);
    if (offer_ && offer_->stamp() == stamp) return *offer_;
    ASSIGN_OR_RETURN(const uint64_t id, IdOf(*model_, model_headers_));
    if (offer_ && offer_->id() != id) {
      return FailedPrecondition("{} has changed since the coordinator opened it; restart that",
                                model_->source);
    }
    offer_.emplace();
    offer_->set_id(id);
    offer_->set_stamp(stamp);
    offer_->set_is_relayed(!IsOnDisk(*model_));
    ToProto({.file = static_cast<int>(model_->files.size()), .bytes = std::ssize(model_headers_)},
            offer_->mutable_model_headers());
    return *offer_;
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

  const WorkerGate& gate_;
  const std::string model_headers_;
  std::atomic<bool> has_warned_ = false;
  std::mutex mutex_;
  std::shared_ptr<const Model> model_;  // Replaced by the downloaded one.
  std::optional<v1::ModelOffer> offer_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewDeliveryService(const Model& model, const WorkerGate& gate) {
  return std::make_unique<DeliveryService>(model, gate);
}

}  // namespace plimsoll
