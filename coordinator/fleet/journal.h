#ifndef PLIMSOLL_COORDINATOR_FLEET_JOURNAL_H_
#define PLIMSOLL_COORDINATOR_FLEET_JOURNAL_H_

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "base/log.h"

namespace plimsoll {

// The latest changes to the cluster. Each goes to the log too.
class Journal {
 public:
  struct Entry {
    absl::Time time;
    int64_t epoch = 0;
    LogLevel level = LogLevel::kInfo;
    std::string text;
  };

  void Add(absl::Time time, int64_t epoch, LogLevel level, std::string_view text) {
    WriteLog(level, text);
    // A repeated entry is kept once, or a retry loop would push out the events that led to it.
    if (!entries_.empty() && entries_.back().text == text) return;
    if (entries_.size() == kMostEntries) entries_.pop_front();
    entries_.push_back({time, epoch, level, Printable(text)});
  }

  // Oldest first.
  const std::deque<Entry>& entries() const { return entries_; }

 private:
  static constexpr size_t kMostEntries = 50;

  std::deque<Entry> entries_;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_COORDINATOR_FLEET_JOURNAL_H_
