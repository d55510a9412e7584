#include "coordinator/services/doctor_service.h"

#include "base/status.h"
#include "coordinator/net/grpc_support.h"
#include "coordinator/services/cluster_diagnostics.h"
#include "plimsoll/v1/doctor.grpc.pb.h"

namespace plimsoll {
namespace {

using DoctorStream = grpc::ServerReaderWriter<v1::HostOrder, v1::HostAnswer>;

class StreamLine : public HostStream {
 public:
  StreamLine(grpc::ServerContext& context, DoctorStream& stream)
      : context_(context), stream_(stream) {}

  bool Read(v1::HostAnswer& answer) override { return stream_.Read(&answer); }
  void Write(const v1::HostOrder& order) override { stream_.Write(order); }
  void Close() override { context_.TryCancel(); }

 private:
  grpc::ServerContext& context_;
  DoctorStream& stream_;
};

grpc::Status Attend(ClusterDiagnostics& diagnostics, const WorkerGate& gate,
                    grpc::ServerContext& context, DoctorStream& stream) {
  const absl::Status admitted = AuthenticateWorker(context, gate);
  if (admitted.ok()) {
    StreamLine line(context, stream);
    diagnostics.Serve(line);
  }
  return ToGrpc(admitted);
}

}  // namespace

RpcService DoctorService(ClusterDiagnostics& diagnostics, const WorkerGate& gate) {
  const auto examine = [&diagnostics](const v1::ExamineRequest&) { return diagnostics.Examine(); };
  const auto get_links = [&diagnostics](const v1::GetLinksRequest&) {
    v1::GetLinksResponse response;
    for (const v1::LinkTest& link : diagnostics.links()) *response.add_links() = link;
    return absl::StatusOr<v1::GetLinksResponse>(std::move(response));
  };
  const auto new_attend_handler = [&diagnostics, &gate] {
    return new grpc::internal::BidiStreamingHandler<ClusterDiagnostics, v1::HostAnswer,
                                                    v1::HostOrder>(
        [&gate](ClusterDiagnostics* own, grpc::ServerContext* context, DoctorStream* stream) {
          return Attend(*own, gate, *context, *stream);
        },
        &diagnostics);
  };
  return {
      {OneAtATime(UnaryMethod<v1::ExamineRequest>("/plimsoll.v1.Doctor/Examine", Lane::kExamination,
                                                  examine),
                  Unavailable("another examination is still running; try again in a minute")),
       UnaryMethod<v1::GetLinksRequest>("/plimsoll.v1.Doctor/GetLinks", std::nullopt, get_links)},
      RpcService::WorkersMethod{"/plimsoll.v1.Doctor/Attend", new_attend_handler}};
}

}  // namespace plimsoll
