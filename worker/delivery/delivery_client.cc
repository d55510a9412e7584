#include "worker/delivery/delivery_client.h"

#include <algorithm>
#include <utility>

#include "base/sleep.h"
#include "base/status.h"
#include "grpcpp/channel.h"
#include "plimsoll/v1/delivery.grpc.pb.h"
#include "proto/delivery.h"
#include "worker/process/coordinator_channel.h"

namespace plimsoll {
namespace {

constexpr size_t kChunksPerCall = 4096;
constexpr int kMaxFruitlessCalls = 3;
constexpr absl::Duration kRetryPause = absl::Milliseconds(500);
constexpr int64_t kMaxModelHeadersBytes = 64 * kMiB;

template <typename Request, typename Response>
using StreamingMethod = std::unique_ptr<grpc::ClientReader<Response>> (v1::Delivery::Stub::*)(
    grpc::ClientContext*, const Request&);

// Keepalive pings and the load's watchdog bound its waits.
template <typename Request, typename Response, typename Handler>
absl::Status Call(const JoinOptions& options, const std::stop_token& stop,
                  StreamingMethod<Request, Response> method, const Request& request,
                  const Handler& handle) {
  grpc::ClientContext context;
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::Channel> channel, DialCoordinator(options, context));
  const std::stop_callback cancel(stop, [&context] { context.TryCancel(); });
  v1::Delivery::Stub stub(channel);
  const auto reader = (stub.*method)(&context, request);
  absl::Status handled;
  Response response;
  while (handled.ok() && reader->Read(&response)) handled = handle(response);
  if (!handled.ok()) context.TryCancel();
  const grpc::Status status = reader->Finish();
  RETURN_IF_ERROR(handled);
  return WithContext({static_cast<absl::StatusCode>(status.error_code()), status.error_message()},
                     "getting the model from the coordinator");
}

}  // namespace

DeliveryClient::DeliveryClient(JoinOptions options, std::stop_token stop)
    : options_(std::move(options)), stop_(std::move(stop)) {}

absl::StatusOr<DeliveryClient> DeliveryClient::Ask(const JoinOptions& options,
                                                   const std::stop_token& stop, uint64_t content_id,
                                                   bool has_copy, const SupplyProgress& progress) {
  v1::DescribeRequest request;
  request.set_has_copy(has_copy);
  request.set_content_id(content_id);
  v1::ModelOffer offer;
  const auto handle = [&](const v1::DescribeResponse& response) {
    if (response.has_offer()) {
      offer = response.offer();
    } else if (!progress(/*downloading=*/true, response.downloaded_bytes(),
                         response.total_bytes())) {
      return Cancelled("the load was cancelled");
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(Call(options, stop, &v1::Delivery::Stub::Describe, request, handle));
  const v1::FileExtent& model_headers = offer.model_headers();
  if (model_headers.file() < 0 || model_headers.bytes() <= 0 ||
      model_headers.bytes() > kMaxModelHeadersBytes) {
    return Internal("the coordinator offers model headers of {} bytes as file {}",
                    model_headers.bytes(), model_headers.file());
  }
  DeliveryClient client(options, stop);
  client.content_id_ = content_id;
  client.offer_ = {.id = offer.id(),
                   .stamp = offer.stamp(),
                   .hub_sha256 = {offer.hub_sha256().begin(), offer.hub_sha256().end()},
                   .model_headers = {.file = model_headers.file(), .bytes = model_headers.bytes()}};
  return client;
}

absl::Status DeliveryClient::Read(std::span<const Extent> chunks, Want want,
                                  const Sink& sink) const {
  absl::Status taken;
  int fruitless_calls = 0;
  const auto handle = [&](const v1::ReadResponse& response) {
    const std::string& bytes = response.data();
    if (chunks.empty()) return Internal("the coordinator sent more than it was asked for");
    if (want == Want::kBytes &&
        (std::ssize(bytes) != SizeOf(chunks.front()) || ChecksumOf(bytes) != response.checksum())) {
      return Unavailable(
          "a part of the model arrived damaged; check both hosts' memory and network");
    }
    taken = sink(chunks.front(), response.checksum(), bytes);
    chunks = chunks.subspan(1);
    fruitless_calls = 0;
    return taken;
  };
  while (!chunks.empty()) {
    v1::ReadRequest request;
    request.set_stamp(offer_.stamp);
    request.set_content_id(content_id_);
    request.set_checksums_only(want == Want::kChecksums);
    for (const Extent& chunk : chunks.first(std::min(chunks.size(), kChunksPerCall))) {
      ToProto(chunk, request.add_extents());
    }
    ++fruitless_calls;
    const absl::Status status = Call(options_, stop_, &v1::Delivery::Stub::Read, request, handle);
    RETURN_IF_ERROR(taken);
    if (status.ok() && fruitless_calls > 0) return Internal("the coordinator sent nothing");
    if (status.ok()) continue;
    if (!absl::IsUnavailable(status) || fruitless_calls == kMaxFruitlessCalls ||
        !SleepUnlessStopped(stop_, kRetryPause)) {
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace plimsoll
