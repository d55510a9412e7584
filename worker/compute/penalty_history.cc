#include "worker/compute/penalty_history.h"

#include <algorithm>
#include <utility>

#include "kernels/sampling.h"

namespace plimsoll {

void SampleWithEdits(Backend& backend, std::span<const HistoryEdit> edits, const SampleArgs& args) {
  int sampled = 0;
  const auto sample_up_to = [&](int end) {
    if (end == sampled) return;
    SampleArgs part = args;
    part.logits += int64_t{sampled} * args.vocab;
    part.settings += sampled;
    part.results += sampled;
    part.num_rows = end - std::exchange(sampled, end);
    backend.Sample(part);
  };
  for (const HistoryEdit& edit : edits) {
    sample_up_to(edit.row);
    backend.CopyIn(args.history + int64_t{edit.slot} * args.vocab + edit.token, &edit.entry,
                   sizeof(edit.entry));
  }
  sample_up_to(args.num_rows);
}

uint16_t PenaltyHistory::Count::entry() const {
  return static_cast<uint16_t>(std::min<int>(produced, kCountMask) |
                               (in_prompt > 0 ? kInPrompt : 0));
}

PenaltyHistory::PenaltyHistory(int slot, std::vector<int32_t> tokens, int prompt_tokens, int window)
    : slot_(slot), tokens_(std::move(tokens)), prompt_tokens_(prompt_tokens), window_(window) {
  const Range positions = WindowBefore(static_cast<int>(tokens_.size()));
  counted_ = {positions.begin, positions.begin};
  CountOnly(positions);
}

std::vector<uint16_t> PenaltyHistory::FirstRow(int vocab) {
  std::vector<uint16_t> row(vocab);
  for (auto& [token, count] : counts_) count.on_device = row[token] = count.entry();
  changed_ = {};
  return row;
}

void PenaltyHistory::Place(int position, int32_t token) {
  if (position < std::ssize(tokens_) && tokens_[position] != token) {
    if (counted_.end > position) CountOnly(WindowBefore(position));
    tokens_.resize(position);
  }
  if (position == std::ssize(tokens_)) tokens_.push_back(token);
}

void PenaltyHistory::Prepare(int position, int row, std::vector<HistoryEdit>& edits) {
  if (std::exchange(step_has_ended_, false)) rows_in_step_ = 0;
  position = std::min(position, static_cast<int>(tokens_.size()));
  CountOnly(WindowBefore(position));
  // The edits before a run's first row can come before all rows.
  const bool follows_own_row = rows_in_step_++ > 0;
  if (follows_own_row) counts_[changed_.emplace_back(tokens_[position - 1])].on_device.reset();
  for (const int32_t token : changed_) {
    Count& count = counts_[token];
    if (count.on_device == count.entry()) continue;
    count.on_device = count.entry();
    edits.insert(
        follows_own_row ? edits.end() : std::ranges::upper_bound(edits, 0, {}, &HistoryEdit::row),
        {follows_own_row ? row : 0, slot_, token, count.entry()});
  }
  changed_.clear();
}

// Among several rows, an edit may have come before or after the sampler counted the token.
void PenaltyHistory::NoteSample(int32_t token) {
  step_has_ended_ = true;
  if (token < 0) return;
  std::optional<uint16_t>& on_device = counts_[changed_.emplace_back(token)].on_device;
  on_device = on_device && rows_in_step_ == 1 ? std::optional(CountOnce(*on_device)) : std::nullopt;
}

Range PenaltyHistory::WindowBefore(int position) const {
  return {window_ > 0 ? std::max(0, position - window_) : 0, position};
}

void PenaltyHistory::CountOnly(Range positions) {
  while (counted_.begin > positions.begin) Tally(--counted_.begin, 1);
  while (counted_.end < positions.end) Tally(counted_.end++, 1);
  while (counted_.begin < positions.begin) Tally(counted_.begin++, -1);
  while (counted_.end > positions.end) Tally(--counted_.end, -1);
}

void PenaltyHistory::Tally(int position, int change) {
  Count& count = counts_[changed_.emplace_back(tokens_[position])];
  (position < prompt_tokens_ ? count.in_prompt : count.produced) += change;
}

}  // namespace plimsoll
