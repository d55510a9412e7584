#include "coordinator/scheduling/mask_queue.h"

#include <utility>

#include "plimsoll/v1/worker.pb.h"

namespace plimsoll {

void MaskQueue::Add(SequenceId id, std::shared_ptr<TokenGuide> guide, int position) {
  guided_[id] = {.guide = std::move(guide), .position = position};
}

bool MaskQueue::Expect(int64_t step, SequenceId id, int position, std::span<const int32_t> draft) {
  if (!guided_.contains(id)) return false;
  if (steps_.empty() || steps_.back().number != step) steps_.push_back({step});
  steps_.back().rows.push_back({id, position, {draft.begin(), draft.end()}});
  return true;
}

std::optional<int> MaskQueue::MostDrafts(SequenceId id) const {
  constexpr int kMostMaskedDrafts = 7;  // Each mask takes time, and 32 KiB for a large vocabulary.
  const auto found = guided_.find(id);
  if (found == guided_.end()) return std::nullopt;
  return found->second.is_slow ? 0 : kMostMaskedDrafts;
}

bool MaskQueue::NoteToken(SequenceId id, int32_t token) {
  const auto found = guided_.find(id);
  if (found == guided_.end()) return true;
  Guided& guided = found->second;
  guided.unseen.push_back(token);
  guided.mask.reset();
  return guided.position++ < guided.masked_end;
}

std::vector<MaskOrder> MaskQueue::TakeOrders() {
  std::vector<MaskOrder> orders;
  for (const WaitingStep& step : steps_) {
    for (const Row& row : step.rows) {
      Guided* guided = GuideOf(row);
      if (guided == nullptr || guided->position != row.position) continue;
      if (HasMasksFor(*guided, row) || guided->ordered) continue;
      guided->mask.reset();
      guided->draft = row.draft;
      guided->ordered = absl::ZeroDuration();
      orders.push_back(
          {*row.id, nullptr, guided->guide, std::exchange(guided->unseen, {}), row.draft});
    }
  }
  return orders;
}

void MaskQueue::Deliver(SequenceId id, NextMask mask) {
  const auto found = guided_.find(id);
  if (found == guided_.end()) return;
  if (mask.is_free) return Remove(id);
  Guided& guided = found->second;
  guided.is_slow = mask.is_slow;
  guided.masked_end = guided.position + 1 + static_cast<int>(mask.after_draft.size());
  guided.mask = std::move(mask);
  guided.ordered.reset();
  guided.is_late = false;
}

bool MaskQueue::NextMasks(v1::Masks& message) {
  if (steps_.empty()) return false;
  const WaitingStep& step = steps_.front();
  for (const Row& row : step.rows) {
    const Guided* guided = GuideOf(row);
    if (guided != nullptr && !HasMasksFor(*guided, row)) return false;
  }
  message.set_step(step.number);
  for (const Row& row : step.rows) {
    const Guided* guided = GuideOf(row);
    for (size_t i = 0; i <= row.draft.size(); ++i) {
      std::string& bytes = *message.add_masks();
      if (guided == nullptr || i > guided->mask->after_draft.size()) continue;
      const std::span<const uint32_t> words =
          i == 0 ? guided->mask->words : guided->mask->after_draft[i - 1];
      bytes.assign(reinterpret_cast<const char*>(words.data()), words.size_bytes());
    }
  }
  steps_.pop_front();
  return true;
}

std::vector<MaskQueue::Delay> MaskQueue::PassTime(absl::Duration elapsed) {
  std::vector<Delay> delays;
  for (auto& [id, guided] : guided_) {
    if (guided.ordered) delays.push_back({id, *guided.ordered += elapsed});
  }
  return delays;
}

void MaskQueue::Withdraw(SequenceId id) {
  const auto found = guided_.find(id);
  if (found == guided_.end()) return;
  found->second.is_late = true;
  for (WaitingStep& step : steps_) {
    for (Row& row : step.rows) {
      if (row.id == id) row.id.reset();
    }
  }
}

bool MaskQueue::IsLate(SequenceId id) const {
  const auto found = guided_.find(id);
  return found != guided_.end() && found->second.is_late;
}

// After a recovery, the same position may come with another draft.
bool MaskQueue::HasMasksFor(const Guided& guided, const Row& row) {
  return guided.position == row.position && guided.mask &&
         (row.draft.empty() || row.draft == guided.draft);
}

MaskQueue::Guided* MaskQueue::GuideOf(const Row& row) {
  const auto found = row.id ? guided_.find(*row.id) : guided_.end();
  return found == guided_.end() ? nullptr : &found->second;
}

}  // namespace plimsoll
