// What /metrics reports. docs/monitoring.md lists the names.
#ifndef PLIMSOLL_COORDINATOR_MONITOR_METRICS_H_
#define PLIMSOLL_COORDINATOR_MONITOR_METRICS_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "coordinator/request/memory_budget.h"
#include "coordinator/request/request.h"
#include "coordinator/users/api_keys.h"

namespace plimsoll {

namespace v1 {
class GetStatusResponse;
}

enum class RequestOutcome { kOk, kCancelled, kInvalid, kOverloaded, kUnavailable, kError };

inline constexpr std::string_view kOutcomeNames[] = {"ok",         "cancelled",   "invalid",
                                                     "overloaded", "unavailable", "error"};

// Safe to use from any thread.
class Metrics {
 public:
  explicit Metrics(ApiKeys keys = {});
  ~Metrics();

  // `prompt` has the request's prompt and cached tokens.
  void ObserveFirstToken(absl::Duration wait, const Usage& prompt);
  void ObserveTokenGap(absl::Duration gap);
  void CountGenerated(int tokens);
  void ObserveEnd(RequestOutcome outcome, absl::Duration duration);

  // What was observed, and the figures of `status` and `budget`, in Prometheus's text format.
  std::string Render(const v1::GetStatusResponse& status, const MemoryBudget& budget) const;

 private:
  struct Instruments;

  std::unique_ptr<Instruments> instruments_;
  ApiKeys keys_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_MONITOR_METRICS_H_
