#include "coordinator/users/account.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace plimsoll {
namespace {

constexpr char kRetryPayload[] = "plimsoll/retry_seconds";

}  // namespace

Account::Account(std::string name, KeyPolicy policy)
    : name_(std::move(name)), policy_(std::move(policy)) {}

KeyPolicy Account::policy() const {
  const std::lock_guard lock(mutex_);
  return policy_;
}

KeyUsage Account::usage() const {
  const std::lock_guard lock(mutex_);
  KeyUsage usage = usage_;
  usage.open_requests = std::ssize(open_prompts_);
  return usage;
}

void Account::SetPolicy(KeyPolicy policy) {
  const std::lock_guard lock(mutex_);
  policy_ = std::move(policy);
}

absl::Status Account::Open(const std::string& request_id, absl::Time now) {
  const std::lock_guard lock(mutex_);
  if (!open_prompts_.contains(request_id)) {
    if (policy_.concurrency && std::ssize(open_prompts_) >= *policy_.concurrency) {
      ++usage_.over_concurrency;
      return ResourceExhausted(
          "the key '{}' has reached its limit of requests at once, {}; wait for one to end, or "
          "have "
          "its concurrency raised",
          name_, *policy_.concurrency);
    }
    Refill(now);
    if (const std::optional<int> limit = policy_.tokens_per_minute;
        limit && spent_tokens_ >= *limit) {
      ++usage_.over_tokens;
      const int seconds = 1 + static_cast<int>(std::min(1e9, 60 * (spent_tokens_ / *limit - 1)));
      absl::Status refusal = ResourceExhausted(
          "the key '{}' has used its {} tokens a minute; try again in {} s, or have its "
          "tokens_per_minute raised",
          name_, *limit, seconds);
      refusal.SetPayload(kRetryPayload, absl::Cord(std::to_string(seconds)));
      return refusal;
    }
  }
  ++open_prompts_[request_id];
  return absl::OkStatus();
}

void Account::Close(const std::string& request_id, bool was_served) {
  const std::lock_guard lock(mutex_);
  const auto open = open_prompts_.find(request_id);
  if (--open->second > 0) return;
  open_prompts_.erase(open);
  usage_.requests += was_served ? 1 : 0;
}

void Account::Charge(int prompt_tokens, int cached_tokens, int generated_tokens, absl::Time now) {
  const std::lock_guard lock(mutex_);
  usage_.prompt_tokens += prompt_tokens;
  usage_.cached_tokens += cached_tokens;
  usage_.generated_tokens += generated_tokens;
  Refill(now);
  if (policy_.tokens_per_minute) spent_tokens_ += prompt_tokens + generated_tokens;
}

void Account::Refill(absl::Time now) {
  const absl::Time then = std::exchange(refilled_at_, std::max(now, refilled_at_));
  if (!policy_.tokens_per_minute) spent_tokens_ = 0;
  if (spent_tokens_ == 0) return;
  const double minutes = absl::ToDoubleMinutes(refilled_at_ - then);
  spent_tokens_ = std::max(0.0, spent_tokens_ - minutes * policy_.tokens_per_minute.value_or(0));
}

// With the length in front, no client's salt can make one key's look like another's.
std::string CacheSaltOf(const Account* account, std::string_view clients_salt) {
  if (account == nullptr) return std::string(clients_salt);
  const std::string own = account->policy().cache_salt;
  return fmt::format("{}:{}{}", own.size(), own, clients_salt);
}

std::optional<int> RetrySecondsOf(const absl::Status& refusal) {
  const std::string text(refusal.GetPayload(kRetryPayload).value_or(absl::Cord()));
  int seconds = 0;
  return absl::SimpleAtoi(text, &seconds) ? std::optional(seconds) : std::nullopt;
}

}  // namespace plimsoll
