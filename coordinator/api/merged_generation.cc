#include "coordinator/api/merged_generation.h"

#include <algorithm>

#include "base/status.h"

namespace plimsoll {
namespace {

class MergedGeneration final : public Generation {
 public:
  MergedGeneration(std::vector<std::unique_ptr<Generation>> parts, int choices_each)
      : parts_(std::move(parts)), choices_each_(choices_each) {}

  absl::StatusOr<std::optional<Event>> Next(absl::Duration) override {
    for (size_t i = 0; i < parts_.size(); ++i) {
      turn_ = (turn_ + 1) % parts_.size();
      if (parts_[turn_]->done()) continue;
      auto event = NextOf(turn_);
      if (!event.ok() || event->has_value()) return event;
    }
    return std::nullopt;
  }

  bool done() const override { return std::ranges::all_of(parts_, &Generation::done); }

  int64_t backlog_bytes() const override {
    int64_t bytes = 0;
    for (const auto& part : parts_) bytes += part->backlog_bytes();
    return bytes;
  }

  Usage usage() const override {
    Usage total;
    for (const auto& part : parts_) {
      const Usage usage = part->usage();
      total.prompt_tokens += usage.prompt_tokens;
      total.cached_tokens += usage.cached_tokens;
      total.completion_tokens += usage.completion_tokens;
      total.accepted_drafts += usage.accepted_drafts;
      total.rejected_drafts += usage.rejected_drafts;
    }
    return total;
  }

 private:
  absl::StatusOr<std::optional<Event>> NextOf(size_t part) {
    ASSIGN_OR_RETURN(std::optional<Event> event, parts_[part]->Next(absl::ZeroDuration()));
    if (event) event->choice += static_cast<int>(part) * choices_each_;
    return event;
  }

  const std::vector<std::unique_ptr<Generation>> parts_;
  const int choices_each_;
  size_t turn_ = 0;
};

}  // namespace

std::unique_ptr<Generation> MergeGenerations(std::vector<std::unique_ptr<Generation>> parts,
                                             int choices_each) {
  if (parts.size() == 1) return std::move(parts.front());
  return std::make_unique<MergedGeneration>(std::move(parts), choices_each);
}

}  // namespace plimsoll
