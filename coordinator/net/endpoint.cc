#include "coordinator/net/endpoint.h"

#include <utility>

#include "base/status.h"
#include "coordinator/request/request.h"

namespace plimsoll {
namespace {

class OnePartReply final : public Reply {
 public:
  OnePartReply(absl::Cord data, Claim claim) : data_(std::move(data)), claim_(std::move(claim)) {}

  absl::StatusOr<std::optional<ReplyPart>> Next() override {
    return ReplyPart{std::move(data_), /*is_last=*/true};
  }
  bool is_stream() const override { return false; }

 private:
  absl::Cord data_;
  const Claim claim_;
};

}  // namespace

ReplyOr WholeReply(absl::Cord data, MemoryBudget& budget) {
  // The charge for the call itself covers a short one, so a health check needs none of the pool.
  Claim claim(budget);
  if (data.size() > kKiB) RETURN_IF_ERROR(claim.Resize(static_cast<int64_t>(data.size())));
  return std::make_unique<OnePartReply>(std::move(data), std::move(claim));
}

absl::Status BodyTooLarge() {
  return absl::OutOfRangeError(
      fmt::format("the request's body is over the limit of {} bytes", kMaxRequestBytes));
}

}  // namespace plimsoll
