#include "cli/commands/doctor_client.h"

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/tls.h"
#include "doctor/findings.h"
#include "grpcpp/channel.h"
#include "grpcpp/support/channel_arguments.h"
#include "plimsoll/v1/doctor.grpc.pb.h"

namespace plimsoll {
namespace {

// The coordinator may wait for another examination, and bounds both well within this.
constexpr absl::Duration kLongestCall = absl::Minutes(5);

template <typename Request, typename Response>
absl::Status Call(const ClientOptions& coordinator,
                  grpc::Status (v1::Doctor::Stub::*method)(grpc::ClientContext*, const Request&,
                                                           Response*),
                  Response& response) {
  ASSIGN_OR_RETURN(const auto channel, NewChannel(coordinator.address, coordinator.tls, {}));
  grpc::ClientContext call;
  call.set_deadline(absl::ToChronoTime(absl::Now() + kLongestCall));
  if (!coordinator.api_key.empty()) {
    call.AddMetadata("authorization", "Bearer " + coordinator.api_key);
  }
  const grpc::Status status = (v1::Doctor::Stub(channel).*method)(&call, Request(), &response);
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace

absl::Status ExamineCluster(const ClientOptions& coordinator, v1::Diagnosis& diagnosis) {
  return Call(coordinator, &v1::Doctor::Stub::Examine, diagnosis);
}

absl::StatusOr<std::vector<MeasuredLink>> FetchMeasuredLinks(const ClientOptions& coordinator) {
  v1::GetLinksResponse response;
  RETURN_IF_ERROR(Call(coordinator, &v1::Doctor::Stub::GetLinks, response));
  return MeasuredLinksOf({response.links().begin(), response.links().end()});
}

}  // namespace plimsoll
