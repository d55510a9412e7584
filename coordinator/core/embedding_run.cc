#include "coordinator/core/embedding_run.h"

#include <map>
#include <utility>

#include "base/status.h"

namespace plimsoll {
namespace {

class EmbeddingRun final : public Generation {
 public:
  EmbeddingRun(EmbeddingJobs jobs, ReplicaHandle& replica, std::function<void()> on_progress)
      : jobs_(std::move(jobs)), replica_(replica), on_progress_(std::move(on_progress)) {
    for (const Job& job : jobs_.jobs) usage_.prompt_tokens += static_cast<int>(job.prompt.size());
  }

  ~EmbeddingRun() override {
    for (const auto& [index, mailbox] : running_) replica_.Cancel(*mailbox);
  }

  absl::Status SubmitMore() {
    constexpr size_t kMostAtOnce = 64;
    while (submitted_ < std::ssize(jobs_.jobs) && running_.size() < kMostAtOnce) {
      Job job = jobs_.jobs[submitted_];
      job.on_progress = on_progress_;
      absl::StatusOr<std::shared_ptr<Mailbox>> mailbox = replica_.Submit(std::move(job));
      // A full queue will have room when one of ours leaves it.
      if (absl::IsResourceExhausted(mailbox.status()) && !running_.empty()) break;
      RETURN_IF_ERROR(mailbox.status());
      jobs_.jobs[submitted_] = {};
      running_[submitted_++] = *std::move(mailbox);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Event>> Next(absl::Duration) override {
    for (const auto& [index, mailbox] : running_) {
      ASSIGN_OR_RETURN(std::vector<SampledToken> sampled,
                       replica_.Collect(*mailbox, absl::ZeroDuration()));
      if (sampled.empty()) continue;
      Event event{.choice = index, .finish = FinishReason::kLength};
      ASSIGN_OR_RETURN(event.values, jobs_.ValuesOf(std::move(sampled.front().readout)));
      usage_.cached_tokens += sampled.front().cached_tokens;
      running_.erase(event.choice);
      RETURN_IF_ERROR(SubmitMore());
      return event;
    }
    return std::nullopt;
  }

  bool done() const override { return running_.empty() && submitted_ == std::ssize(jobs_.jobs); }
  Usage usage() const override { return usage_; }
  int64_t backlog_bytes() const override { return 0; }

 private:
  EmbeddingJobs jobs_;
  ReplicaHandle& replica_;
  const std::function<void()> on_progress_;
  int submitted_ = 0;
  std::map<int, std::shared_ptr<Mailbox>> running_;  // By input.
  Usage usage_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Generation>> StartEmbedding(EmbeddingJobs jobs,
                                                           ReplicaHandle& replica,
                                                           std::function<void()> on_progress) {
  auto run = std::make_unique<EmbeddingRun>(std::move(jobs), replica, std::move(on_progress));
  RETURN_IF_ERROR(run->SubmitMore());
  return run;
}

}  // namespace plimsoll
