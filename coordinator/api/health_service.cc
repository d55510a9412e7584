#include "coordinator/api/health_service.h"

#include <optional>
#include <utility>

#include "health.pb.h"

namespace plimsoll {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

HealthCheckResponse HealthOf(const std::string& service, bool is_ready) {
  HealthCheckResponse response;
  if (service == "plimsoll.v1.Inference") {
    response.set_status(is_ready ? response.SERVING : response.NOT_SERVING);
  } else {
    response.set_status(service.empty() ? response.SERVING : response.SERVICE_UNKNOWN);
  }
  return response;
}

}  // namespace

// Sends the state, and then each change of it.
class HealthService::Watch final : public Reply {
 public:
  Watch(HealthService& health, std::string service, std::function<void()> wake)
      : health_(health), service_(std::move(service)) {
    const std::lock_guard lock(health_.mutex_);
    place_ = health_.watchers_.insert(health_.watchers_.end(), std::move(wake));
  }
  ~Watch() override {
    const std::lock_guard lock(health_.mutex_);
    health_.watchers_.erase(place_);
  }

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    const std::lock_guard lock(health_.mutex_);
    const HealthCheckResponse now = HealthOf(service_, health_.is_ready_);
    if (std::exchange(sent_, now.status()) == now.status()) return std::nullopt;
    return ReplyPart{absl::Cord(now.SerializeAsString())};
  }
  bool is_stream() const override { return true; }

 private:
  HealthService& health_;
  const std::string service_;
  std::list<std::function<void()>>::iterator place_;
  HealthCheckResponse::ServingStatus sent_ = HealthCheckResponse::UNKNOWN;
};

void HealthService::SetReady(bool is_ready) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(is_ready_, is_ready) == is_ready) return;
  for (const std::function<void()>& wake : watchers_) wake();
}

RpcService HealthService::Methods() {
  RpcMethod check = UnaryMethod<HealthCheckRequest>(
      "/grpc.health.v1.Health/Check", Lane::kLoop,
      [this](const HealthCheckRequest& request) -> absl::StatusOr<HealthCheckResponse> {
        const std::lock_guard lock(mutex_);
        HealthCheckResponse response = HealthOf(request.service(), is_ready_);
        if (response.status() != response.SERVICE_UNKNOWN) return response;
        return NotFound("the services are '', for alive, and 'plimsoll.v1.Inference', for ready");
      });
  check.needs_key = false;
  const auto watch = [this](CallInput input) -> ReplyOr {
    HealthCheckRequest request;
    RETURN_IF_ERROR(ParseMessage(input, request));
    return std::make_unique<Watch>(*this, request.service(), std::move(input.wake));
  };
  return {{check,
           {"/grpc.health.v1.Health/Watch",
            {.respond = watch, .lane = Lane::kLoop},
            /*needs_key=*/false}}};
}

}  // namespace plimsoll
