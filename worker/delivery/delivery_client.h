#ifndef PLIMSOLL_WORKER_DELIVERY_DELIVERY_CLIENT_H_
#define PLIMSOLL_WORKER_DELIVERY_DELIVERY_CLIENT_H_

#include <cstdint>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/weights/tensor_reader.h"
#include "worker/delivery/model_supply.h"
#include "worker/process/join_options.h"

namespace plimsoll {

// A worker's end of plimsoll.v1.Delivery, for one offer of the model. Each call has a connection of
// its own, so that heartbeats never queue behind weights.
class DeliveryClient {
 public:
  // See ModelOffer in delivery.proto.
  struct Offer {
    uint64_t id = 0;
    uint64_t stamp = 0;
    std::vector<std::string> hub_sha256;
    Extent model_headers;
  };
  enum class Want { kBytes, kChecksums };
  // Any bytes have been checked against the checksum. An error ends the call.
  using Sink =
      std::function<absl::Status(const Extent& chunk, uint64_t checksum, std::string_view bytes)>;

  // Waits for any download by the coordinator. `stop` cancels this call and all later ones.
  static absl::StatusOr<DeliveryClient> Ask(const JoinOptions& options, const std::stop_token& stop,
                                            uint64_t content_id, bool has_copy,
                                            const SupplyProgress& progress);

  const Offer& offer() const { return offer_; }
  // Hands over each chunk once, in order. Carries on where it was if the connection breaks.
  absl::Status Read(std::span<const Extent> chunks, Want want, const Sink& sink) const;

 private:
  DeliveryClient(JoinOptions options, std::stop_token stop);

  JoinOptions options_;
  std::stop_token stop_;
  uint64_t content_id_ = 0;
  Offer offer_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_WORKER_DELIVERY_DELIVERY_CLIENT_H_
