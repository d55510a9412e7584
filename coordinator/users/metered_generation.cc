#include "coordinator/users/metered_generation.h"

#include <utility>

#include "base/clock.h"
#include "base/status.h"

namespace plimsoll {
namespace {

class MeteredGeneration final : public Generation {
 public:
  // The account has opened the request.
  MeteredGeneration(std::shared_ptr<Account> account, std::string request_id)
      : account_(std::move(account)), request_id_(std::move(request_id)) {}
  ~MeteredGeneration() override { Close(); }

  void Begin(std::unique_ptr<Generation> generation) { generation_ = std::move(generation); }

  absl::StatusOr<std::optional<Event>> Next(absl::Duration wait) override {
    if (!std::exchange(was_read_, true)) Charge();
    absl::StatusOr<std::optional<Event>> next = generation_->Next(wait);
    Charge();
    // Now, so that a client which has its whole answer can send the next request.
    if (!next.ok() || done()) Close();
    return next;
  }

  bool done() const override { return generation_->done(); }
  Usage usage() const override { return generation_->usage(); }
  int64_t backlog_bytes() const override { return generation_->backlog_bytes(); }

 private:
  void Charge() {
    const Usage before = std::exchange(charged_, usage());
    account_->Charge(charged_.prompt_tokens - before.prompt_tokens,
                     charged_.cached_tokens - before.cached_tokens,
                     charged_.completion_tokens - before.completion_tokens, MonotonicNow());
  }

  void Close() {
    if (std::exchange(is_open_, false)) account_->Close(request_id_, was_read_);
  }

  const std::shared_ptr<Account> account_;
  const std::string request_id_;
  std::unique_ptr<Generation> generation_;
  Usage charged_;
  bool is_open_ = true;
  bool was_read_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Generation>> BeginMetered(
    const std::shared_ptr<Account>& account, const std::string& request_id,
    const std::function<absl::StatusOr<std::unique_ptr<Generation>>()>& begin) {
  if (!account) return begin();
  RETURN_IF_ERROR(account->Open(request_id, MonotonicNow()));
  auto metered = std::make_unique<MeteredGeneration>(account, request_id);
  ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation, begin());
  metered->Begin(std::move(generation));
  return metered;
}

}  // namespace plimsoll
