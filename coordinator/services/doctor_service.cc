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

class DoctorService : public v1::Doctor::Service {
 public:
  DoctorService(ClusterDiagnostics& diagnostics, const WorkerGate& gate, const Secret& api_key)
      : diagnostics_(diagnostics), gate_(gate), api_key_(api_key) {}

  grpc::Status Examine(grpc::ServerContext* context, const v1::ExamineRequest*,
                       v1::Diagnosis* response) override {
    return ToGrpc([&] {
      RETURN_IF_ERROR(Authenticate(*context, api_key_, "API key"));
      ASSIGN_OR_RETURN(*response, diagnostics_.Examine());
      return absl::OkStatus();
    }());
  }

  grpc::Status GetLinks(grpc::ServerContext* context, const v1::GetLinksRequest*,
                        v1::GetLinksResponse* response) override {
    const absl::Status admitted = Authenticate(*context, api_key_, "API key");
    if (admitted.ok()) {
      for (const v1::LinkTest& link : diagnostics_.links()) *response->add_links() = link;
    }
    return ToGrpc(admitted);
  }

  grpc::Status Attend(grpc::ServerContext* context, DoctorStream* stream) override {
    const absl::Status admitted = AuthenticateWorker(*context, gate_);
    if (admitted.ok()) {
      StreamLine line(*context, *stream);
      diagnostics_.Serve(line);
    }
    return ToGrpc(admitted);
  }

 private:
  ClusterDiagnostics& diagnostics_;
  const WorkerGate& gate_;
  const Secret& api_key_;
};

}  // namespace

std::unique_ptr<grpc::Service> NewDoctorService(ClusterDiagnostics& diagnostics,
                                                const WorkerGate& gate, const Secret& api_key) {
  return std::make_unique<DoctorService>(diagnostics, gate, api_key);
}

}  // namespace plimsoll
