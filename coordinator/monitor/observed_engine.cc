#include "coordinator/monitor/observed_engine.h"

#include <cmath>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/log_format.h"
#include "base/status.h"
#include "coordinator/users/metered_generation.h"

namespace plimsoll {
namespace {

RequestOutcome OutcomeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return RequestOutcome::kOk;
    case absl::StatusCode::kCancelled:
      return RequestOutcome::kCancelled;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kUnimplemented:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kDeadlineExceeded:  // The client took too long to send it.
      return RequestOutcome::kInvalid;
    case absl::StatusCode::kResourceExhausted:
      return RequestOutcome::kOverloaded;
    case absl::StatusCode::kUnavailable:
      return RequestOutcome::kUnavailable;
    default:
      return RequestOutcome::kError;
  }
}

double RoundedSeconds(absl::Duration duration) {
  return std::round(absl::ToDoubleMilliseconds(duration)) / 1000;
}

struct RequestRecord {
  std::string id;
  absl::Time arrival = MonotonicNow();
  std::optional<absl::Duration> first_token;
  Usage usage;
  std::shared_ptr<Account> account;
};

void ReportEnd(const RequestRecord& record, const absl::Status& ending, RequestMetrics& metrics) {
  const RequestOutcome outcome = OutcomeOf(ending);
  const absl::Duration duration = MonotonicNow() - record.arrival;
  std::vector<LogField> fields = {
      {"request_id", record.id},
      {"outcome", std::string(kOutcomeNames[static_cast<int>(outcome)])},
      {"prompt_tokens", int64_t{record.usage.prompt_tokens}},
      {"cached_tokens", int64_t{record.usage.cached_tokens}},
      {"generated_tokens", int64_t{record.usage.completion_tokens}},
      {"seconds", RoundedSeconds(duration)},
      {"model", metrics.model()}};
  // In place, since GCC 12 takes a variant that is moved in for uninitialised.
  const auto add = [&fields](const char* name, auto value) {
    auto& [own_name, own_value] = fields.emplace_back();
    own_name = name;
    own_value = std::move(value);
  };
  if (record.first_token) add("first_token_seconds", RoundedSeconds(*record.first_token));
  if (record.account && record.account->name() != kDefaultKeyName) {
    add("key", record.account->name());
  }
  // Why a request is invalid is left out, because that message may quote the request.
  const bool is_our_fault = outcome > RequestOutcome::kInvalid;
  if (is_our_fault) add("reason", Message(ending));
  WriteLog(LogLevel::kInfo, "request ended", fields);
  metrics.ObserveEnd(outcome, duration);
}

class ObservedGeneration final : public Generation {
 public:
  ObservedGeneration(std::unique_ptr<Generation> generation, RequestRecord record, int choices,
                     RequestMetrics& metrics)
      : generation_(std::move(generation)),
        record_(std::move(record)),
        last_token_at_(choices),
        metrics_(metrics) {}

  ~ObservedGeneration() override { End(absl::CancelledError()); }

  absl::StatusOr<std::optional<Event>> Next(absl::Duration wait) override {
    absl::StatusOr<std::optional<Event>> next = generation_->Next(wait);
    if (next.ok() && next->has_value()) Observe(**next);
    // Now, so that a client which has its whole answer finds the request counted.
    if (!next.ok() || done()) End(next.status());
    return next;
  }

  bool done() const override { return generation_->done(); }
  Usage usage() const override { return generation_->usage(); }
  int64_t backlog_bytes() const override { return generation_->backlog_bytes(); }

 private:
  void Observe(const Event& event) {
    const absl::Time now = MonotonicNow();
    const int counted = record_.usage.completion_tokens;
    record_.usage = usage();
    metrics_.CountGenerated(record_.usage.completion_tokens - counted);
    if (event.tokens.empty() && !event.finish) return;  // Scores of the prompt.
    if (!record_.first_token) {
      record_.first_token = now - record_.arrival;
      metrics_.ObserveFirstToken(*record_.first_token, record_.usage);
    }
    if (const auto previous = std::exchange(last_token_at_[event.choice], now)) {
      metrics_.ObserveTokenGap(now - *previous);
    }
  }

  void End(const absl::Status& ending) {
    if (std::exchange(has_ended_, true)) return;
    record_.usage = usage();
    ReportEnd(record_, ending, metrics_);
  }

  const std::unique_ptr<Generation> generation_;
  RequestRecord record_;
  std::vector<std::optional<absl::Time>> last_token_at_;  // By choice.
  RequestMetrics& metrics_;
  bool has_ended_ = false;
};

class ObservedEngine final : public Engine {
 public:
  ObservedEngine(std::unique_ptr<Engine> engine, RequestMetrics& metrics)
      : engine_(std::move(engine)), metrics_(metrics) {}

  absl::StatusOr<std::unique_ptr<Generation>> Generate(const Request& request) override {
    return Observe(request.id, request.account, request.n,
                   [&] { return engine_->Generate(request); });
  }

  absl::StatusOr<std::unique_ptr<Generation>> Embed(const EmbedRequest& request) override {
    return Observe(request.id, request.account, std::ssize(request.inputs),
                   [&] { return engine_->Embed(request); });
  }

  void NoteUnreadable(const std::string& id, const absl::Status& why) override {
    ReportUnreadable(id, why, metrics_);
  }

  absl::StatusOr<std::vector<int32_t>> Tokenize(const Request& request) const override {
    return engine_->Tokenize(request);
  }
  absl::Status Readiness() const override { return engine_->Readiness(); }
  ModelInfo model_info() const override { return engine_->model_info(); }
  const TextModel& text() const override { return engine_->text(); }

 private:
  template <typename Begin>
  absl::StatusOr<std::unique_ptr<Generation>> Observe(const std::string& id,
                                                      const std::shared_ptr<Account>& account,
                                                      int choices, const Begin& begin) {
    RequestRecord record = {.id = id.empty() ? NewRequestId("local") : id, .account = account};
    absl::StatusOr<std::unique_ptr<Generation>> generation =
        BeginMetered(account, record.id, begin);
    if (!generation.ok()) {
      if (generation.status() != MustCompile()) ReportEnd(record, generation.status(), metrics_);
      return generation;
    }
    return std::make_unique<ObservedGeneration>(*std::move(generation), std::move(record), choices,
                                                metrics_);
  }

  const std::unique_ptr<Engine> engine_;
  RequestMetrics& metrics_;
};

}  // namespace

void ReportUnreadable(const std::string& id, const absl::Status& why, RequestMetrics& metrics) {
  ReportEnd({.id = id}, why, metrics);
}

std::unique_ptr<Engine> Observed(std::unique_ptr<Engine> engine, RequestMetrics& metrics) {
  return std::make_unique<ObservedEngine>(std::move(engine), metrics);
}

}  // namespace plimsoll
