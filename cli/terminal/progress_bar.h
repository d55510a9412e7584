#ifndef PLIMSOLL_CLI_TERMINAL_PROGRESS_BAR_H_
#define PLIMSOLL_CLI_TERMINAL_PROGRESS_BAR_H_

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace plimsoll {

// Progress on stderr: one line that is redrawn on a terminal, and a line now and then in a log.
class ProgressBar {
 public:
  ~ProgressBar() { Clear(); }

  void Show(const std::string& task, int64_t done_bytes, int64_t total_bytes);
  void Clear();

 private:
  std::string task_;
  absl::Time started_;
  int64_t first_bytes_ = 0;  // A resumed download does not start from 0.
  absl::Time last_shown_;
  bool is_drawn_ = false;
};

}  // namespace plimsoll

#endif  // PLIMSOLL_CLI_TERMINAL_PROGRESS_BAR_H_
