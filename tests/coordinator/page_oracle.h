// A model that is all KV cache. A sample is a digest of what the sequence's pages really hold, so a
// page that is shared wrongly, lost or overwritten changes the answer.
#ifndef PLIMSOLL_TESTS_COORDINATOR_PAGE_ORACLE_H_
#define PLIMSOLL_TESTS_COORDINATOR_PAGE_ORACLE_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "coordinator/scheduling/scheduler.h"

namespace plimsoll {

class PageOracle {
 public:
  static constexpr int kVocab = 250;

  // What an undisturbed sequence samples after `tokens`.
  static std::vector<int32_t> Continue(const std::vector<int32_t>& tokens, int count) {
    uint64_t digest = 0;
    for (const int32_t token : tokens) digest = Mix(digest, token);
    std::vector<int32_t> sampled;
    while (std::ssize(sampled) < count) digest = Mix(digest, sampled.emplace_back(TokenOf(digest)));
    return sampled;
  }

  // With a window, it also keeps windowed pages, each cell a digest of its whole prefix. Samples
  // are -1 once a token has seen a cell that disagrees with the full pages.
  explicit PageOracle(int window = 0) : window_(window) {}

  // As a worker does: all of a step's tokens are written before any is read.
  std::vector<int32_t> Run(const std::vector<ScheduledRun>& runs) {
    for (const ScheduledRun& run : runs) {
      for (const TableUpdate& update : run.tables) {
        std::vector<EntryId>& row = tables_[update.pool][run.slot];
        row.resize(update.first);
        row.insert(row.end(), update.entries.begin(), update.entries.end());
      }
      int position = run.first_position;
      for (const int32_t token : run.tokens) {
        Cell(run.slot, position++) = token == kLastSampled ? last_sampled_.at(run.slot) : token;
      }
    }
    for (const ScheduledRun& run : runs) digests_[run.slot] = Digests(run);
    for (const ScheduledRun& run : runs) WriteWindow(run);
    AdvanceStates(runs);
    std::vector<int32_t> sampled;
    for (const ScheduledRun& run : runs) {
      CheckWindow(run);
      const int end = run.first_position + static_cast<int>(run.tokens.size());
      for (int sample = 0; sample < run.samples; ++sample) {
        const uint64_t digest = digests_[run.slot][end - run.samples + sample];
        sampled.push_back(sample < std::ssize(run.forced_tokens) ? run.forced_tokens[sample]
                                                                 : TokenOf(digest));
        last_sampled_[run.slot] = sampled.back();
        if (saw_a_wrong_cell_) sampled.back() = -1;
      }
    }
    return sampled;
  }

  // A drafter's guesses at what follows the sample after `position`, in a run of the last step.
  // About one in five is wrong.
  std::vector<int32_t> Guess(int slot, int position, int count) const {
    uint64_t digest = digests_.at(slot).at(position);
    std::vector<int32_t> guesses;
    while (std::ssize(guesses) < count) {
      const int32_t token = TokenOf(digest = Mix(digest, TokenOf(digest)));
      guesses.push_back(token % 5 == 0 ? token + 1 : token);
    }
    return guesses;
  }

 private:
  static uint64_t Mix(uint64_t digest, int32_t token) {
    return (digest + token + 1) * 0x9e3779b97f4a7c15;
  }
  static int32_t TokenOf(uint64_t digest) { return static_cast<int32_t>((digest >> 32) % kVocab); }

  int32_t& Cell(int slot, int position) {
    const size_t index =
        tables_[StateKind::kPaged].at(slot).at(position / kPageTokens) * kPageTokens +
        position % kPageTokens;
    if (index >= cells_.size()) cells_.resize(index + kPageTokens);
    return cells_[index];
  }

  // For each position up to the run's end.
  std::vector<uint64_t> Digests(const ScheduledRun& run) {
    const int end = run.first_position + static_cast<int>(run.tokens.size());
    std::vector<uint64_t> digests(end);
    uint64_t digest = 0, *out = digests.data();
    const int32_t* page = nullptr;
    for (int position = 0; position < end; ++position) {
      if (position % kPageTokens == 0) page = &Cell(run.slot, position);
      out[position] = digest = Mix(digest, page[position % kPageTokens]);
    }
    return digests;
  }

  uint64_t& WindowCell(int slot, int position) {
    const EntryId page = tables_[StateKind::kWindowed].at(slot).at(position / kPageTokens);
    return window_cells_[page][position % kPageTokens];
  }

  void WriteWindow(const ScheduledRun& run) {
    if (window_ == 0) return;

    const std::vector<uint64_t>& digests = digests_[run.slot];
    for (int position = run.first_position; position < std::ssize(digests); ++position) {
      WindowCell(run.slot, position) = digests[position];
    }
  }

  // If runs have recurrent states, each is a digest of its prefix. Runs may go in any order.
  void AdvanceStates(const std::vector<ScheduledRun>& runs) {
    const auto& table = tables_[StateKind::kRecurrent];
    if (table.empty()) return;
    std::map<EntryId, int> writers;
    for (const ScheduledRun& run : runs)
      saw_a_wrong_cell_ |= !writers.emplace(table.at(run.slot).at(1), run.slot).second;
    for (const ScheduledRun& run : runs) {
      const std::vector<uint64_t>& digests = digests_[run.slot];
      if (const EntryId source = table.at(run.slot).at(0); run.first_position > 0) {
        saw_a_wrong_cell_ |= states_[source] != digests[run.first_position - 1] ||
                             (writers.contains(source) && writers[source] != run.slot);
      }
      states_[table.at(run.slot).at(1)] = digests.back();
    }
  }

  void CheckWindow(const ScheduledRun& run) {
    if (window_ == 0) return;
    const std::vector<uint64_t>& digests = digests_[run.slot];
    const int first = std::max(0, run.first_position + 1 - window_);
    for (int position = first; position < std::ssize(digests); ++position) {
      saw_a_wrong_cell_ |= WindowCell(run.slot, position) != digests[position];
    }
  }

  int window_;
  bool saw_a_wrong_cell_ = false;
  PerState<std::map<int, std::vector<EntryId>>> tables_;  // By slot.
  std::map<EntryId, std::array<uint64_t, kPageTokens>> window_cells_;

  std::map<int, std::vector<uint64_t>> digests_;  // By slot, of the step that is being run.
  std::map<EntryId, uint64_t> states_;
  std::map<int, int32_t> last_sampled_;
  std::vector<int32_t> cells_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_TESTS_COORDINATOR_PAGE_ORACLE_H_
